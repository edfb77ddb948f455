"""Reads a pickle or a joblib file that a run wrote, as data, so that the timings in it can be left out."""

import io
import itertools
import math
import re
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from repro_audit.errors import AuditError
from repro_audit.storage.reading import pickles
from repro_audit.storage.reading.base import NotTensors, brief, parsing
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import bundle_of, leaves

# Past any of these, the file is compared by digest.
MAX_BYTES, MAX_OPCODES, MAX_LEAVES = 1 << 26, 300_000, 50_000
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_COMPRESSED = re.compile(rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]")
_ARRAY_FOLLOWS = "joblib.numpy_pickle.NumpyArrayWrapper"


def read_pickle(path: Path, head: bytes) -> Bundle | None:
    """None if it is not one pickle, is too large, or holds something that would not be compared."""
    is_packed = _COMPRESSED.match(head) and re.search(r"\.(?:pkl|pickle|joblib|z)(?:\.gz)?$", path.name)
    if not (is_packed or _PICKLE.match(head)) or path.stat().st_size > MAX_BYTES:
        return None
    try:
        with parsing(path, "pickle"):
            content = path.read_bytes()
            file = io.BytesIO(zlib.decompressobj(47).decompress(content, MAX_BYTES) if is_packed else content)
            recorded = _Recorder(file).load()
            value = _with_arrays(pickles.Interpreter(str(path), {}).value(recorded), {})
            if file.read(1) or next(itertools.islice(leaves(value), MAX_LEAVES, None), None):
                return None
            bundle = bundle_of(value, str(path))
    except AuditError:
        return None
    bundle.others = {name: brief(text) for name, text in bundle.others.items()}
    return bundle


class _Budget(dict[int, Any]):
    """The unpickler's table of opcodes. It is written in Python, and would take a minute over a large list."""

    used = 0

    def __getitem__(self, opcode: int) -> Any:
        self.used += 1
        if self.used > MAX_OPCODES:
            raise NotTensors("the pickle is too long.")
        return super().__getitem__(opcode)


class _Recorder(pickles.Recorder):
    """joblib writes an array's bytes into the stream, after an object that describes them."""

    stack: list[Any]

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._file = file
        self.dispatch = _Budget(self.dispatch | {ord("b"): _Recorder._build})  # type: ignore[misc]

    def _build(self) -> None:
        pickles.Recorder.dispatch[ord("b")](self)  # type: ignore[arg-type]
        wrapper = self.stack[-1]
        if not (isinstance(wrapper, pickles.Call) and wrapper.name == _ARRAY_FOLLOWS):
            return
        fields = wrapper.state
        dtype = pickles.Interpreter("", {}).value(fields["dtype"]).dtype
        # The flags and the size of a dtype of objects or of records are in its state.
        state = fields["dtype"].state
        if state[7] & 1:
            self.stack[-1] = _Recorder(self._file).load()
            return
        if fields.get("numpy_array_alignment_bytes"):
            self._file.read(self._file.read(1)[0])
        content = self._file.read(math.prod(fields["shape"]) * (dtype.itemsize if dtype is not None else state[5]))
        rebuild = self.find_class("numpy._core.numeric", "_frombuffer")
        self.stack[-1] = rebuild(content, fields["dtype"], fields["shape"], fields["order"])


def _with_arrays(value: Any, done: dict[int, Any]) -> Any:
    """Each list of numbers of one type becomes an array, so that a history of losses is one result."""
    if isinstance(value, dict | list) and id(value) not in done:
        if isinstance(value, dict):
            done[id(value)] = {key: _with_arrays(member, done) for key, member in value.items()}
        elif len(kinds := set(map(type, value))) == 1 and issubclass(kinds.pop(), float | int | np.number):
            array = np.array(value)
            is_exact = array.dtype != object and (array.dtype.kind != "f" or not isinstance(value[0], int))
            done[id(value)] = array if is_exact else value
        else:
            done[id(value)] = [_with_arrays(member, done) for member in value]
    return done.get(id(value), value)
