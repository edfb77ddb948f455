"""Gives numbers from text a dtype and a shape, without ever rounding two of them into one."""

import math
import re

import numpy as np

from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.reading.base import Inferred, NotTensors, Untyped
from repro_audit.storage.reading.lines import Line
from repro_audit.storage.reading.numbers import SLACK, Numbers
from repro_audit.storage.reading.options import ReadOptions
from repro_audit.storage.tensor import Array, ArrayTensor, Tensor

INTEGER_PAIR = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")


class TextTensor(ArrayTensor, Untyped):
    """A tensor from text. It takes another dtype only if that holds every number."""

    inferred_last = True

    def __init__(self, numbers: Numbers, shape: tuple[int, ...], where: str, fixed_shape: bool = False) -> None:
        values = numbers.widest()
        super().__init__(values.reshape(shape), DTYPES[values.dtype.name])
        self.numbers = numbers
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
        """A list can take any shape of its size. A matrix can take one that only splits its rows or its columns."""
        if like.size != self.size or self._fixed_shape:
            return False
        splits = {math.prod(like.shape[:axis]) for axis in range(1, len(like.shape))}
        return len(self.shape) == 1 or self.shape[0] in splits

    def _converted(self, dtype: DType) -> Array | None:
        values = self.read(0, self.size)
        if dtype.kind == "complex" or (self.numbers.too_precise and (self.dtype.inexact or dtype.inexact)):
            return None
        with np.errstate(all="ignore"):
            stored = encode(values, dtype)
            back = decode(stored, dtype).astype(values.dtype)
            held = (back == values) | ((back != back) & (values != values))
            if dtype.inexact and self.dtype.inexact:
                held |= np.abs(back - values) <= SLACK * 10.0 ** np.frombuffer(self.numbers.places, np.int16)
                # A shortest spelling may be padded with zeros up to the point: 65500.0 is float16's 65504.
                padded = ~held & (np.abs(values) > 2**dtype.mantissa_bits)
                held[padded] = decode(stored[padded], dtype).astype(str).astype(np.float64) == values[padded]
            elif self.dtype.inexact:
                # Past this, float64 has rounded the written integer, or a clamped one rounds back to it.
                held &= np.abs(values) < 2**53
        return stored if held.all() else None

    def _check_precision(self, options: ReadOptions) -> list[str]:
        if not self.numbers.too_precise:
            return []
        word, position = self.numbers.too_precise
        if options.dtype != DTYPES["float64"]:
            raise NotTensors(
                f"{self._where}, {position}: float64 cannot hold {word[:60]}, and rounding could hide a difference.\n"
                "Pass --dtype float64 to round it all the same."
            )
        return ["float64 does not hold all of the numbers, so some were rounded."]

    def _check_digits(self, values: Array, dtype: DType, chosen: bool) -> list[str]:
        """A note if the writer kept too few digits. Numbers that are exact in few digits, such as 0.5, do not count."""
        floats, digits = np.frombuffer(self.numbers.values), np.frombuffer(self.numbers.digits, np.uint16)
        with np.errstate(all="ignore"):
            nearest = floats.astype(np.float32) if dtype.name == "float64" else decode(values, dtype)
            digits = digits[(nearest != floats) & (digits > 0)]
        needed = math.ceil(1 + (dtype.mantissa_bits + 1) * math.log10(2))
        # Shortest round-trip spellings are mostly one or two digits under the most that a format needs.
        digits.sort()
        if not digits.size or (digits[(digits.size - 1) // 2] >= needed - 2 and digits[-1] >= needed - 1):
            return []
        hint = "" if chosen else " If these are float32 values, pass --dtype float32."
        return [f"too few digits to carry ULPs: {dtype.name} needs up to {needed}. Smaller differences are lost.{hint}"]


class Matrix(TextTensor):
    """Rows of numbers. One row, or one column, is a list."""

    def __init__(self, numbers: Numbers, width: int, where: str, ambiguous: Line | None = None) -> None:
        """`ambiguous` is the first line if all are like `1,5`: two columns, or one number with a decimal comma."""
        rows = len(numbers.values) // width
        super().__init__(numbers, (rows, width) if min(rows, width) > 1 else (rows * width,), where)
        self._ambiguous = ambiguous

    def infer(self, options: ReadOptions, like: Tensor | None) -> Inferred:
        confirmed = like and like.size == self.size and not (isinstance(like, Matrix) and like._ambiguous)
        if self._ambiguous and not (confirmed or options.shape or (options.dtype and not options.dtype.inexact)):
            raise NotTensors(
                f"{self}, {self._ambiguous}: {self._ambiguous.quoted} is either two columns or one number with a "
                "decimal comma.\nFor two columns, add a header or pass --shape -1,2. Write decimals with a point."
            )
        return super().infer(options, like)
