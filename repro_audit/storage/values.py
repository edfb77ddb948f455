"""Turns Python values, of any framework and in any nest, into named tensors. It imports no framework."""

import array
import dataclasses
import enum
import functools
import os
import re
import sys
import types
from collections import UserString
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, cast

import numpy as np

from repro_audit.errors import AuditError, require
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.data_frames import SAME_NAME, frame_children
from repro_audit.storage.tensor import Array, ArrayTensor, Bundle, Tensor

BARE_NAME = "output"
METADATA_NAME = "__metadata__"
MAX_DEPTH = 100
MAX_LEAVES = 1_000_000

# No framework has anything to say about these types.
_ORDINARY = {np.ndarray, dict, list, tuple, bool, int, float, str}
_PLAIN = (str, bytes, bytearray, int, float, complex, range, enum.Enum, os.PathLike, UserString)
# These mark a repr that leaves something out. The repr of an array or a tensor rounds its values.
_INCOMPLETE = re.compile(r"^<| at 0x|\.\.\.|\b(array|tensor)\(", re.IGNORECASE)


# The 16 values of float4_e2m1fn, by their bits.
_FLOAT4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float16)
# ml_dtypes' formats of under 8 bits, and the type that holds all their values.
_WIDER = {
    **dict.fromkeys(("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"), "float16"),
    **dict.fromkeys(("int1", "int2", "int4"), "int8"),
    **dict.fromkeys(("uint1", "uint2", "uint4"), "uint8"),
    **dict.fromkeys(("complex32", "bcomplex32"), "complex64"),
}


class Verbatim(str):
    """Text that describes a value, and so is shown without quotes."""

    def __repr__(self) -> str:
        return str.__str__(self)


def bundle_of(value: object, label: str, name: str = "", convert: Callable[[Any], object] | None = None) -> Bundle:
    """Name each leaf by its path below `name`. One with no path is called `output`. `convert` maps each leaf."""
    bundle = Bundle(label, {})
    for number, (path, leaf) in enumerate(leaves(value, name)):
        if number == MAX_LEAVES:
            raise AuditError(f"{label} has more than {MAX_LEAVES:,} entries. Put long lists of numbers in arrays.")
        leaf = convert(leaf) if convert else leaf
        bundle.bare = not path and not number
        path = (path or BARE_NAME).encode(errors="backslashreplace").decode()
        if path in bundle.tensors or path in bundle.others:
            raise AuditError(f"two entries of {label} are both named {path!r}. Rename one of them.")
        if (tensor := as_tensor(leaf)) is not None:
            bundle.tensors[path] = tensor
        else:
            bundle.others[path] = _as_text(leaf, f"{path!r} in {label}")
            bundle.bare = False
    return bundle


def leaves(value: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    if depth > MAX_DEPTH:
        raise AuditError(f"{path[:60]}... is nested more than {MAX_DEPTH} deep, or contains itself.")
    children = _children(value)
    # An empty container inside another is an entry too.
    if children is None or (path and not children):
        yield path, value
        return
    for key, child in children:
        name = path if key is SAME_NAME else f"{path}.{key}" if path else str(key)
        yield from leaves(child, name, depth + 1)


def as_tensor(value: Any) -> Tensor | None:
    """The tensor that `value` is, sharing its memory where it can, or None if it is something else."""
    if isinstance(value, Tensor):
        return value
    for converter in () if type(value) in _ORDINARY else _converters():
        if (tensor := converter.as_tensor(value)) is not None:
            return cast(Tensor, tensor)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return None
    if isinstance(value, bool | int | float | complex) or _is_array(value):
        return _from_numpy(np.asarray(value))
    return None


def unpack_float4(packed: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    """Each byte holds two values, the first in its low bits. Without a `shape`, the last dimension doubles."""
    pairs = packed.read(0, packed.size)
    values = _FLOAT4[np.stack([pairs & 0xF, pairs >> 4], axis=-1)]
    *outer, last = packed.shape or (1,)
    return ArrayTensor(values.reshape(shape or (*outer, 2 * last)), DTYPES["float16"])


def widened(tensor: Tensor, stored: str) -> dict[str, object]:
    """A tensor that was read into a wider dtype than its file's, with the name of that one, which is compared too."""
    return {SAME_NAME: tensor, "(dtype)": Verbatim(stored)}


def as_array(tensor: Tensor) -> Array:
    """A writable NumPy array of the tensor's own dtype, for a workload to use."""
    values = tensor.load().copy()
    if tensor.dtype.native:
        return values
    ml_dtypes = require("ml_dtypes", f"a NumPy array of {tensor.dtype.name} values")
    if not hasattr(ml_dtypes, tensor.dtype.name):
        raise AuditError(f"NumPy cannot hold {tensor.dtype.name} values. Convert the input to another dtype.")
    typed: Array = values.view(getattr(ml_dtypes, tensor.dtype.name))
    return typed


def _children(value: Any) -> list[tuple[object, object]] | None:
    if isinstance(value, Tensor) or (type(value) is np.ndarray and value.dtype.kind in "biufc"):
        return None
    for converter in () if type(value) in _ORDINARY else _converters():
        if hasattr(converter, "children") and (children := converter.children(value)) is not None:
            return list(children)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple):
        fields = getattr(value, "__match_args__", ())  # a struct sequence, such as the result of a framework's `sort`
        return list(zip(fields, value, strict=True) if len(fields) == len(value) else enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, np.ma.MaskedArray):
        return [("data", value.data), ("mask", np.ma.getmaskarray(value))]
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return [(name, value[name]) for name in value.dtype.names]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [(".".join(map(str, index)) or 0, member) for index, member in np.ndenumerate(value)]
    if _is_array(value) and (parts := frame_children(value)) is not None:
        return parts
    if _is_array(value) and hasattr(value, "columns") and hasattr(value, "items"):
        return list(value.items())  # another library's frame, in the style of pandas
    if _is_array(value) or _is_plain(value) or isinstance(value, type):
        return None
    if isinstance(value, Sequence | ValuesView):
        return list(enumerate(value))
    if callable(getattr(value, "state_dict", None)):
        return list(value.state_dict().items())
    if callable(getattr(value, "get_weights", None)):
        return list(enumerate(value.get_weights()))
    return None if callable(value) else _attributes(value) or None


def _attributes(value: object) -> list[tuple[object, object]]:
    slots = (
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base) and hasattr(value, name)
    )
    attributes = [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name)) for name in slots)]
    # A base class written in C, such as set or Exception, has contents that are not attributes.
    bases = set(type(value).__mro__) - {object, types.SimpleNamespace}
    if attributes and any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in bases):
        attributes.append(("(itself)", _exact_text(value, "an entry")))
    return attributes


def _is_array(value: object) -> bool:
    return isinstance(value, array.array | memoryview) or (hasattr(value, "__array__") and not isinstance(value, type))


def _converters() -> list[Any]:
    """The `tensors` module of each framework that is loaded and has one."""
    return [load() for module, load in _converter_loaders().items() if module in sys.modules]


@functools.cache
def _converter_loaders() -> dict[str, Callable[[], Any]]:
    # The specs take a tenth of the time that `diff` needs for two small files, and most files need none.
    from repro_audit.registry import FRAMEWORKS

    having = (spec for spec in FRAMEWORKS.values() if spec.has("tensors"))
    return {spec.module: functools.cache(functools.partial(spec.load, "tensors")) for spec in having}


def _from_numpy(values: Array) -> Tensor | None:
    if dtype := DTYPES.get(values.dtype.name):
        return ArrayTensor(values if dtype.native else values.view(dtype.storage), dtype)
    if wider := _WIDER.get(values.dtype.name):
        return ArrayTensor(values.astype(wider), DTYPES[wider])
    if values.dtype.kind in "OSUTMm":
        return None
    raise AuditError(f"values of dtype {values.dtype} are not supported. Supported: {', '.join(DTYPES)}.")


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, _PLAIN)


def _as_text(value: Any, where: str) -> str:
    return "empty" if _children(value) == [] else _exact_text(value, where)


def _exact_text(value: Any, where: str) -> str:
    """Text that changes whenever the value does. A value with no such text is refused, not passed unseen."""
    if isinstance(value, int) and value.bit_length() > 10_000:
        return hex(value)  # Python refuses to write it in decimal
    if _is_array(value):
        if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "Mm":
            return f"{value.dtype.name} {value.tolist()!r}"
        if isinstance(value, np.generic) and value.dtype.kind != "V":
            return repr(value.item())
        if as_tensor(value) is not None:
            raise AuditError(f"{where} is a set of tensors, which have no order to pair them by. Use a list.")
        values = np.asarray(value)
        return repr(values.tolist()) if values.size else f"empty {values.shape}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(_as_text(member, where) for member in value)) + "}"
    if callable(value) and hasattr(value, "__qualname__"):
        return f"<{value.__qualname__}>"
    text = repr(value)
    if not _is_plain(value) and _INCOMPLETE.search(text):
        raise AuditError(
            f"{where} is a {type(value).__name__}, which cannot be compared.\n"
            "Use tensors and scalars, in dicts, lists, tuples or dataclasses."
        )
    return text
