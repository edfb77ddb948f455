"""A training script as people write them. It repeats, unless its arguments plant a source of randomness.

It has a progress bar, logging, a run id, temporary files and a loader with two workers, none of which reach a result.
"""

import argparse
import datetime
import json
import logging
import os
import random
import tempfile
import time
import uuid

import numpy as np
import torch
from torch import nn
from tqdm import tqdm


class Points(torch.utils.data.Dataset):
    def __init__(self, size, noisy):
        self.x = np.random.default_rng(0).normal(size=(size, 32)).astype("float32")
        self.noisy = noisy

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x = self.x[index] + np.random.normal(0, 0.01, 32).astype("float32") * random.random()
        if self.noisy:
            x = x + np.random.default_rng().normal(0, 0.01, 32).astype("float32")  # planted: noise
        return x, np.float32(np.sin(self.x[index]).sum())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--plant", nargs="*", default=[])
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    run_id = uuid.uuid4().hex
    logging.info("run %s started at %s", run_id, datetime.datetime.now())
    started = time.time()

    seed = 0
    if "clock" in args.plant:
        seed = time.time_ns() % 2**32  # planted: clock
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(seed)
    width = args.width
    model = nn.Sequential(
        nn.Linear(32, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, width), nn.Linear(width, 1)
    )
    points = Points(args.size, "noise" in args.plant)
    loader = torch.utils.data.DataLoader(points, 32, shuffle=True, num_workers=2, multiprocessing_context="fork")
    with tempfile.TemporaryDirectory() as folder:
        for epoch in range(args.epochs):
            for x, y in tqdm(loader):
                step_started = time.perf_counter()
                loss = nn.functional.mse_loss(model(x)[:, 0], y)
                model.zero_grad()
                loss.backward()
                with torch.no_grad():
                    for weight in model.parameters():
                        weight -= 0.001 * weight.grad
                logging.debug("step took %f s", time.perf_counter() - step_started)
            with open(os.path.join(folder, f"{run_id}.json"), "w") as file:
                json.dump({"epoch": epoch, "pid": os.getpid()}, file)
            print(f"epoch {epoch} loss {loss.item():.8f}")
    logging.info("finished in %.1f s", time.time() - started)


if __name__ == "__main__":
    main()
