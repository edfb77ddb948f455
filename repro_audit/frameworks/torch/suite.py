"""How torch runs the op suite, and its probes for a numerical class."""

from typing import Any

import torch

from repro_audit.storage.tensor import Array, Tensor
from repro_audit.suite.backend import Backend


class TorchBackend(Backend):
    module = torch

    def open(self) -> None:
        if self.gpu is not None and self.gpu >= torch.cuda.device_count():
            raise self.no_device()

    def tensor(self, source: Tensor) -> Any:
        values = torch.from_numpy(source.load().copy())
        if not source.dtype.native:
            values = values.view(getattr(torch, source.dtype.name))
        return values.to(self.device)

    def fetch(self, value: Any) -> Any:
        return value.cpu() if torch.is_tensor(value) else value


def probes(inputs: dict[str, Array], gpu: bool) -> dict[str, Any]:
    """Changing these renames stored numerical classes. See `worker/probes.py`."""
    if gpu and not torch.cuda.is_available():
        return {}
    # Copied, because MKL's path depends on alignment, and torch's allocator always gives the same.
    x, p, a, b, image, kernel, series = (torch.tensor(v, device="cuda" if gpu else "cpu") for v in inputs.values())
    return {
        **{name: getattr(torch, name)(x) for name in ("exp", "sin", "tanh", "erf", "sigmoid")},
        **{name: getattr(torch, name)(p) for name in ("log", "sqrt", "rsqrt")},
        "sqrt64": p.double().sqrt(),
        "gelu": torch.nn.functional.gelu(x),
        "softmax": a.softmax(1),
        "layer_norm": torch.nn.functional.layer_norm(a, a.shape[1:]),
        "matmul": a @ b,
        "matmul_bfloat16": a.bfloat16() @ b.bfloat16(),
        "conv": torch.nn.functional.conv2d(torch.cat([image, -image]), kernel),
        "sum": torch.stack([series[shift:].sum() for shift in range(4)]),
        "randn": torch.randn(4099, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu"),
    }


BACKEND = TorchBackend
