"""Reads a pickle or a joblib file that a run wrote, as data, so that the timings in it can be left out."""

import io
import itertools
import math
import mmap
import re
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from repro_audit.errors import AuditError
from repro_audit.results.written.pickled_frames import with_columns
from repro_audit.storage.reading import pickles
from repro_audit.storage.reading.base import NotTensors, brief, parsing
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import bundle_of, leaves

# Past any of these, the file is compared by digest. They are PATIENCE times higher for one that may hold a timing.
MAX_BYTES, MAX_OPCODES, MAX_LEAVES = 1 << 26, 300_000, 50_000
PATIENCE = 16
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_COMPRESSED = re.compile(rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]")
_ARRAY_FOLLOWS = "joblib.numpy_pickle.NumpyArrayWrapper"


def read_pickle(path: Path, head: bytes, script_stores_timings: bool) -> Bundle | None:
    """None if it is not one pickle, is too large, or holds something that would not be compared."""
    is_packed = _COMPRESSED.match(head) and re.search(r"\.(?:pkl|pickle|joblib|z)(?:\.gz)?$", path.name)
    if not (is_packed or _PICKLE.match(head)) or path.stat().st_size > MAX_BYTES * PATIENCE:
        return None
    text_columns: dict[str, str] = {}
    try:
        with parsing(path, "pickle"):
            with path.open("rb") as stored, mmap.mmap(stored.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                content: Any = zlib.decompressobj(47).decompress(mapped, MAX_BYTES * PATIENCE) if is_packed else mapped
                # Libraries give their own timings such names as `fit_time` and `train_runtime`.
                is_timed = script_stores_timings or any(content.find(word) >= 0 for word in (b"_time", b"_runtime"))
                patience = PATIENCE if is_timed else 1
                if len(content) > MAX_BYTES * patience:
                    return None
                file = io.BytesIO(content) if is_packed else stored
                recorded = _Recorder(file, MAX_OPCODES * patience).load()
                has_more = bool(file.read(1))
            value = _with_arrays(pickles.Interpreter(str(path), {}).value(recorded), {}, text_columns)
            if has_more or next(itertools.islice(leaves(value), MAX_LEAVES * patience, None), None):
                return None
            bundle = bundle_of(value, str(path))
    except AuditError:
        return None
    bundle.others = {name: text if text in text_columns else brief(text) for name, text in bundle.others.items()}
    bundle.text_columns = text_columns
    return bundle


class _Budget(dict[int, Any]):
    """The unpickler's table of opcodes. It is written in Python, and would take a minute over a large list."""

    left = 0

    def __getitem__(self, opcode: int) -> Any:
        self.left -= 1
        if self.left < 0:
            raise NotTensors("the pickle is too long.")
        return super().__getitem__(opcode)


class _Recorder(pickles.Recorder):
    """joblib writes an array's bytes into the stream, after an object that describes them."""

    stack: list[Any]

    def __init__(self, file: IO[bytes], opcodes: int) -> None:
        super().__init__(file)
        self._file, self._budget = file, _Budget(self.dispatch | {ord("b"): _Recorder._build})
        self.dispatch, self._budget.left = self._budget, opcodes  # type: ignore[misc]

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
            self.stack[-1] = _Recorder(self._file, self._budget.left).load()
            return
        if fields.get("numpy_array_alignment_bytes"):
            self._file.read(self._file.read(1)[0])
        content = self._file.read(math.prod(fields["shape"]) * (dtype.itemsize if dtype is not None else state[5]))
        rebuild = self.find_class("numpy._core.numeric", "_frombuffer")
        self.stack[-1] = rebuild(content, fields["dtype"], fields["shape"], fields["order"])


def _with_arrays(value: Any, done: dict[int, Any], text_columns: dict[str, str]) -> Any:
    """Each list of numbers of one type becomes an array, so that a history of losses is one result."""
    if isinstance(value, dict | list) and id(value) not in done:
        if isinstance(value, dict):
            # The members are kept, so that the id of one that was made here is not reused.
            members = done[~id(value)] = with_columns(value, text_columns)
            done[id(value)] = {key: _with_arrays(member, done, text_columns) for key, member in members.items()}
        elif len(kinds := set(map(type, value))) == 1 and issubclass(kinds.pop(), float | int | np.number):
            array = np.array(value)
            is_exact = array.dtype != object and (array.dtype.kind != "f" or not isinstance(value[0], int))
            done[id(value)] = array if is_exact else value
        else:
            done[id(value)] = [_with_arrays(member, done, text_columns) for member in value]
    return done.get(id(value), value)
