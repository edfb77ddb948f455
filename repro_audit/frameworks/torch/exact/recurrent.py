"""RNN, GRU and LSTM layers and cells, as composites of matrix products and activations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.functional import linear

from repro_audit.frameworks.torch.exact.arrays import Tensor
from repro_audit.frameworks.torch.exact.composites import dropout
from repro_audit.frameworks.torch.exact.table import composite

# The hidden values, and for an LSTM also the cell's.
State = Sequence[Tensor]
# From the projected input, the projected hidden values and the state, the next state.
Step = Callable[[Tensor, Tensor, State], State]


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    take, keep, candidate, show = (from_input + from_hidden).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + take.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    (reset_x, keep_x, candidate_x), (reset_h, keep_h, candidate_h) = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    candidate = (candidate_x + (reset_x + reset_h).sigmoid() * candidate_h).tanh()
    return [(state[0] - candidate) * (keep_x + keep_h).sigmoid() + candidate]


def _cell(step: Step, x: Tensor, hidden: Any, w_x: Tensor, w_h: Tensor, b_x: Tensor = None, b_h: Tensor = None) -> Any:
    state = hidden if step is _lstm else [hidden]
    state = step(linear(x, w_x, b_x), linear(state[0], w_h, b_h), state)
    return state if step is _lstm else state[0]


def _sweep(
    step: Step, x: Tensor, sizes: list[int], state: State, weights: Sequence[Tensor], has_biases: bool, backwards: bool
) -> tuple[Tensor, State]:
    """One layer in one direction. `x` is packed: at each time, only the first `sizes[time]` sequences are running."""
    b_x, b_h = weights[2:4] if has_biases else (None, None)
    inputs, outputs = linear(x, weights[0], b_x).split(sizes), []
    for projected in reversed(inputs) if backwards else inputs:
        count = len(projected)
        is_whole = count == len(state[0])
        running = state if is_whole else [part[:count] for part in state]
        after = step(projected, linear(running[0], weights[1], b_h), running)
        if len(weights) % 2:
            after = [linear(after[0], weights[-1]), after[1]]
        outputs.append(after[0])
        state = after if is_whole else [torch.cat([new, old[count:]]) for new, old in zip(after, state, strict=True)]
    return torch.cat(outputs[::-1] if backwards else outputs), state


def _layers(step: Step, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    if isinstance(args[2], list):
        return _packed_layers(step, x, args[0].tolist(), *args[1:])
    *rest, batch_first = args
    x = x.transpose(0, 1) if batch_first else x
    outputs, *state = _packed_layers(step, x.flatten(0, 1), [x.shape[1]] * len(x), *rest)
    outputs = outputs.unflatten(0, x.shape[:2])
    return outputs.transpose(0, 1) if batch_first else outputs, *state


def _packed_layers(step: Step, x: Tensor, sizes: list[int], hidden: Any, *rest: Any) -> tuple[Tensor, ...]:
    weights, has_biases, layers, p, training, bidirectional = rest
    directions, finals = 1 + bidirectional, []
    each = len(weights) // (layers * directions)
    for layer in range(layers):
        x, outputs = dropout(x, p, training and layer > 0), []
        for direction in range(directions):
            number = layer * directions + direction
            state = [part[number] for part in (hidden if step is _lstm else [hidden])]
            own = weights[number * each : (number + 1) * each]
            output, final = _sweep(step, x, sizes, state, own, has_biases, direction == 1)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1)
    return x, *map(torch.stack, zip(*finals, strict=True))


_STEPS: dict[str, Step] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda from_input, from_hidden, state: [(from_input + from_hidden).tanh()],
    "rnn_relu": lambda from_input, from_hidden, state: [(from_input + from_hidden).relu()],
}
for _name, _step in _STEPS.items():
    composite(_name)(functools.partial(_layers, _step))
    composite(f"{_name}_cell")(functools.partial(_cell, _step))
