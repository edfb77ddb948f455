"""PyTorch's files, in the zip format and in the one before it. They are read as data, without torch."""

import functools
import io
import math
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.data_frames import SAME_NAME
from repro_audit.storage.reading import pickles
from repro_audit.storage.reading.base import NotTensors, brief, check_expansion, checked_shape, packed_summary
from repro_audit.storage.reading.spool import SpooledTensor
from repro_audit.storage.reading.views import View, strided
from repro_audit.storage.reading.zip_members import data_offset, member_pieces
from repro_audit.storage.tensor import Array, ArrayTensor, Bundle, FileTensor, Tensor
from repro_audit.storage.values import Verbatim, bundle_of, unpack_float4, widened

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_BYTES = DTYPES["uint8"]
# The element of each class of storage. Newer dtypes use untyped storages, and are named by the tensor.
_STORAGES = {
    "Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16", "Bool": "bool",
    "Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Untyped": "uint8",
    "ComplexDouble": "complex128", "ComplexFloat": "complex64",
    "QInt32": "int32", "QInt8": "int8", "QUInt8": "uint8", "QUInt4x2": "uint8", "QUInt2x4": "uint8",
}  # fmt: skip
# The integers that hold the dtypes which are not in our table. Any other is one byte wide.
_HELD_IN = {"complex32": "uint32", "bcomplex32": "uint32", "bits16": "uint16"}


class _Archive(NamedTuple):
    pickled: Any
    # The bytes of each storage, by its key.
    storages: dict[str, Tensor]
    big_endian: bool = False


class _LegacyRecorder(pickles.Recorder):
    def persistent_load(self, identifier: Any) -> Any:
        """The old format stores each class of module with its source code, which is left unread."""
        return identifier[1] if identifier[0] == "module" else super().persistent_load(identifier)


def read(path: Path) -> Bundle:
    with open(path, "rb") as file:
        return _read(file, FileTensor(path, _BYTES, (path.stat().st_size,)), str(path))


def read_bytes(content: bytes, where: str) -> Bundle:
    return _read(io.BytesIO(content), ArrayTensor(np.frombuffer(content, np.uint8), _BYTES), where)


def _read(file: IO[bytes], whole: Tensor, where: str) -> Bundle:
    zipped = file.read(2) == b"PK"
    file.seek(0)
    archive = (_open_zip if zipped else _open_legacy)(file, whole, where)
    interpreter = pickles.Interpreter(where, _Tensors(archive, where, whole.size).builders())
    bundle = bundle_of(_as_state_dicts(interpreter.value(archive.pickled)), where)
    bundle.others = {name: brief(text) for name, text in bundle.others.items()}
    if classes := list(interpreter.classes):
        names = ", ".join(classes[:3]) + f" and {len(classes) - 3:,} more" * (len(classes) > 3)
        bundle.notes.append(f"{where}: objects are compared by their stored fields, and no code was run: {names}.")
    return bundle


def _open_zip(file: IO[bytes], whole: Tensor, where: str) -> _Archive:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "constants.pkl" in members:
            raise NotTensors(f"{where} is a TorchScript program, which is code.\nSave its state_dict() instead.")
        if "data.pkl" not in members:
            raise NotTensors(f"{where} is a zip file that torch.save did not write: it has no data.pkl.")
        storages: dict[str, Tensor] = {}
        for name, member in members.items():
            check_expansion(where, name, member.file_size, whole.size)
            if not name.startswith("data/"):
                continue
            if (offset := data_offset(file, member)) is not None:
                storages[name[5:]] = View(whole, offset, _BYTES, (member.file_size,))
            else:
                pieces = functools.partial(member_pieces, Path(where), member, np.dtype(np.uint8))
                storages[name[5:]] = SpooledTensor(_BYTES, (member.file_size,), pieces, where)
        big_endian = "byteorder" in members and archive.read(members["byteorder"]) == b"big"
        return _Archive(pickles.Recorder(io.BytesIO(archive.read(members["data.pkl"]))).load(), storages, big_endian)


def _open_legacy(file: IO[bytes], whole: Tensor, where: str) -> _Archive:
    """Five pickles: a magic number, a version, the machine, the value and the storages' keys. The storages follow."""
    if whole.read(0, 1)[0] != pickle.PROTO[0]:
        raise NotTensors(f"{where} was not written by torch.save, or is damaged: it starts as neither format does.")
    if (first := pickles.Recorder(file).load()) != _LEGACY_MAGIC:
        return _Archive(first, {})  # a plain pickle under this name
    for _ in range(2):
        pickles.Recorder(file).load()
    pickled = (recorder := _LegacyRecorder(file)).load()
    elements = {key: _element(kind.name) for _, kind, key, *_ in recorder.persistent_ids}
    storages: dict[str, Tensor] = {}
    for key in pickles.Recorder(file).load():
        size = int.from_bytes(file.read(8), "little") * DTYPES[elements[key]].itemsize
        storages[key] = View(whole, file.tell(), _BYTES, (size,))
        file.seek(size, io.SEEK_CUR)
    return _Archive(pickled, storages)


def _element(storage_class: str) -> str:
    return _STORAGES[storage_class.rpartition(".")[2].removesuffix("Storage")]


class _Tensors:
    """Our versions of the functions that a checkpoint calls to rebuild its tensors, with the same arguments."""

    def __init__(self, archive: _Archive, where: str, file_size: int) -> None:
        self._archive = archive
        self._where = where
        self._file_size = file_size

    def builders(self) -> dict[str, Callable[..., Any]]:
        rebuild: dict[str, Callable[..., Any]] = {
            "tensor": self._dense,
            "tensor_v2": self._dense,
            "tensor_v3": self._dense,
            "qtensor": self._quantized,
            "sparse_tensor": self._sparse,
            "parameter": lambda tensor, *_: tensor,
            "parameter_with_state": lambda *args: _with_fields(args[0], args[3]),
            "device_tensor_from_cpu_tensor": lambda tensor, *_: tensor,
            "device_tensor_from_numpy": lambda values, *_: values,
            "meta_tensor_no_storage": lambda dtype, shape, *_: Verbatim(f"meta tensor, {dtype} {shape}"),
        }
        builders = {f"torch._utils._rebuild_{name}": build for name, build in rebuild.items()}

        def subclass(function: str, _: str, args: list[Any], state: Any) -> object:
            return _with_fields(builders[function](*args) if function in builders else {"(arguments)": args}, state)

        return builders | {
            pickles.PERSISTENT: self._storage,
            "torch._tensor._rebuild_from_type_v2": subclass,
            "torch._tensor._rebuild_from_type": subclass,
            "torch.nn.parameter.Parameter": lambda tensor=None, *_: tensor,
            "torch.Size": list,
            "torch.device": lambda kind, *index: Verbatim(
                f"device(type={kind!r}{''.join(f', index={i}' for i in index)})"
            ),
            "torch.serialization._get_layout": Verbatim,
        }

    def _storage(self, identifier: list[Any]) -> object:
        _, kind, key, _, count, *view = identifier
        dtype = DTYPES[_element(kind)]
        start, count = view[0][1:] if view and view[0] else (0, count)
        shape = checked_shape([count])
        storage = View(self._archive.storages[key], start * dtype.itemsize, dtype, shape, self._archive.big_endian)
        storage.storage_key = (self._where, key, start, kind)
        return storage

    def _dense(self, storage: View, start: int, lengths: list[int], strides: list[int], *more: Any) -> object:
        # After `requires_grad` and the hooks come the dtype, if the storage has none, and the flags, if any is set.
        name = next((each.removeprefix("torch.") for each in more[2:] if isinstance(each, str)), storage.dtype.name)
        flags = next((each for each in more[2:] if isinstance(each, dict)), {})
        dtype, shape = DTYPES.get(name) or DTYPES[_HELD_IN.get(name, "uint8")], checked_shape(lengths)
        check_expansion(self._where, "a tensor", math.prod(shape) * dtype.itemsize, self._file_size)
        tensor = strided(storage.viewed_as(dtype), start, shape, checked_shape(strides), self._where)
        tensor.storage_key = (storage.storage_key, start, shape, tuple(strides), name)
        if name == "float4_e2m1fn_x2":
            return widened(unpack_float4(tensor), "float4_e2m1fn")
        if name not in DTYPES and name != "complex32":
            return Verbatim(packed_summary(name, shape, tensor))
        if name == "complex32":
            parts = tensor.read(0, tensor.size).view(np.float16).astype(np.float32)
            tensor = ArrayTensor(parts.view(np.complex64).reshape(shape), DTYPES["complex64"])
        # torch conjugates and negates lazily, by a flag.
        for flag, operation in (("conj", np.conjugate), ("neg", np.negative)):
            if flags.get(flag):
                tensor = ArrayTensor(np.asarray(operation(tensor.load())), tensor.dtype)
        return widened(tensor, name) if name == "complex32" else tensor

    def _quantized(
        self, storage: View, start: int, shape: list[int], strides: list[int], scheme: list[Any], *_: Any
    ) -> object:
        if "x" in storage.storage_key[-1]:  # quint4x2 and quint2x4 pack several values into a byte
            return {"(packed)": storage, "(layout)": [start, shape, strides], "(scheme)": scheme}
        integers = self._dense(storage, start, shape, strides)
        assert isinstance(integers, Tensor)
        along = [-1 if [axis] == scheme[3:] else 1 for axis in range(len(shape))]
        scale, zero = (np.reshape(part.load() if isinstance(part, Tensor) else part, along) for part in scheme[1:3])

        def values() -> Array:
            return np.asarray((integers.load() - zero).astype(np.float32) * scale.astype(np.float32))

        return SpooledTensor.computed(DTYPES["float32"], integers.shape, values, self._where)

    def _sparse(self, layout: str, parts: list[Any]) -> object:
        """COO, CSR and CSC tensors are compared as dense ones, unless that is too large. Others go by their parts."""
        *indexes, stored, lengths = parts[:3] if layout == "torch.sparse_coo" else parts
        shape = checked_shape(lengths)
        compressed = layout in ("torch.sparse_csr", "torch.sparse_csc") and len(indexes[0].shape) == 1
        try:
            check_expansion(self._where, "a tensor", math.prod(shape) * stored.dtype.itemsize, self._file_size)
            dense = stored.dtype.native and (compressed or layout == "torch.sparse_coo")
        except AuditError:
            dense = False
        if not dense:
            return {"(layout)": Verbatim(f"{layout} {list(shape)}"), "(indices)": indexes, "(values)": stored}

        def values() -> Array:
            index, result = indexes[-1].load(), np.zeros(shape, stored.dtype.storage)
            if compressed:
                lines = np.searchsorted(indexes[0].load(), np.arange(len(index)), "right") - 1
                index = (lines, index) if layout == "torch.sparse_csr" else (index, lines)
            np.add.at(result, tuple(index), stored.load())
            return result

        return SpooledTensor.computed(stored.dtype, shape, values, self._where)


def _with_fields(tensor: object, state: Any) -> object:
    """A subclass of tensor may keep values of its own, such as scales. Flags that libraries set are left out."""
    fields = {key: value for key, value in pickles.fields_of(state).items() if not isinstance(value, bool)}
    return {SAME_NAME: tensor, **fields} if fields else tensor


def _as_state_dicts(value: Any, seen: set[int] | None = None) -> Any:
    """Name the tensors of a module that was saved whole as its `state_dict()` would. It changes `value` in place."""
    seen = set() if seen is None else seen
    if isinstance(value, dict | list) and id(value) not in seen:
        seen.add(id(value))
        for member in value.values() if isinstance(value, dict) else value:
            _as_state_dicts(member, seen)
        if isinstance(value, dict) and pickles.CLASS in value and "_modules" in value:
            for key in [key for key in value if str(key).startswith("_") and isinstance(value[key], dict | set)]:
                if key in ("_parameters", "_buffers", "_modules") or not value[key]:
                    value.update(value.pop(key))
    return value
