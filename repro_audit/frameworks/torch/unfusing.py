"""Has attention and recurrent layers multiply through ordinary ops, whose operands can be rounded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from repro_audit.frameworks.torch.dispatch import hide_from_dynamo

_ATEN = torch.ops.aten
# Each of these chooses between a fused kernel and a sequence of ops.
FUSING = frozenset(
    [_ATEN.scaled_dot_product_attention.default]
    + [form for op in (_ATEN.lstm, _ATEN.gru, _ATEN.rnn_tanh, _ATEN.rnn_relu) for form in (op.input, op.data)]
)
# Its kernels stay registered for as long as it lives.
_LIBRARY = torch.library.Library("aten", "IMPL")


def install(wanted: Callable[[Any], bool]) -> None:
    """The choice is made in the dispatcher, so it holds in exported programs and when compiling."""
    torch.backends.mha.set_fastpath_enabled(False)
    for op in FUSING:
        for key in ("AutogradCPU", "AutogradCUDA"):
            _register(op, key, wanted)


def install_for_autocast(dtype: str) -> None:
    """Autocast gives oneDNN's LSTM a narrow type without asking whether this CPU has it, and the layer then fails."""
    if not torch.backends.mkldnn.is_available():
        return
    if not getattr(torch.ops.mkldnn, f"_is_mkldnn_{'bf16' if dtype == 'bfloat16' else 'fp16'}_supported")():
        _register(_ATEN.lstm.input, "AutocastCPU", lambda x: True)


@contextmanager
def unfused() -> Iterator[None]:
    before = torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    torch._C._set_cudnn_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch._C._set_mkldnn_enabled(before[0])
        torch._C._set_cudnn_enabled(before[1])


def _register(op: Any, key: str, wanted: Callable[[Any], bool]) -> None:
    def choose(*args: Any, **kwargs: Any) -> Any:
        with unfused() if wanted(args[0]) else nullcontext():
            return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

    hide_from_dynamo(choose.__code__)
    _LIBRARY.impl(op, choose, key)
