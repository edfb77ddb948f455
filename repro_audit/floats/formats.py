"""The table of number formats. It does not import NumPy, so that option parsing can use it."""

from typing import Literal, NamedTuple

from repro_audit.errors import AuditError, suggest

# ieee: Inf and NaN at the top exponent. fn: no Inf, and NaN is all ones. fnuz: no Inf or -0, and NaN is 0x80.
# fnu: no sign, zero or Inf, and NaN is all ones. tapered: HiFloat8, whose mantissa width depends on the exponent.
Encoding = Literal["ieee", "fn", "fnuz", "fnu", "tapered"]


class DType(NamedTuple):
    name: str
    kind: Literal["float", "complex", "int", "uint", "bool"]
    itemsize: int
    # The NumPy dtype that holds these values in memory: their bits, where NumPy has no such type.
    storage: str
    mantissa_bits: int = 0
    bias: int = 0
    encoding: Encoding = "ieee"
    aliases: tuple[str, ...] = ()

    @property
    def native(self) -> bool:
        """Whether arrays of `storage` hold the values themselves."""
        return self.storage == self.name

    @property
    def inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def component(self) -> "DType":
        """The format of a complex number's two parts; any other format is its own."""
        return DTYPES[f"float{self.itemsize * 4}"] if self.kind == "complex" else self


def _fp8(layout: str, mantissa_bits: int, bias: int, encoding: Encoding, *aliases: str) -> DType:
    return DType(f"float8_{layout}", "float", 1, "uint8", mantissa_bits, bias, encoding, (f"fp8{layout}", *aliases))


DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        DType("float64", "float", 8, "float64", 52, 1023, aliases=("fp64", "f64", "double")),
        DType("float32", "float", 4, "float32", 23, 127, aliases=("fp32", "f32")),
        DType("float16", "float", 2, "float16", 10, 15, aliases=("fp16", "f16", "half")),
        DType("bfloat16", "float", 2, "uint16", 7, 127, aliases=("bf16",)),
        _fp8("e4m3fn", 3, 7, "fn"),
        _fp8("e5m2", 2, 15, "ieee"),
        _fp8("e4m3fnuz", 3, 8, "fnuz"),
        _fp8("e5m2fnuz", 2, 16, "fnuz"),
        _fp8("e4m3b11fnuz", 3, 11, "fnuz"),
        _fp8("e4m3", 3, 7, "ieee"),
        _fp8("e3m4", 4, 3, "ieee"),
        _fp8("e8m0fnu", 0, 127, "fnu"),
        DType("hifloat8", "float", 1, "uint8", 3, encoding="tapered", aliases=("hif8",)),
        DType("complex128", "complex", 16, "complex128"),
        DType("complex64", "complex", 8, "complex64"),
        *(DType(f"int{size * 8}", "int", size, f"int{size * 8}") for size in (8, 4, 2, 1)),
        *(DType(f"uint{size * 8}", "uint", size, f"uint{size * 8}") for size in (8, 4, 2, 1)),
        DType("bool", "bool", 1, "bool"),
    )
}

_SPELLINGS = {spelling: dtype for dtype in DTYPES.values() for spelling in (dtype.name, *dtype.aliases)}


def dtype_named(name: str) -> DType:
    """The format that a user means by `name`, in any letter case."""
    if dtype := _SPELLINGS.get(name.lower()):
        return dtype
    raise AuditError(f"unknown dtype {name!r}. {suggest(name, DTYPES)}")
