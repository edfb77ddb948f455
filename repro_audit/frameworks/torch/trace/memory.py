"""What the trace knows about each block of torch's memory: who wrote it last, and its digests since then."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import torch

from repro_audit.frameworks.torch.dispatch import Values, address_of
from repro_audit.frameworks.torch.trace import device_digests
from repro_audit.frameworks.torch.trace.device_digests import DeviceDigests, Pending
from repro_audit.frameworks.torch.trace.mapped_files import MappedFiles
from repro_audit.protocol.digests import short_hex
from repro_audit.worker.trace.step_facts import Specials, short_digest

# Below this, hashing again on the host costs less than remembering.
LARGE_BYTES = 1 << 16
UNWRITTEN = "unwritten"


@dataclass(slots=True)
class _Transposed:
    """The pending digest of a matrix that lies in memory as its transpose."""

    base: Pending

    @property
    def digest(self) -> str:
        return "T" + self.base.digest

    @property
    def specials(self) -> Specials:
        return self.base.specials


@dataclass(slots=True)
class LateWriter:
    """A kernel that may have written a block. By the time that its step is written, `step` is the real writer."""

    step: int | None = None


Digest = str | Pending | _Transposed
Writer = int | LateWriter | None
Input = tuple[Digest, Writer]


def text_of(digest: Digest) -> str:
    return digest if isinstance(digest, str) else digest.digest


def step_of(writer: Writer) -> int | None:
    return writer.step if isinstance(writer, LateWriter) else writer


@dataclass(slots=True)
class Block:
    writer: Writer = None
    # Something that the trace cannot see may write it at any time.
    volatile: bool = False
    # While nothing has written it: the op and the line that allocated it, and on the host a digest of what it held.
    allocation: tuple[str, str, str] | None = None
    # The digests of its views, which hold until `Memory.forget_digests` starts another epoch.
    digests: dict[object, Digest] | None = None
    epoch: int = 0


NEVER_WRITTEN = Block()


class Memory:
    """Each block is an attribute of torch's storage object, which lives as long as the memory does."""

    def __init__(self, devices: DeviceDigests | None) -> None:
        """Without `devices`, every tensor is digested on the host, and no digest is pending."""
        self._devices = devices
        self._epoch = 0
        self.mapped_files = MappedFiles()

    def block_of(self, tensor: Any) -> Block:
        return getattr(tensor.untyped_storage(), "_repro_audit_block", NEVER_WRITTEN)

    def is_unwritten(self, tensor: Any) -> bool:
        """On a device this is only likely, since a kernel that the trace cannot see may have written it."""
        allocation = self.block_of(tensor).allocation
        return allocation is not None and allocation[2] == _sample(tensor)

    def see(self, tensor: Any) -> Input:
        block = self.block_of(tensor)
        if block.allocation:
            if block.allocation[2] and self.is_unwritten(tensor):
                return UNWRITTEN, block.writer
            block.allocation = block.writer = None
        if not _is_transposed(tensor):
            return self._remembered(tensor, block), block.writer
        with torch._C._DisableTorchDispatch():
            base = self._remembered(tensor.detach().t(), block)
        assert not isinstance(base, _Transposed)
        return "T" + base if isinstance(base, str) else _Transposed(base), block.writer

    def digest(self, tensor: Any) -> Digest:
        """Of its present values, in C order."""
        if self._devices and device_digests.is_on_device(tensor) and (pending := self._devices.start(tensor)):
            return pending
        return short_digest(Values(tensor))

    def written(self, tensor: Any, writer: Writer, digest: Digest | None = None, volatile: bool = False) -> None:
        storage = tensor.untyped_storage()
        block = storage._repro_audit_block = Block(writer, volatile)
        if not storage.resizable():
            self.mapped_files.may_change(address_of(tensor))
        if digest and _is_worth_remembering(tensor):
            block.digests, block.epoch = {_view_key(tensor): digest}, self._epoch

    def allocated(self, tensor: Any, step: int, op: str, source: str) -> None:
        if tensor.numel():
            tensor.untyped_storage()._repro_audit_block = Block(step, allocation=(op, source, _sample(tensor)))

    def allocation_of(self, tensor: Any) -> tuple[str, str] | None:
        allocation = self.block_of(tensor).allocation
        return allocation and allocation[:2]

    def exposed(self, tensor: Any) -> None:
        """Other code has its address, and can write it at any time from now on."""
        tensor.untyped_storage()._repro_audit_exposed = True
        self.mapped_files.may_change(address_of(tensor))

    def forget_digests(self) -> None:
        self._epoch += 1

    def _remembered(self, tensor: Any, block: Block) -> Digest:
        storage = tensor.untyped_storage()
        if block.volatile or not _is_worth_remembering(tensor) or hasattr(storage, "_repro_audit_exposed"):
            return self.digest(tensor)
        # Memory that NumPy can reach, and so can change behind our back, is never resizable.
        if not (storage.resizable() or self.mapped_files.is_unchanged(address_of(tensor))):
            return self.digest(tensor)
        if block.digests is None or block.epoch != self._epoch or len(block.digests) > 64:
            block = storage._repro_audit_block = Block(block.writer, digests={}, epoch=self._epoch)
        assert block.digests is not None
        if (digest := block.digests.get(key := _view_key(tensor))) is None:
            digest = block.digests[key] = self.digest(tensor)
        return digest


def _is_worth_remembering(tensor: Any) -> bool:
    return bool(tensor.nbytes >= LARGE_BYTES or device_digests.is_on_device(tensor))


def _is_transposed(tensor: Any) -> bool:
    """A linear layer passes its weight transposed, and copying that into C order would cost more than the layer."""
    return bool(tensor.ndim == 2 and tensor.nbytes >= LARGE_BYTES and tensor.stride() == (1, tensor.shape[0]) != (1, 1))


def _view_key(tensor: Any) -> object:
    if tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        # A digest is of the bytes alone, so a reshaped view has the same one.
        return address_of(tensor), tensor.nbytes
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _sample(tensor: Any) -> str:
    """A digest of all the memory that the tensor is a view of, if that is on the host."""
    if not tensor.is_cpu or device_digests.is_on_device(tensor):
        return ""
    storage = tensor.untyped_storage()
    return short_hex((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))
