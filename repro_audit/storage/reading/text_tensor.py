"""Gives numbers from text a dtype and a shape, without ever rounding two of them into one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.reading.base import Inferred, NotTensors, Untyped
from repro_audit.storage.reading.numbers import SLACK, Numbers
from repro_audit.storage.reading.options import ReadOptions
from repro_audit.storage.tensor import Array, ArrayTensor, Tensor


@contextmanager
def open_text(path: Path, limit: int) -> Iterator[TextIO]:
    if path.stat().st_size > limit:
        raise NotTensors(f"{path} is larger than {limit >> 20:,} MiB, the limit for its format.\nSave it as .npy.")
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise NotTensors(f"{path} is not UTF-8 text.\nSave it as UTF-8.") from None


class TextTensor(ArrayTensor, Untyped):
    """A tensor from text. It takes another dtype only if that holds every number."""

    inferred_last = True

    def __init__(self, numbers: Numbers, shape: tuple[int, ...], where: str, fixed_shape: bool = False) -> None:
        values = numbers.widest()
        super().__init__(values.reshape(shape), DTYPES[values.dtype.name])
        self._numbers = numbers
        self._where = where
        self._fixed_shape = fixed_shape

    def __str__(self) -> str:
        return self._where

    def infer(self, options: ReadOptions, like: Tensor | None) -> Inferred:
        values, notes = self.read(0, self.size), []
        other_text = isinstance(like, Untyped)
        wanted = options.dtype or (like.dtype if like and (like.dtype.inexact or not other_text) else self.dtype)
        converted = values if wanted == self.dtype else self._converted(wanted)
        if converted is None and (options.dtype or not other_text):
            notes.append(f"{wanted.name} does not hold all of the numbers, so they are read as {self.dtype.name}.")
        values, dtype = (values, self.dtype) if converted is None else (converted, wanted)
        if dtype.inexact:
            notes += self._check_precision(options) + self._check_digits(
                values, dtype, bool(options.dtype or (like and not other_text))
            )
        shape = options.shape_for(self.size, self._where)
        if shape is None:
            shape = like.shape if like and not other_text and self._can_stand_for(like) else self.shape
        return ArrayTensor(values.reshape(shape), dtype), notes

    def _can_stand_for(self, like: Tensor) -> bool:
        """A list stands for any shape of its size, and a table for one that only splits its rows or columns."""
        if like.size != self.size or self._fixed_shape:
            return False
        splits = {math.prod(like.shape[:axis]) for axis in range(1, len(like.shape))}
        return len(self.shape) == 1 or self.shape[0] in splits

    def _converted(self, dtype: DType) -> Array | None:
        values = self.read(0, self.size)
        if dtype.kind == "complex" or (self._numbers.too_precise and (self.dtype.inexact or dtype.inexact)):
            return None
        with np.errstate(all="ignore"):
            stored = encode(values, dtype)
            back = decode(stored, dtype).astype(values.dtype)
            held = (back == values) | ((back != back) & (values != values))
            if dtype.inexact and self.dtype.inexact:
                held |= np.abs(back - values) <= SLACK * 10.0 ** np.frombuffer(self._numbers.places, np.int16)
                # A shortest spelling may be padded with zeros up to the point: 65500.0 is float16's 65504.
                padded = ~held & (np.abs(values) > 2**dtype.mantissa_bits)
                held[padded] = decode(stored[padded], dtype).astype(str).astype(np.float64) == values[padded]
            elif self.dtype.inexact:
                # Past this, float64 has rounded the written integer, or a clamped one rounds back to it.
                held &= np.abs(values) < 2**53
        return stored if held.all() else None

    def _check_precision(self, options: ReadOptions) -> list[str]:
        if not self._numbers.too_precise:
            return []
        word, position = self._numbers.too_precise
        if options.dtype != DTYPES["float64"]:
            raise NotTensors(
                f"{self._where}, {position}: float64 cannot hold {word[:60]}, and rounding could hide a difference.\n"
                "Pass --dtype float64 to round it all the same."
            )
        return ["float64 does not hold all of the numbers, so some were rounded."]

    def _check_digits(self, values: Array, dtype: DType, chosen: bool) -> list[str]:
        """Numbers such as 0.5 say nothing of how many digits the writer kept."""
        floats, digits = np.frombuffer(self._numbers.values), np.frombuffer(self._numbers.digits, np.uint16)
        with np.errstate(all="ignore"):
            nearest = floats.astype(np.float32) if dtype.name == "float64" else decode(values, dtype)
            digits = digits[(nearest != floats) & (digits > 0)]
        needed = math.ceil(1 + (dtype.mantissa_bits + 1) * math.log10(2))
        # Shortest round-trip spellings are mostly one or two digits under the most that a format needs.
        if not digits.size or ((typical := int(np.median(digits))) >= needed - 2 and digits.max() >= needed - 1):
            return []
        hint = "" if chosen else " If these are float32 values, pass --dtype float32."
        return [
            f"too few digits to carry ULPs: about {typical}, where {dtype.name} needs up to {needed}. "
            f"Smaller differences are lost.{hint}"
        ]
