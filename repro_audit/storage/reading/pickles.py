"""Reads a pickle as data. Nothing that the pickle names is imported or called.

Loading only records each call that the pickle asks for. `Interpreter` then turns those records into plain values: for
example, the record of `argparse.Namespace()` with the state `{"lr": 0.1}` becomes a dict of the class name and `lr`.
"""

import datetime
import functools
import math
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, Self

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading.base import NotTensors, checked_shape, fingerprint
from repro_audit.storage.tensor import ArrayTensor
from repro_audit.storage.values import MAX_DEPTH, Verbatim

# The name of the record of a persistent id, which is how a pickle refers to data outside itself.
PERSISTENT = "(persistent)"
CLASS = "(class)"
_SCALARS = (str, int, float, type(None))


class Call:
    """The record of a call, and of what the pickle then did to its result. Each name gets a subclass."""

    name = ""
    args: tuple[Any, ...]
    state: Any
    members: list[Any]
    pairs: list[tuple[Any, Any]]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        call = super().__new__(cls)
        call.args, call.state, call.members, call.pairs = args + (keywords,) * bool(keywords), None, [], []
        return call

    def __call__(self, *args: Any) -> Call:
        return _named("(call)")(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def append(self, member: Any) -> None:
        self.members.append(member)

    add = append


def _named(name: str) -> type[Call]:
    return type("Call", (Call,), {"name": name})


# The unpickler written in C sizes its memo from a number in the file, so one damaged byte can take gigabytes.
class Recorder(pickle._Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.persistent_ids: list[Any] = []
        self._class = functools.cache(_named)

    def find_class(self, module: str, name: str) -> type[Call]:
        """Python 2 and NumPy 1 had other names for the same modules."""
        module = {"__builtin__": "builtins", "copy_reg": "copyreg", "pathlib._local": "pathlib"}.get(module, module)
        return self._class(f"{module.replace('numpy.core', 'numpy._core')}.{name}")

    def persistent_load(self, identifier: Any) -> Call:
        self.persistent_ids.append(identifier)
        return self._class(PERSISTENT)(identifier)


class Interpreter:
    """`builders` give the values of calls that a format knows, from their interpreted arguments."""

    def __init__(self, where: str, builders: Mapping[str, Callable[..., Any]]) -> None:
        self._where = where
        self._builders = _BUILDERS | dict(builders)
        # Each value is kept with its result, so that its id is not reused.
        self._done: dict[int, tuple[Any, Any]] = {}
        # The classes whose objects are described by their stored fields.
        self.classes: dict[str, None] = {}

    def value(self, recorded: Any, depth: int = 0) -> Any:
        if isinstance(recorded, type) and issubclass(recorded, Call):
            return Verbatim(recorded.name)
        if not isinstance(recorded, Call | dict | list | tuple | set | frozenset):
            return recorded
        if depth > MAX_DEPTH:
            raise NotTensors(f"{self._where} is nested more than {MAX_DEPTH} deep, which is the limit.")
        if id(recorded) not in self._done:
            self._done[id(recorded)] = recorded, Verbatim("(an object that contains this one)")
            self._done[id(recorded)] = recorded, self._build(recorded, lambda part: self.value(part, depth + 1))
        return self._done[id(recorded)][1]

    def _build(self, recorded: Any, value: Callable[[Any], Any]) -> Any:
        if isinstance(recorded, dict):
            return _dictionary((value(key), value(member)) for key, member in recorded.items())
        if isinstance(recorded, set | frozenset):
            return _set(map(value, recorded))
        if not isinstance(recorded, Call):
            return [value(member) for member in recorded]
        name, args, state = type(recorded).name, [value(arg) for arg in recorded.args], value(recorded.state)
        members = [value(member) for member in recorded.members]
        pairs = [(value(key), value(member)) for key, member in recorded.pairs]
        if name in self._builders:
            return self._builders[name](*args)
        match name:
            case "collections.OrderedDict" | "collections.Counter" | "builtins.dict":
                given = args[0] if args else []
                return _dictionary([*(given.items() if isinstance(given, dict) else given), *pairs])
            case "collections.defaultdict":
                return _dictionary(pairs)
            case "collections.deque":
                return [*(args[0] if args else []), *members]
            case "numpy.dtype":
                return _numpy_dtype(args[0], state)
            case "numpy._core.multiarray._reconstruct" if args[0] == "numpy.ndarray":
                return _numpy_array(state[-1], state[-3], state[-4], "F" if state[-2] else "C")
            case "copyreg._reconstructor" | "copyreg.__newobj__":
                name, args = (
                    str(args[0]),
                    [arg for arg in args[1:] if arg is not None and not isinstance(arg, Verbatim)],
                )
        if state is None and not (members or pairs) and all(isinstance(arg, (*_SCALARS, bytes)) for arg in args):
            return Verbatim(f"{name}({', '.join(map(repr, args))})")
        self.classes[name] = None
        parts = {"(arguments)": args, "(items)": members}
        stored = [(CLASS, Verbatim(name)), *((key, part) for key, part in parts.items() if part), *pairs]
        return _dictionary([*stored, *fields_of(state).items()])


def fields_of(state: Any) -> dict[Any, Any]:
    """An object's state is its attributes, or those and its slots, or whatever its class chose to store."""
    if isinstance(state, list) and len(state) == 2 and isinstance(state[0], dict | None) and isinstance(state[1], dict):
        return _dictionary([*(state[0] or {}).items(), *state[1].items()])
    return state if isinstance(state, dict) else {} if state is None else {"(state)": state}


def _dictionary(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A key that has no stable text, such as a parameter, is replaced by its position."""
    result: dict[Any, Any] = {}
    for position, (key, member) in enumerate(pairs):
        key = tuple(key) if isinstance(key, list) else key
        if not all(
            isinstance(part, (*_SCALARS, bytes, np.generic)) for part in (key if isinstance(key, tuple) else [key])
        ):
            key, member = f"({position})", {"key": key, "value": member}
        result[f"{key}({position})" if key in result else key] = member
    return result


def _set(members: Iterable[Any]) -> object:
    listed = [tuple(member) if isinstance(member, list) else member for member in members]
    plain = all(
        isinstance(part, (*_SCALARS, bytes))
        for member in listed
        for part in (member if isinstance(member, tuple) else [member])
    )
    return set(listed) if plain else listed


class _DType(Verbatim):
    """A NumPy dtype. `dtype` is None where its bytes cannot be read as numbers or text."""

    dtype: np.dtype[Any] | None = None


def _numpy_dtype(code: Any, state: list[Any]) -> _DType:
    order, fields = state[1], state[4]
    if str(code)[0] in "Mm" and not isinstance(code, Verbatim):
        unit, count = state[8][1][:2]
        code += "" if _bytes(unit) == b"generic" else f"[{count}{_bytes(unit).decode()}]"
    if str(code)[0] in "biufcSUMm" and not isinstance(code, Verbatim) and fields is None:
        described = _DType(str(dtype := np.dtype(order + code)))
        described.dtype = dtype
        return described
    return _DType(code if isinstance(code, Verbatim) else f"{code} {state[1:]}")


def _numpy_array(content: Any, element: _DType, lengths: Iterable[int] = (), order: Any = "C") -> object:
    shape = checked_shape(lengths)
    if isinstance(content, list):  # an array of objects
        return {"(shape)": Verbatim(str(shape)), "(items)": content}
    content = content.encode("latin1") if isinstance(content, str) else content
    if element.dtype is not None:
        if not element.dtype.itemsize:  # an empty string
            return np.zeros((), element.dtype) if not shape else Verbatim(f"{element} {list(shape)}")
        values = np.frombuffer(content, element.dtype).reshape(shape, order=order)
        is_long_double = values.dtype.kind in "fc" and values.dtype.name not in DTYPES
        return Verbatim(f"{element} {values.astype(str).tolist()}") if is_long_double else values
    if (dtype := DTYPES.get(element.rpartition(".")[2])) and len(content) == math.prod(shape) * dtype.itemsize:
        return ArrayTensor(np.frombuffer(content, dtype.storage).reshape(shape, order=order), dtype)
    return Verbatim(f"{element} {list(shape)}, {fingerprint([content])}")


def _numpy_scalar(element: _DType, content: Any) -> object:
    scalar = _numpy_array(content, element)
    return scalar[()] if isinstance(scalar, np.ndarray) else scalar


def _bytes(content: str | bytes = b"", encoding: str = "latin1") -> bytes:
    return content.encode("latin1") if isinstance(content, str) else b"" + content


def _moment(packed: str | bytes, *zone: Any) -> Verbatim:
    moment = datetime.datetime(_bytes(packed))  # type: ignore[arg-type, call-arg]
    return Verbatim(" ".join(map(str, (moment, *zone))))


def _path(*parts: str) -> str:
    """Python 3.12 stores a path's parts, and later versions its text."""
    return "/".join(part.removesuffix("/") for part in parts) or "/" * bool(parts)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.set": lambda members=(): _set(members),
    "builtins.frozenset": lambda members=(): _set(members),
    "builtins.complex": complex,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "_codecs.encode": _bytes,
    "datetime.datetime": _moment,
    "numpy._core.multiarray.scalar": _numpy_scalar,
    "numpy._core.numeric._frombuffer": _numpy_array,
    **{f"pathlib.{kind}Path": _path for kind in ("Posix", "Windows", "PurePosix", "PureWindows")},
}
