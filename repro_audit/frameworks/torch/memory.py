"""What the trace knows about each block of torch's memory: who wrote it last, and its digests since then."""

import ctypes
import weakref
from dataclasses import dataclass, field
from typing import Any

from repro_audit.frameworks.torch.dispatch import peek, unhooked
from repro_audit.protocol.digests import short_hex
from repro_audit.storage.tensor import Tensor
from repro_audit.worker.trace.recorder import Seen, short_digest

# Below this, hashing again costs less than remembering.
LARGE_BYTES = 1 << 16
UNWRITTEN = "unwritten"


@dataclass
class _Block:
    writer: int | None = None
    digests: dict[object, str] = field(default_factory=dict)
    # Something that the trace cannot see may write it at any time.
    volatile: bool = False
    # While nothing has written it: the op and the line that allocated it, and a digest of what it held.
    allocation: tuple[str, str, str] | None = None


class Memory:
    def __init__(self) -> None:
        self._blocks: weakref.WeakKeyDictionary[Any, _Block] = weakref.WeakKeyDictionary()

    def see(self, tensor: Any) -> Seen:
        storage = tensor.untyped_storage()
        block = self._blocks.get(storage)
        if block is None:
            block = self._blocks[storage] = _Block()
        if block.allocation:
            if _sample(storage) == block.allocation[2]:
                return Seen(UNWRITTEN, block.writer)
            block.allocation = block.writer = None
        # Memory that NumPy can reach, and so can change behind our back, is never resizable.
        if tensor.nbytes < LARGE_BYTES or block.volatile or not storage.resizable():
            return Seen(_digest(tensor), block.writer)
        key = _view_key(tensor)
        if key not in block.digests:
            if len(block.digests) > 64:
                block.digests.clear()
            block.digests[key] = _digest(tensor)
        return Seen(block.digests[key], block.writer)

    def written(self, tensor: Any, step: int, digest: str | None) -> None:
        storage = tensor.untyped_storage()
        block = self._blocks[storage] = _Block(step, volatile=digest is None)
        if digest and tensor.nbytes >= LARGE_BYTES:
            block.digests[_view_key(tensor)] = digest

    def allocated(self, tensor: Any, step: int, op: str, source: str) -> None:
        if tensor.numel() and tensor.is_cpu:
            storage = tensor.untyped_storage()
            self._blocks[storage] = _Block(step, allocation=(op, source, _sample(storage)))

    def allocation_of(self, tensor: Any) -> tuple[str, str] | None:
        allocation = self._blocks[tensor.untyped_storage()].allocation
        return allocation and allocation[:2]

    def forget_digests(self) -> None:
        for block in self._blocks.values():
            block.digests.clear()


def _view_key(tensor: Any) -> object:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _digest(tensor: Any) -> str:
    # A linear layer passes its weight transposed, and copying that into C order would cost more than the layer.
    if tensor.ndim == 2 and tensor.nbytes >= LARGE_BYTES and tensor.stride() == (1, tensor.shape[0]) != (1, 1):
        with unhooked():
            return "T" + _digest(tensor.detach().t())
    values: Tensor | None = peek(tensor)
    return short_digest(values) if values else "unreadable"


def _sample(storage: Any) -> str:
    return short_hex((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))
