"""Keeps a shadow beside each block of torch's memory, so that views and in-place ops need no bookkeeping."""

import ctypes
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from repro_audit.floats.formats import DTYPES, DType
from repro_audit.frameworks.torch.dispatch import address_of, is_readable
from repro_audit.protocol.digests import xxh64
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind, Place
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import Tracked, Value, widened

FORMATS: dict[Any, DType] = {getattr(torch, name): dtype for name, dtype in DTYPES.items() if hasattr(torch, name)}
WIDE = {own: {"float": torch.float64, "complex": torch.complex128}.get(f.kind, own) for own, f in FORMATS.items()}
# A complex tensor and its real view share their memory, and so their shadow.
_PARTS = {torch.complex64: torch.float32, torch.complex128: torch.float64}
_REMEMBERED_VIEWS = 64
_CHECKED_BYTES = 256
# A storage up to this size is always checked whole.
_SMALL_BYTES = 1 << 13
# How many of the tensors that were last lent to native code count as the operands of what it wrote.
_LENT_OPERANDS = 8
# The process's memory from its second byte on, since a buffer cannot start at the null address.
_MEMORY = memoryview((ctypes.c_char * (1 << 57)).from_address(1)).cast("B")
_AnyBytes: Any = ctypes.c_char * (1 << 46)


@dataclass(slots=True)
class Block:
    # One element for each of the storage's.
    flat: Any
    node: int
    # The nodes of the views that were taken since the last write, by their geometry.
    views: dict[object, int] = field(default_factory=dict)
    # The node is an input, so there is no earlier shadow to lose.
    is_input: bool = False
    # `flat` as an array, once a view has needed it.
    host: Array | None = None


@dataclass(slots=True)
class _Shadows:
    """Kept as an attribute of a storage, and so freed with it."""

    # By dtype, since memory can be read as several.
    blocks: dict[Any, Block] = field(default_factory=dict)
    # Shows a write that torch's dispatcher never saw.
    signature: object = None
    # NumPy or a native kernel may write anywhere in it, so this many more reads check the whole of it.
    whole_checks: float = 0
    # A native kernel has its address, so what turns up in it was computed, and is no input.
    lent: bool = False
    # It was allocated, and nothing has written it.
    blank: bool = False
    # For a kernel's scratch space: what the shadow's kernel made in its place.
    stand_in: Any = None

    @property
    def exposed(self) -> bool:
        return self.whole_checks > 0


class Memory:
    def __init__(self, recorder: ShadowRecorder, here: Callable[[], Place]) -> None:
        self._recorder = recorder
        self._here = here
        # Nested, sparse and oneDNN tensors have no plain memory, so each has a whole tensor as its shadow.
        self.exotic = WeakIdKeyDictionary()
        # The name of the native kernel that is running. It may write to any tensor that is made meanwhile.
        self.native_kernel = ""
        self._lent_nodes: deque[int] = deque(maxlen=_LENT_OPERANDS)

    def read(self, tensor: Any) -> tuple[Any, int]:
        """The shadow, which shares memory as the tensor does, and its node."""
        if (stand_in := _shadows_of(tensor.untyped_storage()).stand_in) is not None:
            return (tensor if stand_in is True else stand_in), UNRECORDED
        block = self._block(tensor)
        geometry = _geometry(tensor)
        return _view(block, tensor, geometry), block.views.get(geometry, block.node)

    def node_of(self, tensor: Any) -> int:
        if _shadows_of(tensor.untyped_storage()).stand_in is not None:
            return UNRECORDED
        block = self._block(tensor)
        return block.views.get(_geometry(tensor), block.node)

    def tracked(self, tensor: Any) -> Tracked:
        shadow, node = self.read(tensor)
        return Tracked(value_of(tensor, shadow), node)

    def target(self, tensor: Any) -> Any:
        """The shadow of a tensor that is about to be overwritten."""
        if not covers_storage(tensor):
            return self.read(tensor)[0]
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=WIDE[tensor.dtype], device=tensor.device)

    def write(self, tensor: Any, shadow: Any, node: int) -> None:
        """`tensor` has new values. The memory of `shadow` is kept if it fits, so nothing else may be using it."""
        storage, dtype = tensor.untyped_storage(), _PARTS.get(tensor.dtype, tensor.dtype)
        shadows = _shadows_of(storage)
        block = shadows.blocks.get(dtype)
        if block is not None:
            self._recorder.aliases.overwritten(block.node, node)
        whole = covers_storage(tensor)
        if whole and covers_storage(shadow) and shadow.stride() == tensor.stride() and not shadow.is_conj():
            flat = shadow.as_strided((shadow.numel(),), (1,))
            block = Block(torch.view_as_real(flat).view(-1) if flat.is_complex() else flat, node)
        else:
            if block is None or block.flat.numel() != storage.nbytes() // dtype.itemsize:
                block = Block(_flat(tensor).to(WIDE[dtype], copy=True), UNRECORDED)
            if address_of(target := _view(block, tensor, _geometry(tensor))) != address_of(shadow):
                target.copy_(shadow)
            joined = node if whole else self._recorder.add(Call("write", Kind.JOIN), None, (node, block.node))
            block = Block(block.flat, joined, {_geometry(tensor): node})
        shadows.blocks, shadows.blank = {dtype: block}, False
        shadows.signature = _signature(storage, shadows.exposed)
        if self.native_kernel:
            self.lend(tensor, 1)

    def viewed(self, view: Any, record: Callable[[Array | None], int]) -> None:
        block = self._block(view)
        if len(block.views) >= _REMEMBERED_VIEWS:
            del block.views[next(iter(block.views))]
        geometry = _geometry(view)
        block.views[geometry] = record(_host_view(block, view, geometry) if view.is_cpu else None)

    def allocated(self, tensor: Any) -> None:
        shadows = _shadows_of(storage := tensor.untyped_storage())
        shadows.blank, shadows.signature = True, _signature(storage, False)
        if self.native_kernel:
            self.lend(tensor, 1)

    def copy_storage(self, target: Any, source: Any, copy: Callable[[], Any], unhooked: Callable[[], Any]) -> Any:
        """Run `copy`, which puts the bytes of the source's storage at the start of the target's, and follow it."""
        old = _shadows_of(source.untyped_storage())
        blocks = old.blocks if old.signature == _signature(source.untyped_storage(), old.exposed) else {}
        blank = old.blank and not blocks and target is source
        returned = copy()
        new = _shadows_of(storage := target.untyped_storage())
        with unhooked():
            copies = {}
            for dtype, block in blocks.items():
                flat, length = block.flat, storage.nbytes() // dtype.itemsize
                if target is not source or length != len(flat):
                    flat = torch.cat([flat[:length], flat.new_zeros(max(length - len(flat), 0))]).to(target.device)
                copies[dtype] = Block(flat, block.node, is_input=block.is_input)
        new.blocks, new.blank, new.signature = copies, blank, _signature(storage, new.exposed)
        return returned

    def stand_in(self, scratch: Any, wide_scratch: Any) -> None:
        if has_memory(scratch):
            # A storage that held its own tensor would never be freed.
            _shadows_of(scratch.untyped_storage()).stand_in = wide_scratch is scratch or wide_scratch

    def last_write(self, value: object) -> int | None:
        """The node of a tensor's memory, as far as it is known without reading it."""
        if not (isinstance(value, torch.Tensor) and has_memory(value)):
            return None
        return next((block.node for block in _shadows_of(value.untyped_storage()).blocks.values()), None)

    def has_shadow(self, tensor: Any) -> bool:
        """Whether an op has made or read it."""
        return _shadows_of(tensor.untyped_storage()).signature is not None

    def expose(self, tensor: Any, reads: float = math.inf) -> None:
        shadows = _shadows_of(storage := tensor.untyped_storage())
        if not shadows.exposed:
            stale = shadows.signature != _signature(storage, False)
            shadows.signature = None if stale else _signature(storage, True)
        shadows.whole_checks = max(shadows.whole_checks, reads)

    def lend(self, tensor: Any, reads: float) -> None:
        """Native code is about to get the tensor, and may write to it before any of its next `reads`."""
        shadows = _shadows_of(tensor.untyped_storage())
        if not shadows.blank and (node := self.node_of(tensor)) not in self._lent_nodes:
            self._lent_nodes.append(node)
        self.expose(tensor, reads)
        # New memory may hold the kernel's result already, from an earlier call, so a write would not change it.
        shadows.lent, shadows.blank = True, False

    def _block(self, tensor: Any) -> Block:
        shadows = _shadows_of(storage := tensor.untyped_storage())
        block = self._checked_block(tensor, storage, shadows)
        if shadows.whole_checks and not self.native_kernel:
            shadows.whole_checks -= 1
            if not shadows.exposed:
                shadows.signature, shadows.lent = _signature(storage, False), False
        return block

    def _checked_block(self, tensor: Any, storage: Any, shadows: _Shadows) -> Block:
        dtype, signature = _PARTS.get(tensor.dtype, tensor.dtype), _signature(storage, shadows.exposed)
        block = shadows.blocks.get(dtype)
        if block is not None and signature == shadows.signature:
            return block
        earlier = [block.node for block in shadows.blocks.values() if shadows.lent or not block.is_input]
        if shadows.lent:
            earlier = [*dict.fromkeys([*earlier, *self._lent_nodes])] or [UNRECORDED]
        if signature != shadows.signature:
            shadows.blocks, shadows.blank, shadows.signature = {}, False, signature
        if shadows.blank:
            block = Block(torch.zeros_like(_flat(tensor), dtype=WIDE[dtype]), UNRECORDED)
        else:
            block = self._adopt(tensor, earlier)
        shadows.blocks[dtype] = block
        return block

    def _adopt(self, tensor: Any, earlier: list[int]) -> Block:
        """Start a shadow from the memory as it is. `earlier` are nodes whose shadow that loses."""
        whole = tensor if covers_storage(tensor) and tensor.is_contiguous() else _flat(tensor)
        actual, dtype = array_of(whole), FORMATS[whole.dtype]
        if earlier:
            value = Value(actual, dtype, widened(actual, dtype))
            op = self.native_kernel or "memory access outside torch"
            node = self._recorder.add(Call(op, Kind.LOST, self._here()), value, earlier)
        else:
            value, node = self._recorder.enter(actual, dtype, self._here())
        flat = value.shadow.reshape(-1)
        flat = flat.view(np.float64) if flat.dtype.kind == "c" else flat
        return Block(torch.from_numpy(flat).to(tensor.device), node, is_input=not earlier)


def has_memory(tensor: Any) -> bool:
    """An ordinary dense tensor, whose shadow is kept beside its storage."""
    return is_readable(tensor) and not tensor._is_zerotensor()


def value_of(tensor: Any, shadow: Any) -> Value:
    return Value(array_of(tensor), FORMATS[tensor.dtype], host_array(shadow))


def array_of(tensor: Any) -> Array:
    """The tensor's own memory, if it is on the CPU. `Tensor.numpy` would stop it from being resized."""
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
    storage, dtype = tensor.untyped_storage(), FORMATS[tensor.dtype]
    if not tensor.numel():
        return np.empty(tensor.shape, dtype.storage)
    memory = _AnyBytes.from_address(storage.data_ptr())
    memory.owner = storage
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype.storage, memory, tensor.storage_offset() * dtype.itemsize, strides)


def covers_storage(tensor: Any) -> bool:
    if tensor.nbytes != tensor.untyped_storage().nbytes() or tensor.storage_offset():
        return False
    return bool(tensor.is_contiguous() or 0 not in tensor.stride())


def host_array(shadow: Any) -> Array:
    """Not through `Tensor.numpy`, which is watched."""
    array: Array = torch._C.TensorBase.numpy(shadow, force=True)
    return array


def _shadows_of(storage: Any) -> _Shadows:
    shadows: _Shadows | None = getattr(storage, "_repro_audit_shadows", None)
    if shadows is None:
        shadows = storage._repro_audit_shadows = _Shadows()
    return shadows


def _signature(storage: Any, whole: bool) -> object:
    size = storage.nbytes()
    if not size:
        return size
    if storage.device.type != "cpu":
        return size, ends_of(storage), checksum_of(storage) if whole else None
    start = storage.data_ptr() - 1
    memory = _MEMORY[start : start + size]
    if size <= 2 * _CHECKED_BYTES:
        return memory.tobytes()
    if whole or size <= _SMALL_BYTES:
        return size, xxh64(memory)
    return size, memory[:_CHECKED_BYTES].tobytes(), memory[-_CHECKED_BYTES:].tobytes()


def ends_of(storage: Any) -> bytes:
    """The first and last bytes on any device. They show a write by a kernel that is no op, such as Triton's."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        return host_array(torch.cat([whole[:_CHECKED_BYTES], whole[-_CHECKED_BYTES:]])).tobytes()


def checksum_of(storage: Any) -> int:
    """The sum of its words, on any device."""
    dtype = torch.uint8 if storage.nbytes() % 4 else torch.int32
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return int(torch.empty(0, dtype=dtype, device=storage.device).set_(storage).sum())


def _flat(tensor: Any) -> Any:
    dtype = _PARTS.get(tensor.dtype, tensor.dtype)
    storage = tensor.untyped_storage()
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(storage, 0, (storage.nbytes() // dtype.itemsize,))


def _geometry(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _host_view(block: Block, tensor: Any, geometry: tuple[Any, ...]) -> Array:
    """NumPy makes a view in a fraction of the time that torch takes."""
    if tensor.is_complex() or tensor.is_neg() or not tensor.numel():
        return host_array(_view(block, tensor, geometry))
    if (host := block.host) is None:
        host = block.host = host_array(block.flat)
    (shape, strides, offset), size = geometry, host.itemsize
    return np.ndarray(shape, host.dtype, host, offset * size, [stride * size for stride in strides])


def _view(block: Block, tensor: Any, geometry: tuple[Any, ...]) -> Any:
    if not tensor.is_complex():
        view = block.flat.as_strided(*geometry)
        return torch._neg_view(view) if tensor.is_neg() else view
    view = torch.view_as_complex(block.flat.view(-1, 2)).as_strided(*geometry)
    return view.conj() if tensor.is_conj() else view
