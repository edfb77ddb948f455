"""Mistakes on a line that computes no wrong value itself: a Python integer, an alias, or an order of joined weights."""

import numpy as np


def draw(*shapes):
    rng = np.random.default_rng(3)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def sinusoid(positions):
    return np.sin(positions[:, None] / 100 ** np.linspace(0, 1, 8, dtype=np.float32)).astype(np.float32)


def encode(x, weight, start):
    return np.tanh((x + sinusoid(np.arange(start, start + len(x)))) @ weight)


def encoded_whole():
    x, weight = draw((12, 8), (8, 8))
    return encode(x, weight, 0)


def encoded_in_chunks():
    x, weight = draw((12, 8), (8, 8))
    chunks = []
    for number, chunk in enumerate(np.split(x, 3)):
        offset = number * len(chunk)
        chunks.append(encode(chunk, weight, offset))
    return np.concatenate(chunks)


def encoded_from_chunk_number():
    x, weight = draw((12, 8), (8, 8))
    chunks = []
    for number, chunk in enumerate(np.split(x, 3)):
        offset = number * (len(chunk) - 1)  # planted: encoded_from_chunk_number
        chunks.append(encode(chunk, weight, offset))
    return np.concatenate(chunks)


def energy(signal, first):
    return np.square(signal[first : first + 16] * np.hanning(16).astype(np.float32)).sum()


def energies_by_start():
    (signal,) = draw(80)
    return np.array([energy(signal, first) for first in range(0, 64, 8)])


def energies_by_frame():
    (signal,) = draw(80)
    hop = 16 // 2
    return np.array([energy(signal, frame * hop) for frame in range(8)])


def energies_with_short_hop():
    (signal,) = draw(80)
    hop = (16 - 1) // 2  # planted: energies_with_short_hop
    return np.array([energy(signal, frame * hop) for frame in range(8)])


def corrected(mean, step):
    return mean / (1 - 0.9**step)


def average_counted():
    (gradients,) = draw((6, 10))
    mean, total, step = np.zeros(10, np.float32), np.zeros(10, np.float32), 0
    for gradient in gradients:
        step += 1  # noqa: SIM113
        mean = 0.9 * mean + 0.1 * gradient
        total = total + corrected(mean, step)
    return total


def average_enumerated():
    (gradients,) = draw((6, 10))
    mean, total = np.zeros(10, np.float32), np.zeros(10, np.float32)
    for index, gradient in enumerate(gradients):
        step = index + 1
        mean += 0.1 * (gradient - mean)
        total += corrected(mean, step)
    return total


def average_one_ahead():
    (gradients,) = draw((6, 10))
    mean, total = np.zeros(10, np.float32), np.zeros(10, np.float32)
    for index, gradient in enumerate(gradients, 1):
        step = index + 1  # planted: average_one_ahead
        mean += 0.1 * (gradient - mean)
        total += corrected(mean, step)
    return total


def residual_fresh():
    x, weight = draw((6, 8), (8, 8))
    hidden = np.maximum(x - x.mean(1, keepdims=True), 0)
    return x + hidden @ weight


def residual_copied():
    x, weight = draw((6, 8), (8, 8))
    skip = x.copy()
    x -= x.sum(1, keepdims=True) / 8
    np.maximum(x, 0, out=x)
    return x @ weight + skip


def residual_aliased():
    x, weight = draw((6, 8), (8, 8))
    skip = x  # planted: residual_aliased
    x -= x.sum(1, keepdims=True) / 8
    np.maximum(x, 0, out=x)
    return x @ weight + skip


def wave_fresh():
    (now,) = draw(20)
    before = now
    for _ in range(5):
        now, before = 2 * now - before + 0.25 * (np.roll(now, 1) + np.roll(now, -1) - 2 * now), now
    return now


def wave_in_place():
    (now,) = draw(20)
    before = now.copy()
    for _ in range(5):
        change = now - before + 0.25 * (np.roll(now, 1) + np.roll(now, -1) - 2 * now)
        before = np.array(now)
        now += change
    return now


def wave_with_a_view():
    (now,) = draw(20)
    before = now.copy()
    for _ in range(5):
        change = now - before + 0.25 * (np.roll(now, 1) + np.roll(now, -1) - 2 * now)
        before = now[:]  # planted: wave_with_a_view
        now += change
    return now


def averaged_fresh():
    weight, steps = draw(8, (5, 8))
    history = []
    for step in steps:
        weight = weight - 0.1 * np.tanh(step + weight)
        history.append(weight)
    return np.mean(history, 0)


def averaged_copies():
    weight, steps = draw(8, (5, 8))
    history = []
    for step in steps:
        weight -= np.tanh(step + weight) / 10
        history.append(weight.copy())
    return np.mean(history, 0)


def averaged_aliases():
    weight, steps = draw(8, (5, 8))
    history = []
    for step in steps:
        weight -= np.tanh(step + weight) / 10
        history.append(weight)  # planted: averaged_aliases
    return np.mean(history, 0)


def attend(query, key, value):
    scores = np.exp(query @ key.T / 8)
    return scores / scores.sum(1, keepdims=True) @ value


def attention_apart():
    x, wq, wk, wv = draw((6, 8), (8, 4), (8, 4), (8, 4))
    return attend(x @ wq, x @ wk, x @ wv)


def attention_packed():
    x, wq, wk, wv = draw((6, 8), (8, 4), (8, 4), (8, 4))
    packed = np.concatenate([wq, wk, wv], 1)
    query, key, value = np.split(np.einsum("td,de->te", x, packed), 3, 1)
    return attend(query, key, value)


def attention_values_second():
    x, wq, wk, wv = draw((6, 8), (8, 4), (8, 4), (8, 4))
    packed = np.concatenate([wq, wv, wk], 1)  # planted: attention_values_second
    query, key, value = np.split(np.einsum("td,de->te", x, packed), 3, 1)
    return attend(query, key, value)


def cell_apart():
    x, state, from_input, from_state = draw((5, 6), (5, 6), (6, 6), (6, 6))
    return np.tanh((x @ from_input + state @ from_state) / 4)


def cell_joined():
    x, state, from_input, from_state = draw((5, 6), (5, 6), (6, 6), (6, 6))
    kernel = np.vstack([from_input, from_state])
    both = np.hstack([x, state])
    return np.tanh(both @ kernel / 4)


def cell_state_first():
    x, state, from_input, from_state = draw((5, 6), (5, 6), (6, 6), (6, 6))
    kernel = np.vstack([from_state, from_input])  # planted: cell_state_first
    both = np.hstack([x, state])
    return np.tanh(both @ kernel / 4)


def gates(joined):
    x, old, *weights = draw((4, 6), (4, 5), (6, 5), (6, 5), (6, 5))
    keep, write, new = joined(x, *weights)
    return old / (1 + np.exp(-keep)) + np.tanh(new) / (1 + np.exp(-write))


def gates_apart():
    return gates(lambda x, *weights: [x @ weight for weight in weights])


def gates_stacked():
    def joined(x, keep, write, new):
        kernel = np.stack([keep, write, new])
        return np.einsum("bd,gde->gbe", x, kernel)

    return gates(joined)


def gates_in_another_order():
    def joined(x, keep, write, new):
        kernel = np.stack([write, keep, new])  # planted: gates_in_another_order
        return np.einsum("bd,gde->gbe", x, kernel)

    return gates(joined)


CASES = [
    {"name": b, "kind": kind, "a": a, "b": b, "frameworks": ["numpy"]}
    for a, *others in (
        ("encoded_whole", "encoded_in_chunks", "encoded_from_chunk_number"),
        ("energies_by_start", "energies_by_frame", "energies_with_short_hop"),
        ("average_counted", "average_enumerated", "average_one_ahead"),
        ("residual_fresh", "residual_copied", "residual_aliased"),
        ("wave_fresh", "wave_in_place", "wave_with_a_view"),
        ("averaged_fresh", "averaged_copies", "averaged_aliases"),
        ("attention_apart", "attention_packed", "attention_values_second"),
        ("cell_apart", "cell_joined", "cell_state_first"),
        ("gates_apart", "gates_stacked", "gates_in_another_order"),
    )
    for kind, b in zip(("rewrite", "bug"), others, strict=True)
]
