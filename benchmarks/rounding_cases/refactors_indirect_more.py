"""More mistakes with a Python integer, an alias or joined weights, and some that only stand near a correct one."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def draw(*shapes):
    torch.manual_seed(4)
    return [torch.randn(shape) for shape in shapes]


def trained(remember):
    x, target = draw((16, 6), (16, 3))
    model = nn.Linear(6, 3)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(4):
        optimiser.zero_grad()
        F.mse_loss(model(x), target).backward()
        optimiser.step()
        if step == 1:
            state = remember(model)
    model.load_state_dict(state)
    return model(x).tanh()


def restored_from_clones():
    return trained(lambda model: {name: value.clone() for name, value in model.state_dict().items()})


def restored_from_a_deep_copy():
    import copy

    return trained(lambda model: copy.deepcopy(model.state_dict()))


def restored_from_the_live_state():
    def remember(model):
        state = model.state_dict()  # planted: restored_from_the_live_state
        return state  # noqa: RET504

    return trained(remember)


def block_plain():
    x, weight = draw((5, 8), (8, 8))
    return (F.relu(x) @ weight + x).tanh()


def block_cloned():
    x, weight = draw((5, 8), (8, 8))
    identity = x.clone()
    hidden = F.relu(x, inplace=True)
    return torch.addmm(identity, hidden, weight).tanh()


def block_detached():
    x, weight = draw((5, 8), (8, 8))
    identity = x.detach()  # planted: block_detached
    hidden = F.relu(x, inplace=True)
    return torch.addmm(identity, hidden, weight).tanh()


def rotate(x, start):
    angle = torch.arange(start, start + len(x))[:, None] * 100 ** -torch.linspace(0, 1, 4)
    return torch.cat(
        [x[:, :4] * angle.cos() - x[:, 4:] * angle.sin(), x[:, :4] * angle.sin() + x[:, 4:] * angle.cos()], 1
    )


class Stream:
    def __init__(self):
        self.seen = 0

    def push(self, x):
        y = rotate(x, self.seen)
        self.count(x)
        return y


def rotated_at_once():
    x, weight = draw((9, 8), (8, 8))
    return rotate(x, 0) @ weight


def rotated_as_a_stream():
    class Counted(Stream):
        def count(self, x):
            self.seen += x.shape[0]

    x, weight = draw((9, 8), (8, 8))
    stream = Counted()
    return torch.cat([stream.push(part) @ weight for part in x.split(3)])


def rotated_from_the_end():
    x, weight = draw((9, 8), (8, 8))
    done = []
    for part in x.split(3):
        past = sum(map(len, done)) + len(part)  # planted: rotated_from_the_end
        done.append(rotate(part, past) @ weight)
    return torch.cat(done)


def heads(query, key, value):
    return F.scaled_dot_product_attention(*(x.view(6, 2, 4).transpose(0, 1) for x in (query, key, value)))


def projections_apart():
    x, *weights = draw((6, 8), (8, 8), (8, 8), (8, 8))
    return heads(*(F.linear(x, weight) for weight in weights))


def projections_fused():
    x, wq, wk, wv = draw((6, 8), (8, 8), (8, 8), (8, 8))
    fused = torch.cat([wv, wq, wk])
    value, query, key = F.linear(x, fused).split(8, -1)
    return heads(query, key, value)


def projections_key_first():
    x, wq, wk, wv = draw((6, 8), (8, 8), (8, 8), (8, 8))
    fused = torch.cat([wk, wq, wv])  # planted: projections_key_first
    query, key, value = F.linear(x, fused).split(8, -1)
    return heads(query, key, value)


def projections_scaled_twice():
    x, wq, wk, wv = draw((6, 8), (8, 8), (8, 8), (8, 8))
    fused = torch.cat([wv, wq, wk])
    value, query, key = F.linear(x, fused).split(8, -1)
    query = query / 2  # planted: projections_scaled_twice
    return heads(query, key, value)


def arrays(*shapes):
    rng = np.random.default_rng(4)
    return [rng.standard_normal(shape) for shape in shapes]


def sweep_fresh():
    (grid,) = arrays((7, 7))
    for _ in range(3):
        inner = (grid[:-2, 1:-1] + grid[2:, 1:-1]) / 4 + (grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
        grid = np.pad(inner, 1)
    return grid


def sweep_with_a_copy():
    (grid,) = arrays((7, 7))
    for _ in range(3):
        old = grid.copy()
        grid *= 0
        grid[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) / 4
    return grid


def sweep_by_rows_in_place():
    (grid,) = arrays((7, 7))
    for _ in range(3):
        old = grid  # planted: sweep_by_rows_in_place
        for row in range(1, 6):
            grid[row, 1:-1] = (old[row - 1, 1:-1] + old[row + 1, 1:-1] + old[row, :-2] + old[row, 2:]) / 4
        grid = np.pad(grid[1:-1, 1:-1], 1)
    return grid


def trimmed(values, cut):
    return np.sort(values, 0)[cut : len(values) - cut].mean(0)


def trimmed_by_count():
    return trimmed(*arrays((25, 4)), 2)


def trimmed_by_share():
    (values,) = arrays((25, 4))
    cut = int(0.1 * len(values))
    return trimmed(values, cut)


def trimmed_rounding_up():
    (values,) = arrays((25, 4))
    cut = -(-len(values) // 10)  # planted: trimmed_rounding_up
    return trimmed(values, cut)


def affine_apart():
    x, weight, bias = arrays((6, 4), (4, 3), (1, 3))
    return np.tanh(x @ weight + bias)


def affine_augmented():
    x, weight, bias = arrays((6, 4), (4, 3), (1, 3))
    design = np.column_stack([np.ones(6), x])
    coefficients = np.concatenate([bias, weight])
    return np.tanh(design @ coefficients)


def affine_bias_first():
    x, weight, bias = arrays((6, 4), (4, 3), (1, 3))
    design = np.column_stack([x, np.ones(6)])
    coefficients = np.concatenate([bias, weight])  # planted: affine_bias_first
    return np.tanh(design @ coefficients)


def affine_other_activation():
    x, weight, bias = arrays((6, 4), (4, 3), (1, 3))
    design = np.column_stack([np.ones(6), x])
    coefficients = np.concatenate([bias, weight])
    return np.arctan(design @ coefficients)  # planted: affine_other_activation


CASES = [
    {"name": b, "kind": "bug" if number else "rewrite", "a": a, "b": b, "frameworks": [framework]}
    for framework, a, *others in (
        ("torch", "restored_from_clones", "restored_from_a_deep_copy", "restored_from_the_live_state"),
        ("torch", "block_plain", "block_cloned", "block_detached"),
        ("torch", "rotated_at_once", "rotated_as_a_stream", "rotated_from_the_end"),
        ("torch", "projections_apart", "projections_fused", "projections_key_first", "projections_scaled_twice"),
        ("numpy", "sweep_fresh", "sweep_with_a_copy", "sweep_by_rows_in_place"),
        ("numpy", "trimmed_by_count", "trimmed_by_share", "trimmed_rounding_up"),
        ("numpy", "affine_apart", "affine_augmented", "affine_bias_first", "affine_other_activation"),
    )
    for number, b in enumerate(others)
]
