"""What the trace knows about each block of torch's memory: who wrote it last, and its digests since then."""

import ctypes
from dataclasses import dataclass
from typing import Any

from repro_audit.frameworks.torch.dispatch import Values, unhooked
from repro_audit.protocol.digests import short_hex
from repro_audit.worker.trace.step_facts import Seen, short_digest

# Below this, hashing again costs less than remembering.
LARGE_BYTES = 1 << 16
UNWRITTEN = "unwritten"


@dataclass(slots=True)
class _Block:
    writer: int | None = None
    # Something that the trace cannot see may write it at any time.
    volatile: bool = False
    # While nothing has written it: the op and the line that allocated it, and a digest of what it held.
    allocation: tuple[str, str, str] | None = None
    # The digests of its large views, which hold until `Memory.forget_digests` starts another epoch.
    digests: dict[object, str] | None = None
    epoch: int = 0


_NEVER_WRITTEN = _Block()


class Memory:
    """Each block is an attribute of torch's storage object, which lives as long as the memory does."""

    def __init__(self) -> None:
        self._epoch = 0

    def block_of(self, tensor: Any) -> _Block:
        return getattr(tensor.untyped_storage(), "_repro_audit_block", _NEVER_WRITTEN)

    def see(self, tensor: Any) -> Seen:
        storage, block = tensor.untyped_storage(), self.block_of(tensor)
        if block.allocation:
            if _sample(storage) == block.allocation[2]:
                return Seen(UNWRITTEN, block.writer)
            block.allocation = block.writer = None
        # Memory that NumPy can reach, and so can change behind our back, is never resizable.
        if tensor.nbytes < LARGE_BYTES or block.volatile or not storage.resizable():
            return Seen(_digest(tensor), block.writer)
        if block.digests is None or block.epoch != self._epoch or len(block.digests) > 64:
            block = storage._repro_audit_block = _Block(block.writer, digests={}, epoch=self._epoch)
        assert block.digests is not None
        if (key := _view_key(tensor)) not in block.digests:
            block.digests[key] = _digest(tensor)
        return Seen(block.digests[key], block.writer)

    def written(self, tensor: Any, step: int, digest: str | None) -> None:
        block = tensor.untyped_storage()._repro_audit_block = _Block(step, digest is None)
        if digest and tensor.nbytes >= LARGE_BYTES:
            block.digests, block.epoch = {_view_key(tensor): digest}, self._epoch

    def allocated(self, tensor: Any, step: int, op: str, source: str) -> None:
        if tensor.numel() and tensor.is_cpu:
            storage = tensor.untyped_storage()
            storage._repro_audit_block = _Block(step, allocation=(op, source, _sample(storage)))

    def allocation_of(self, tensor: Any) -> tuple[str, str] | None:
        allocation = self.block_of(tensor).allocation
        return allocation and allocation[:2]

    def forget_digests(self) -> None:
        self._epoch += 1


def _view_key(tensor: Any) -> object:
    if tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        # A digest is of the bytes alone, so a reshaped view has the same one.
        return tensor.data_ptr(), tensor.nbytes
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _digest(tensor: Any) -> str:
    # A linear layer passes its weight transposed, and copying that into C order would cost more than the layer.
    if tensor.nbytes >= LARGE_BYTES and tensor.ndim == 2 and tensor.stride() == (1, tensor.shape[0]) != (1, 1):
        with unhooked():
            return "T" + _digest(tensor.detach().t())
    return short_digest(Values(tensor))


def _sample(storage: Any) -> str:
    return short_hex((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))
