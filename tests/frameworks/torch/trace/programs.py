"""Workloads for the tests of digests on a device. With STAND_IN set, the tracer takes the CPU for one."""

import ctypes
import os

import numpy as np
import torch
import triton
import triton.language as tl

if os.environ.get("STAND_IN"):
    from repro_audit.frameworks.torch.trace import device_digests
    from repro_audit.worker.trace import recorder

    device_digests.is_on_device = lambda tensor: True
    # Small enough that buffers fill up, and batches are fetched, many times.
    device_digests.BUFFER_BYTES, recorder.BATCH_STEPS = 1 << 17, 16

NUDGE = int(os.environ.get("NUDGE", 0))


def exact_ops(device="cpu"):
    """Every op here is exactly rounded, so it has the same bits on every device."""
    numbers = np.arange(1, 40_001, dtype=np.float32)
    x = torch.from_numpy(numbers).to(device).reshape(200, 200) * 3
    halved = numbers[:4] / 2
    layouts = x.t() * 2, x[1:, 1:] + 1, x.view(-1)[1:] - 1, x[:0] + 1, x[0, :3].expand(5, 3) * 2, x[0, 0] + 1
    dtypes = [x.to(dtype) for dtype in (torch.bfloat16, torch.float64, torch.int64, torch.bool)]
    conjugate = torch.complex(x[:50], x[50:100]).conj().clone()
    one_chunk = x.view(-1)[:16384] + 1
    overflow = x.half()
    undefined = (overflow - overflow).isnan()
    late = x.clone()
    late[-1, -1] = 3e38
    late.mul_(2)
    small = torch.stack([x[0, :5] * step for step in range(20)]).max(0)
    return layouts, dtypes, conjugate, one_chunk, undefined, late.isinf(), small.values, small.indices, halved


@triton.jit
def scale_and_add(x, scaled, total, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets, offsets < size) * FACTOR
    tl.store(scaled + offsets, values, offsets < size)
    tl.store(total + offsets, tl.load(total + offsets, offsets < size) + values, offsets < size)


FACTOR = tl.constexpr(2 + NUDGE)


def kernel(device="cpu"):
    x = torch.arange(20_000.0, device=device) + 1
    scaled, total = torch.empty_like(x), x * 5
    scale_and_add[(5,)](x, scaled, total, 20_000, BLOCK=4096)
    return scaled + 1, total + 1, x + 1


def native():
    x = torch.arange(20_000.0) + 1
    before = x * 2
    ctypes.memset(x.data_ptr(), NUDGE + 1, 2)
    return before, x * 2


def extension():
    import clearing

    x = torch.arange(20_000.0) + 7
    clearing.clear_first(x)
    return x + 1


class Graph:
    """Stands in for `torch.cuda.CUDAGraph`. Its work is done behind the tracer's back, as a replay's is."""

    def capture_begin(self):
        pass

    def capture_end(self):
        pass

    def replay(self):
        with torch._C._DisableTorchDispatch():
            torch.mul(self.given + 1, 3 + NUDGE, out=self.result)


def graph():
    from repro_audit.frameworks.torch.trace.cuda_graphs import watch_cuda_graphs

    tracer = torch.utils._python_dispatch._get_current_dispatch_mode().handle.__self__
    watch_cuda_graphs(tracer.steps, tracer.kernels.may_record, Graph)
    captured = Graph()
    captured.given = torch.arange(20_000.0) + 11
    captured.capture_begin()
    captured.result = (captured.given + 1) * 3
    captured.capture_end()
    results = []
    for _ in range(2):
        captured.given.add_(1)
        captured.replay()
        results.append(captured.result - 1)
    return results


def everything():
    return native(), exact_ops(), kernel(), extension(), graph()
