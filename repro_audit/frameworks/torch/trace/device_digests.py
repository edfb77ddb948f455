"""Digests tensors on the GPU that holds them, and fetches the results in batches, so that no op waits for the GPU.

A kernel on the op's own stream writes each tensor's summary into a buffer on the device. Now and then the buffer is
copied to the host, behind an event. Once that event has passed, the digests are finished and their steps are written.
"""

import functools
import operator
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from repro_audit.floats.formats import DTYPES, DType
from repro_audit.frameworks.torch.dispatch import address_of
from repro_audit.protocol.chunked_digest import CHUNK_BYTES, chunked_digest, digest_of_summary
from repro_audit.protocol.digests import short_hex
from repro_audit.storage.tensor import ArrayTensor
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.step_facts import NO_SPECIALS, DigestKind, Specials, specials

BUFFER_BYTES = 8 << 20
# With more batches than this on their way, the host waits for the oldest.
BATCHES_IN_FLIGHT = 16
# Whether a tensor is on a device that has the kernel. Under Triton's interpreter the CPU can stand in for one.
is_on_device = operator.attrgetter("is_cuda")


class Pending:
    """A digest that a device is computing, with whether the tensor holds a NaN and an Inf."""

    __slots__ = ("digest", "specials")
    digest: str
    specials: Specials


class _Slot(NamedTuple):
    """Where a tensor's summary is in a buffer."""

    pending: Pending
    start: int
    tensor_bytes: int
    dtype: DType


class _Sent(NamedTuple):
    event: Any
    summaries: Any
    slots: list[_Slot]


class _Kernel:
    """The digest kernel, made ready for one device."""

    def __init__(self, device: Any) -> None:
        from repro_audit.frameworks.torch.trace import digest_kernel

        if digest_kernel.is_interpreted() and device.type == "cuda":
            raise RuntimeError("TRITON_INTERPRET is set")
        self.launcher: Any = digest_kernel.summarise if digest_kernel.is_interpreted() else digest_kernel.compiled()
        self.constants = torch.from_numpy(digest_kernel.constants().view(np.int64)).to(device)
        self.piece_bytes, self.nan, self.inf = digest_kernel.PIECE_BYTES, digest_kernel.NAN, digest_kernel.INF
        # For each dtype that it can check for Inf and NaN: the format, and where its limits are among the constants.
        self.dtypes = {
            getattr(torch, name): (dtype, digest_kernel.LIMITS.get(dtype.component.name, digest_kernel.INTEGER_LIMITS))
            for name, dtype in DTYPES.items()
            if hasattr(torch, name) and (dtype.component.name in digest_kernel.LIMITS or not dtype.inexact)
        }


class _Stream:
    """The buffer of one stream. All that touches it runs on that stream, so it can be reused as soon as it is sent."""

    def __init__(self, device: Any, handle: int, kernel: _Kernel) -> None:
        self.kernel = kernel
        self.room = BUFFER_BYTES
        self.slots: list[_Slot] = []
        self._handle = handle
        self._is_cuda = device.type == "cuda"
        self._module = torch.get_device_module(device)
        self._stream = self._module.current_stream(device)
        self._buffer = torch.empty(BUFFER_BYTES, dtype=torch.uint8, device=device)
        self._addresses = self._buffer.data_ptr(), kernel.constants.data_ptr()

    def start(self, tensor: Any) -> Pending:
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg() or _is_misaligned(tensor):
            with torch._C._DisableTorchDispatch():
                tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
        size, start, (buffer, constants) = tensor.nbytes, BUFFER_BYTES - self.room, self._addresses
        dtype, limits = self.kernel.dtypes[tensor.dtype]
        programs = size // CHUNK_BYTES - (size % CHUNK_BYTES // -self.kernel.piece_bytes)
        launch = self.kernel.launcher[programs, 1, 1]
        launch(address_of(tensor), size, buffer + start, constants, limits, stream=self._handle)
        self.room -= _room_for(size)
        self.slots.append(_Slot(pending := Pending(), start, size, dtype))
        return pending

    def send(self) -> _Sent:
        used = BUFFER_BYTES - self.room
        with torch._C._DisableTorchDispatch(), self._module.stream(self._stream):
            summaries = torch.empty(used, dtype=torch.uint8, device="cpu", pin_memory=self._is_cuda)
            summaries.copy_(self._buffer[:used], non_blocking=True)
            (event := self._module.Event()).record(self._stream)
        slots, self.slots, self.room = self.slots, [], BUFFER_BYTES
        return _Sent(event, summaries, slots)

    def receive(self, sent: _Sent) -> None:
        sent.event.synchronize()
        with torch._C._DisableTorchDispatch():
            summaries = sent.summaries.numpy()
        for pending, start, size, dtype in sent.slots:
            chunks, rest = divmod(size, CHUNK_BYTES)
            end = start + 8 * chunks + rest
            summary = summaries[start:end].data
            pending.digest = digest_of_summary(summary) if chunks else short_hex(summary)
            flags = int(np.bitwise_or.reduce(summaries[end : end + chunks])) if chunks else 0
            nan, inf = NO_SPECIALS
            if rest and dtype.inexact:
                nan, inf = specials([ArrayTensor(summaries[end - rest : end].view(dtype.storage), dtype)])
            pending.specials = nan or bool(flags & self.kernel.nan), inf or bool(flags & self.kernel.inf)


class DeviceDigests:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._kernel_for = functools.cache(self._checked_kernel)
        self._streams: dict[tuple[int, int], _Stream | None] = {}
        # What each stream sent, and how many steps there were by then.
        self._in_flight: deque[tuple[list[tuple[_Stream, _Sent]], int]] = deque()
        recorder.fetch = self.fetch

    def start(self, tensor: Any) -> Pending | None:
        """None if the tensor has to be copied to the host and digested there, which gives the same digest."""
        size, index = tensor.nbytes, tensor.get_device()
        if not (size and address_of(tensor)) or (size >= CHUNK_BYTES and not DigestKind.is_chunked()):
            return None
        with self._recorder.lock, _current(index):
            key = index, _stream_handle(index)
            if key not in self._streams:
                with self._recorder.session.suspend_hooks():
                    kernel = self._kernel_for(tensor.device)
                    self._streams[key] = _Stream(tensor.device, key[1], kernel) if kernel else None
            stream, room = self._streams[key], _room_for(size)
            if stream is None or tensor.dtype not in stream.kernel.dtypes or room > BUFFER_BYTES:
                return None
            if room > stream.room:
                self.fetch(False)
            return stream.start(tensor)

    def fetch(self, wait: bool) -> None:
        """With the lock held, send what the buffers hold, and write the steps of the batches that have arrived."""
        sending = [(stream, stream.send()) for stream in self._streams.values() if stream and stream.slots]
        self._in_flight.append((sending, self._recorder.count))
        while self._in_flight:
            batch, steps = self._in_flight[0]
            if not (wait or len(self._in_flight) > BATCHES_IN_FLIGHT or all(sent.event.query() for _, sent in batch)):
                break
            self._in_flight.popleft()
            for stream, sent in batch:
                stream.receive(sent)
            self._recorder.release(steps)

    def _checked_kernel(self, device: Any) -> _Kernel | None:
        """Triton may be absent, or lack the C compiler that it needs. A wrong digest would be a wrong origin."""
        values = np.linspace(-1, 1, CHUNK_BYTES // 2 + 5, dtype=np.float32)
        values[7] = np.inf
        try:
            stream = _Stream(device, _stream_handle(-1 if device.index is None else device.index), _Kernel(device))
            pending = stream.start(torch.from_numpy(values).to(device))
            stream.receive(stream.send())
            if (pending.digest, pending.specials) != (chunked_digest(values.data), (False, True)):
                raise RuntimeError("it gave a wrong digest")
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            self._recorder.session.notes.append(
                f"The trace copied each tensor from {device} to the host, which is slow. "
                f"Its Triton kernel could not run there: {reason}"
            )
            return None
        return stream.kernel


def _is_misaligned(tensor: Any) -> bool:
    """The kernel reads whole chunks 16 bytes at a time."""
    return bool(tensor.nbytes >= CHUNK_BYTES and address_of(tensor) % 16)


def _room_for(tensor_bytes: int) -> int:
    chunks, rest = divmod(tensor_bytes, CHUNK_BYTES)
    return (9 * chunks + rest + 15) & -16


def _stream_handle(index: int) -> int:
    return torch._C._cuda_getCurrentRawStream(index) if index >= 0 else 0


def _current(index: int) -> AbstractContextManager[object]:
    """A kernel is loaded on the current device, and launched there. The CPU has the index -1."""
    block: AbstractContextManager[object] = torch.cuda.device(index) if index >= 0 else nullcontext()
    return block
