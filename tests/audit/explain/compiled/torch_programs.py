"""Compiled torch programs. A test finds a line by the comment at its end."""

import torch
from torch import nn


def values(count, *shape, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype) for _ in range(count)]


@torch.compile
def formulas(a, b, c, whole):
    exact = torch.relu(a) * 2  # exact
    product = a * b  # product
    residual = product.t() - c.t()  # residual
    scaled = b * c  # scaled
    scaled += a  # in place
    return exact, residual.contiguous(), scaled, whole * 3 + 1


def fma(device="cpu"):
    return formulas(*values(3, 32, 64, device=device), torch.arange(64, device=device))


def several():
    weight, gradient, momentum = values(3, 32, 64, dtype=torch.bfloat16)

    @torch.compile
    def update():
        momentum.mul_(0.9).add_(gradient)  # momentum
        weight.sub_(gradient)  # weight

    results = formulas(weight, gradient, momentum, torch.arange(64))
    update()
    update()
    control = torch.compile(lambda x, y: torch.relu(x) * 2 + y)(weight, momentum)  # control
    torch.manual_seed(0)
    dropped = torch.compile(lambda x: nn.functional.dropout(x, 0.5) + 1)(gradient.float())  # dropout
    return *results, weight, momentum, control, dropped


class Block(nn.Module):
    def __init__(self, width=32, heads=4):
        super().__init__()
        self.heads = heads
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        normed = self.norm(x)  # norm
        q, k, v = self.qkv(normed).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)  # projection
        weights = (q @ k.mT / 4).softmax(-1)  # softmax
        x = x + (weights @ v).transpose(1, 2).flatten(2)  # mixing
        return x + self.down(nn.functional.gelu(self.up(x)))  # mlp


def training(device="cpu", wrap=lambda model: model):
    torch.manual_seed(0)
    model = nn.Sequential(Block(), Block()).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in values(2, 4, 8, 32, device=device):
        loss = wrap(model)(x).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return dict(model.state_dict())


def on_gpu():
    return fma("cuda"), training("cuda", torch.compile)
