"""Comparisons, rankings and other ops whose results jump, and so can fall another way in the shadow."""

from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow.data_frames import is_table, value_of_table
from repro_audit.frameworks.numpy.shadow.operands import Operands, perturbed
from repro_audit.storage.tensor import Array

COMPARISONS = frozenset(
    {"lt", "le", "gt", "ge", "eq", "ne", "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
)
# These compare data with the numbers that they are given.
_THRESHOLDS = COMPARISONS | {"between", "is_between", "isin", "is_in", "cut", "digitize", "searchsorted", "replace"}
# Their results are floats, but jump all the same.
_STEPS = frozenset({"floor", "ceil", "trunc", "rint", "round", "around", "sign", "floordiv", "floor_divide", "mod"})
# A shadow this near to the program's own value is no wider than it.
_FLOAT64_NOISE = 1e-10


def round_thresholds(name: str, args: tuple[Any, ...], wide: list[Any], operands: Operands) -> None:
    """In `x > 0.1`, an element that was read as 0.1 ties with the literal. Make its shadow tie too, in place."""
    if name not in _THRESHOLDS:
        return
    data = next((x for x in args if isinstance(x, np.ndarray | np.generic) or is_table(type(x))), None)
    dtype = getattr(data, "dtype", None)
    is_narrow = str(dtype).lower() in ("float32", "float16")
    for index, (own, shadow) in enumerate(zip(args, wide, strict=True)):
        if type(own) is float and own is shadow and not is_narrow:
            wide[index] = perturbed(own)
        elif type(own) is float and own is shadow:
            literal = float(np.dtype(str(dtype).lower()).type(own))
            others = [np.asarray(x) for x, source in zip(wide, args, strict=True) if source is data]
            wide[index] = literal if any((x == literal).any() for x in others) else own
        elif type(shadow) is list and not is_narrow:
            wide[index] = [perturbed(x) if type(x) is float else x for x in shadow]


def jumps(name: str, result: Any) -> bool:
    return name in _STEPS or result.dtype.kind in "biu"


def only_float64(operands: Operands) -> bool:
    """Whether the operands' shadows are no more exact than the program's own values.

    Such shadows would break a near tie by chance, so they follow the program's decision.
    """
    tables = (value_of_table(x, twin.shadow) for x, twin in operands.objects if is_table(type(x)))
    pairs = [*operands.arrays, *operands.scalars, *((value.actual, value.shadow) for value in tables if value)]
    for actual, shadow in pairs:
        actual = np.asarray(actual)
        if actual.dtype.kind in "biu":
            if (actual != shadow).any():
                return False
        elif actual.dtype not in (np.float64, np.complex128) or _distance(actual, shadow) > _FLOAT64_NOISE:
            return False
    return True


def margin(name: str, wide: list[Any], axis: Any, actual: Array, shadow: Array) -> float:
    """The relative distance between the two candidates, where the program and its shadow first decide differently."""
    at = np.unravel_index(np.argmax(actual != shadow), actual.shape)
    if not all(isinstance(x, np.ndarray | np.generic | float | int) for x in wide[: 1 + (name in COMPARISONS)]):
        return 0.0
    scores = np.asarray(wide[0]) if wide else actual
    if name in COMPARISONS and len(wide) > 1:
        first, second = (np.broadcast_to(x, actual.shape)[at] for x in wide[:2])
    elif name in ("argmax", "argmin", "argsort", "argpartition"):
        scores, axis = (scores.ravel(), 0) if axis is None else (scores, axis)
        shape = list(scores.shape)
        shape[axis] = -1
        first, second = (
            np.take_along_axis(scores, x.reshape(shape), axis).reshape(x.shape)[at] for x in (actual, shadow)
        )
    else:
        return 0.0
    # Against zero, a value is near in proportion to the array's other values.
    size = float(max(abs(first), abs(second)) if second else np.abs(scores).max())
    return abs(complex(first) - complex(second)) / size if 0 < size < np.inf else 0.0


def _distance(actual: Array, shadow: Any) -> float:
    finite = np.isfinite(actual)
    scale = np.abs(actual[finite]).max(initial=0)
    return float(np.abs(actual - shadow)[finite].max(initial=0) / scale) if scale else 0.0
