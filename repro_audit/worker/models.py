"""A model file once a framework has loaded it: its inputs, and how to call it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.tensor import Array


class Port(NamedTuple):
    """One input of a model. A dimension that the model leaves open is a name."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype.name} [{'...' if self.shape is None else ', '.join(map(str, self.shape))}]"


class Model(NamedTuple):
    ports: list[Port]
    call: Callable[[dict[str, Array]], object]
    # Whether the model sees the memory order of its inputs.
    keeps_layout: bool = False


def port(name: str, dtype: str, shape: Iterable[int | str | None] | None) -> Port:
    """An open dimension with no name is called `batch` on the first axis, and INPUT.AXIS on the others."""
    if dtype not in DTYPES:
        raise AuditError(f"the model's input {name} has dtype {dtype}, which is unsupported. Call it from a function.")
    if shape is None:
        return Port(name, DTYPES[dtype], None)
    sizes = (
        size if size not in (None, "", -1) else f"{name}.{axis}" if axis else "batch" for axis, size in enumerate(shape)
    )
    return Port(name, DTYPES[dtype], tuple(size for size in sizes if size is not None))
