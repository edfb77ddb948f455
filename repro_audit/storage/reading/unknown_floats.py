"""Bits of a known width and an unknown format, which is how NumPy and HDF5 save bfloat16 and FP8."""

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.reading.base import Inferred, Untyped
from repro_audit.storage.reading.options import ReadOptions
from repro_audit.storage.tensor import Array, Tensor


class Retyped(Tensor):
    """The bits of a tensor of unsigned integers, as a format that NumPy lacks."""

    def __init__(self, bits: Tensor, dtype: DType) -> None:
        super().__init__(dtype, bits.shape)
        self.bits = bits

    def __str__(self) -> str:
        return str(self.bits)

    def read(self, start: int, stop: int) -> Array:
        return self.bits.read(start, stop).view(self.dtype.storage)


class Opaque(Retyped, Untyped):
    def __init__(self, bits: Tensor) -> None:
        super().__init__(bits, bits.dtype)

    def infer(self, options: ReadOptions, like: Tensor | None) -> Inferred:
        width = self.dtype.itemsize
        for dtype in (options.dtype, like.dtype if like and not like.dtype.native else None):
            if dtype and dtype.itemsize == width:
                return Retyped(self.bits, dtype), []
        names = [dtype.name for dtype in DTYPES.values() if not dtype.native and dtype.itemsize == width]
        raise AuditError(
            f"{self} holds {8 * width}-bit values, and does not say of which format.\n"
            f"Pass --dtype {' or '.join(names[:2])}, or --dtype {self.dtype.name} to compare the bits."
        )


def retype(bits: Tensor, dtype: DType | None) -> Tensor:
    """Unsigned integers as the format that --dtype names, where NumPy could only have saved it that way."""
    fits = dtype and not dtype.native and bits.dtype.name == dtype.storage and not isinstance(bits, Untyped)
    return Retyped(bits, dtype) if dtype and fits else bits
