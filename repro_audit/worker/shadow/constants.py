"""Recovers the number that a program wrote from the rounded constant in a model file."""

import math
from typing import Any

import numpy as np

# The constants of GELU, SELU and hard sigmoid, and of changes of base.
_WELL_KNOWN = (
    0.044715,
    math.sqrt(2),
    math.sqrt(0.5),
    math.sqrt(2 / math.pi),
    1.0507009873554805,
    1.6732632423543772,
    1 / 3,
    1 / 6,
    1 / 255,
    math.pi,
    2 * math.pi,
    math.log(2),
    math.log(10),
)


def unrounded(constant: Any) -> float:
    """1e-05 for float32's 9.99999974e-06. A NumPy scalar that no short or well-known number rounds to is kept."""
    value = float(constant)
    if constant.itemsize >= 8 or not math.isfinite(value):
        return value
    # A number with this few digits rounds to a given value by chance about one time in a hundred.
    short = float(f"{value:.5g}" if constant.itemsize == 4 else f"{value:.1g}")
    with np.errstate(over="ignore"):
        for candidate in (short, *(math.copysign(each, value) for each in _WELL_KNOWN)):
            if type(constant)(candidate) == constant:
                return candidate
    return value
