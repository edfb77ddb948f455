"""Describes an equation for the graph of values: its kind, its plain arguments, and how near a tie it decided."""

from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from repro_audit.frameworks.jax import primitives
from repro_audit.frameworks.jax.shadow.memory import Pair
from repro_audit.protocol.shadow import Call, Kind, Place
from repro_audit.worker.shadow import measure
from repro_audit.worker.shadow.results import choice_margin, comparison_margin, stored

# The parameters that say what an op does, under the names that other frameworks have for them.
_PARAMETERS = {
    **dict.fromkeys(("axes", "axis", "dimension"), "dim"),
    "permutation": "dims",
    "y": "exponent",
    "start_indices": "start",
    "window_dimensions": "kernel_size",
    "window_strides": "stride",
    "rhs_dilation": "dilation",
    **{name: name for name in ("k", "padding", "reverse", "lower", "unit_diagonal")},
}
_NUMBER_NAMES = ("other", "scalar", "value")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_CHOICES = ("argmax", "argmin")
# An argmax over fewer classes than this is not taken for the choice of a token.
_SMALLEST_VOCABULARY = 16


def call_for(equation: JaxprEqn, operands: list[Pair], place: Place) -> Call:
    name = equation.primitive.name
    numbers = dict(zip(_NUMBER_NAMES, (x.number for x in operands if x.number), strict=False))
    arguments = {key: number.value for key, number in numbers.items()}
    arguments |= {_PARAMETERS[key]: _plain(value) for key, value in equation.params.items() if key in _PARAMETERS}
    variables = tuple((key, number.variable) for key, number in numbers.items() if number.variable)
    return Call(name, _kind(equation, operands), place, tuple(arguments.items()), variables=variables)


def detail_of(equation: JaxprEqn, operands: list[Pair], actual: Any, shadow: Any) -> float:
    """See `ShadowRecorder.add`."""
    name, first = equation.primitive.name, operands[0] if operands else None
    if shadow is None or first is None or not isinstance(first.shadow, np.ndarray) or first.shadow.dtype.kind != "f":
        return 0.0
    if name in _COMPARISONS:
        return comparison_margin(first.shadow, operands[1].shadow, actual, shadow)
    if name in _CHOICES:
        return choice_margin(first.shadow, equation.params["axes"][0], actual, shadow)
    if name == "top_k" and actual.dtype.kind == "i":
        return choice_margin(first.shadow, equation.params.get("axis", -1), actual, shadow)
    if name in ("add", "sub") and actual.itemsize == 2 and first.actual.shape == operands[1].actual.shape:
        x, y = stored(first.actual), stored(operands[1].actual)
        return measure.absorbed(x[0], y[0], x[1], 1 if name == "add" else -1) if x and y else 0.0
    return 0.0


def chooses_tokens(equation: JaxprEqn) -> bool:
    if equation.primitive.name != "argmax":
        return False
    shape = equation.invars[0].aval.shape
    return bool(equation.params["axes"][0] == len(shape) - 1 and shape[-1] >= _SMALLEST_VOCABULARY)


def _kind(equation: JaxprEqn, operands: list[Pair]) -> Kind:
    name = equation.primitive.name
    if name == "convert_element_type":
        source, target = (atom.aval.dtype.kind in "iub" for atom in (equation.invars[0], equation.outvars[0]))
        return Kind.COMPUTE if target and not source else Kind.COPY
    if name in primitives.COPIES and len(operands) == 1:
        return Kind.COPY
    # An array that is filled with a number has new values.
    is_move = name in primitives.MOVES | primitives.COPIES and not all(x.number for x in operands)
    return Kind.MOVE if is_move else Kind.COMPUTE


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value if isinstance(value, int | float) else str(value)
