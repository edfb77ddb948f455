"""Everyday refactors with mistakes of several kinds, which the search for the line was not tuned on."""

import numpy as np
import torch
import torch.nn.functional as F


def arrays(*shapes):
    rng = np.random.default_rng(5)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def draw(*shapes):
    torch.manual_seed(5)
    return [torch.randn(shape) for shape in shapes]


def smooth(signal, half):
    padded = np.pad(signal, half, "edge")
    return np.convolve(padded, np.full(2 * half + 1, 1 / (2 * half + 1), np.float32), "valid")


def smoothed_by_half_width():
    return smooth(*arrays(40), 2)


def smoothed_by_width():
    width = 5
    half = width // 2
    return smooth(*arrays(40), half)


def smoothed_too_wide():
    width = 5
    half = (width + 1) // 2  # planted: smoothed_too_wide
    return smooth(*arrays(40), half)


def nesterov_fresh():
    x, target = arrays(12, 12)
    before = x
    for _ in range(6):
        ahead = x + 0.8 * (x - before)
        before, x = x, ahead - 0.2 * np.tanh(ahead - target)
    return x


def nesterov_in_place():
    x, target = arrays(12, 12)
    state = {"before": x.copy()}
    for _ in range(6):
        push = 0.8 * x - 0.8 * state["before"]
        state["before"] = x.copy()
        x += push
        x -= np.tanh(x - target) / 5
    return x


def nesterov_without_momentum():
    x, target = arrays(12, 12)
    state = {"before": x.copy()}
    for _ in range(6):
        push = 0.8 * x - 0.8 * state["before"]
        state["before"] = x  # planted: nesterov_without_momentum
        x += push
        x -= np.tanh(x - target) / 5
    return x


def features_apart():
    age, income, height, weights = arrays(30, 30, 30, 3)
    return np.tanh(weights[0] * age + weights[1] * income + weights[2] * height)


def features_stacked():
    age, income, height, weights = arrays(30, 30, 30, 3)
    design = np.column_stack([age, income, height])
    return np.tanh(design @ weights)


def features_in_alphabetical_order():
    age, income, height, weights = arrays(30, 30, 30, 3)
    design = np.column_stack([age, height, income])  # planted: features_in_alphabetical_order
    return np.tanh(design @ weights)


def correlation_by_numpy():
    return np.corrcoef(*arrays((5, 40)))


def correlation_by_hand():
    (x,) = arrays((5, 40))
    centred = x - x.mean(1, keepdims=True)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return unit @ unit.T


def correlation_centred_by_column():
    (x,) = arrays((5, 40))
    centred = x - x.mean(0, keepdims=True)  # planted: correlation_centred_by_column
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return unit @ unit.T


def attend(query, keys, first):
    hidden = torch.arange(len(keys)) > torch.arange(first, first + len(query))[:, None]
    return (query @ keys.T / 3).masked_fill(hidden, -1e9).softmax(-1) @ keys


def prefilled_at_once():
    (x,) = draw((12, 8))
    return attend(x, x, 0)


def prefilled_in_chunks():
    (x,) = draw((12, 8))
    parts = []
    for end in (4, 8, 12):
        first = end - 4
        parts.append(attend(x[end - 4 : end], x[:end], first))
    return torch.cat(parts)


def prefilled_one_ahead():
    (x,) = draw((12, 8))
    parts = []
    for end in (4, 8, 12):
        first = end - 3  # planted: prefilled_one_ahead
        parts.append(attend(x[end - 4 : end], x[:end], first))
    return torch.cat(parts)


def teacher_fresh():
    weight, x = draw((6, 6), (5, 6))
    teacher = weight
    for _ in range(3):
        weight = weight - 0.1 * (weight @ weight).tanh()
        teacher = 0.9 * teacher + 0.1 * weight
    return x @ teacher


def teacher_in_place():
    weight, x = draw((6, 6), (5, 6))
    teacher = weight.detach().clone()
    for _ in range(3):
        weight.sub_((weight @ weight).tanh(), alpha=0.1)
        teacher.lerp_(weight, 0.1)
    return x @ teacher


def teacher_is_the_student():
    weight, x = draw((6, 6), (5, 6))
    teacher = weight.data  # planted: teacher_is_the_student
    for _ in range(3):
        weight.sub_((weight @ weight).tanh(), alpha=0.1)
        teacher.lerp_(weight, 0.1)
    return x @ teacher


def branches_apart():
    image, first, second, mix = draw((1, 3, 6, 6), (4, 3, 3, 3), (4, 3, 3, 3), (5, 8, 1, 1))
    return F.conv2d(torch.cat([F.conv2d(image, first).relu(), F.conv2d(image, second).relu()], 1), mix)


def branches_merged():
    image, first, second, mix = draw((1, 3, 6, 6), (4, 3, 3, 3), (4, 3, 3, 3), (5, 8, 1, 1))
    kernel = torch.cat([first, second])
    return F.conv2d(F.conv2d(image, kernel).relu(), mix)


def branches_swapped():
    image, first, second, mix = draw((1, 3, 6, 6), (4, 3, 3, 3), (4, 3, 3, 3), (5, 8, 1, 1))
    kernel = torch.cat([second, first])  # planted: branches_swapped
    return F.conv2d(F.conv2d(image, kernel).relu(), mix)


def huber_by_torch():
    return F.huber_loss(*draw((9, 4), (9, 4)), reduction="none", delta=0.7).mean(0)


def huber_by_hand():
    error = torch.sub(*draw((9, 4), (9, 4))).abs()
    inner = error.clamp(max=0.7)
    outer = 0.7 * (error - inner)
    return (inner.square() / 2 + outer).mean(0)


def huber_without_slope():
    error = torch.sub(*draw((9, 4), (9, 4))).abs()
    inner = error.clamp(max=0.7)
    outer = error - inner  # planted: huber_without_slope
    return (inner.square() / 2 + outer).mean(0)


CASES = [
    {"name": b, "kind": kind, "a": a, "b": b, "frameworks": [framework]}
    for framework, a, *others in (
        ("numpy", "smoothed_by_half_width", "smoothed_by_width", "smoothed_too_wide"),
        ("numpy", "nesterov_fresh", "nesterov_in_place", "nesterov_without_momentum"),
        ("numpy", "features_apart", "features_stacked", "features_in_alphabetical_order"),
        ("numpy", "correlation_by_numpy", "correlation_by_hand", "correlation_centred_by_column"),
        ("torch", "prefilled_at_once", "prefilled_in_chunks", "prefilled_one_ahead"),
        ("torch", "teacher_fresh", "teacher_in_place", "teacher_is_the_student"),
        ("torch", "branches_apart", "branches_merged", "branches_swapped"),
        ("torch", "huber_by_torch", "huber_by_hand", "huber_without_slope"),
    )
    for kind, b in zip(("rewrite", "bug"), others, strict=True)
]
