"""Programs in which something happens where no shadow follows. A comment names each line that a test expects."""

import ctypes
import heapq

import numpy as np
import torch
from torch import nn


def start():
    torch.manual_seed(0)
    return torch.randn(96, 64), torch.randn(64, 64) / 8


def score(epoch, split, limit=0.0):
    """In exact arithmetic, epoch 1 beats epoch 0 by a little more than `limit`. Only `split` has the digits to show it."""
    base, small = torch.tensor(1 + limit * (epoch == 1) - 0.1 * (epoch > 1)), torch.tensor(4e-8 * (epoch == 1))
    return base + (small + small) if split else base + small + small


def training(after_epoch, epochs=8):
    x, weight = start()
    weight = nn.Parameter(weight)
    optimiser = torch.optim.SGD([weight], 0.1)
    watch = after_epoch(optimiser)
    for epoch in range(epochs):
        for batch in x.chunk(4):
            optimiser.zero_grad()
            (batch @ weight).tanh().square().mean().backward()
            optimiser.step()  # line: step
        watch(epoch)
    return weight


def plateau(split=False, limit=0.0, threshold=0.0, patience=2, read=False):
    def after_epoch(optimiser):
        options = {"patience": patience, "threshold": threshold, "threshold_mode": "abs"}
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", **options)

        def watch(epoch):
            value = score(epoch, split, limit)
            scheduler.step(value.item() if read else value)  # line: plateau

        return watch

    return training(after_epoch)


def own_plateau(split=False, limit=0.0, patience=2):
    def after_epoch(optimiser):
        state = {"best": 0.0, "waited": 0}

        def watch(epoch):
            value = score(epoch, split, limit).item()
            if value > state["best"]:  # line: own_plateau
                state.update(best=value, waited=-1)
            state["waited"] += 1
            if state["waited"] == patience + 1:
                optimiser.param_groups[0]["lr"] *= 0.1

        return watch

    return training(after_epoch)


def best_checkpoint(how, split=False, limit=0.0, shift=0):
    x, weight = start()
    checkpoints = [(weight := (weight @ weight).tanh()) for _ in range(12)]
    scores = [score(epoch, split, limit).item() for epoch in range(4)]
    if how == "max":
        best = scores.index(max(scores))  # line: max
    elif how == "key":
        best = sorted(range(4), key=lambda epoch: -scores[epoch])[0]  # line: key
    elif how == "argmax":
        best = np.argmax(np.array(scores))  # line: argmax
    else:
        heap = []
        for epoch, value in enumerate(scores):
            heapq.heappush(heap, (-value, epoch))  # line: heap
        best = heap[0][1]
    return x @ checkpoints[best + shift]


def floats_at(address, tensor):
    return (ctypes.c_float * tensor.numel()).from_address(address)


def written_natively(how="address", factor=1.0, split=False):
    x, weight = start()
    y = x[:, :32] @ weight[:32] + x[:, 32:] @ weight[32:] if split else x @ weight
    if how == "address":
        floats_at(y.data_ptr(), y)[3000] *= factor
    elif how == "fresh":
        y, given = torch.empty_like(y), y
        floats_at(y.data_ptr(), y)[:] = [value * factor for value in floats_at(given.data_ptr(), given)]
    else:
        import scaling

        scaling.scale_middle(y, factor)
    return y @ weight


class Rows(torch.utils.data.Dataset):
    def __init__(self, scale):
        self.x, self.scale = start()[0][:8], scale

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row] * self.scale


def in_workers(scale=0.5, seed=0):
    generator = torch.Generator().manual_seed(seed)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "generator": generator}
    loader = torch.utils.data.DataLoader(Rows(scale), 4, shuffle=True, **options)
    return torch.stack([batch.tanh().mean(0) for batch in loader])  # line: workers


def miscompiled(compiled=False, factor=0.5):
    """A pass of the compiler's changes the factor."""

    def change(graph):
        for node in graph.nodes:
            node.args = tuple(factor if arg == 0.5 else arg for arg in node.args)

    def function(x):
        return (x.exp() * 0.5).sin().sum(1)

    options = {"post_grad_custom_post_pass": change}
    return (torch.compile(function, options=options) if compiled else function)(start()[0])
