"""Hints that a file was read in another way than it was written."""

import numpy as np

from repro_audit.compare.hints.evidence import Evidence
from repro_audit.compare.results import Hint
from repro_audit.floats.distance import distance
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.tensor import Array, FileTensor, Tensor

_HALF_AS_WIDE = {8: "float32", 4: "float16 or bfloat16"}
_TWICE_AS_WIDE = {2: "float32", 4: "float64"}
_ENOUGH = 32


def swapped_bytes(evidence: Evidence) -> Hint | None:
    window, pair = evidence.window, evidence.pair
    # A few bytes can mirror each other by chance.
    if pair.a.dtype != pair.b.dtype or pair.dtype.itemsize == 1 or evidence.mismatches * pair.dtype.itemsize < 4:
        return None
    at = evidence.at - window.start
    if window.a[at].byteswap().tobytes() != window.b[at].tobytes():
        return None
    if not all(pair.scan(lambda block: block.a.byteswap().tobytes() == block.b.tobytes())):
        return None
    text = "every element of B is that of A with its bytes reversed; --byte-order sets how a headerless file is read"
    return Hint("byte-order", "swapped byte order", text)


def wrong_dtype(evidence: Evidence) -> Hint | None:
    pair, dtype = evidence.pair, evidence.dtype
    if dtype.kind != "float" or dtype.itemsize == 1 or not (_headerless(pair.a) or _headerless(pair.b)):
        return None
    a, b = evidence.window.a, evidence.window.b
    if a.size < _ENOUGH or pair.a.dtype != pair.b.dtype:
        return None
    if _two_in_one(a, b, dtype):
        name, text = _HALF_AS_WIDE[dtype.itemsize], "both halves of the values differ, each by a few steps"
    elif any(_one_in_two(side, dtype) for side in (a, b)):
        name, text = _TWICE_AS_WIDE[dtype.itemsize], "every second value has a random exponent"
    elif dtype.itemsize > 2 and any(_whole_numbers(side, dtype) for side in (a, b)):
        name, text = f"int{8 * dtype.itemsize}", "nearly every value is subnormal or NaN"
    else:
        return None
    return Hint("wrong-dtype", f"likely {name} data, read as {dtype.name}", f"{text}; pass the right --dtype")


def _headerless(tensor: Tensor) -> bool:
    return isinstance(tensor, FileTensor) and not tensor.offset and not tensor.stored_digest


def _two_in_one(a: Array, b: Array, dtype: DType) -> bool:
    if dtype.itemsize not in _HALF_AS_WIDE:
        return False
    half = DTYPES[f"float{4 * dtype.itemsize}"]
    steps = distance(a.view(half.storage), b.view(half.storage), half)
    low, high = np.count_nonzero(steps[0::2]), np.count_nonzero(steps[1::2])
    balanced = min(low, high) >= max(_ENOUGH // 4, (low + high) / 4)
    return bool(balanced and np.count_nonzero(steps > 64) <= (low + high) / 10)


def _one_in_two(values: Array, dtype: DType) -> bool:
    if dtype.itemsize not in _TWICE_AS_WIDE:
        return False
    exponents = _exponents(values, dtype) / (2 * dtype.bias + 1)
    return bool(exponents[0::2].std() > 0.2 and exponents[1::2].std() < 0.05)


def _whole_numbers(values: Array, dtype: DType) -> bool:
    exponents = _exponents(values[values.view(f"u{dtype.itemsize}") != 0], dtype)
    return bool(exponents.size >= _ENOUGH and np.mean(exponents % (2 * dtype.bias + 1) == 0) > 0.95)


def _exponents(values: Array, dtype: DType) -> Array:
    return np.asarray((values.view(f"i{dtype.itemsize}") >> dtype.mantissa_bits) & (2 * dtype.bias + 1))
