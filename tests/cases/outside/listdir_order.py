"""The same files and seed give another loss on a second machine.

os.listdir order depends on the file system.
"""

import os

import numpy as np


def main():
    names = os.listdir("shards")
    rows = np.stack([np.load(os.path.join("shards", n)) for n in names])
    order = np.random.default_rng(0).permutation(len(rows))
    train, held_out = rows[order[:9]], rows[order[9:]]
    centre = train.mean(axis=0)
    return {"error": ((held_out - centre) ** 2).mean(axis=0)}
