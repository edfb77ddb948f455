"""Three steps of training, as an ordinary script that records its loss and its weights. Needs torch.

repro-audit explain examples/training_step.py -a threads=1 -b threads=2
"""

import torch
from torch import nn

import repro_audit

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 30 * 30, 10))
optimiser = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
images, labels = torch.rand(32, 3, 32, 32), torch.randint(10, (32,))

for _ in range(3):
    optimiser.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimiser.step()
    repro_audit.record("loss", loss)
repro_audit.record("weights", model.state_dict())
