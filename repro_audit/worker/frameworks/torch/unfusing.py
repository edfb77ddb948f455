"""Has attention and recurrent layers multiply through ordinary ops, whose operands can be rounded."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_ATEN = torch.ops.aten
# Each of these chooses between a fused kernel and a sequence of ops.
FUSING = frozenset(
    [_ATEN.scaled_dot_product_attention.default]
    + [form for op in (_ATEN.lstm, _ATEN.gru, _ATEN.rnn_tanh, _ATEN.rnn_relu) for form in (op.input, op.data)]
)
# Its kernels stay registered for as long as it lives.
_LIBRARY = torch.library.Library("aten", "IMPL")


def install(wanted: Callable[[Any], bool]) -> None:
    """The choice is made in the dispatcher, so it holds in TorchScript, in exported programs and when compiling."""
    torch.backends.mha.set_fastpath_enabled(False)
    for op in FUSING:
        for key in ("AutogradCPU", "AutogradCUDA"):
            _LIBRARY.impl(op, functools.partial(_choose, wanted, op), key)


def install_for_autocast(dtype: str) -> None:
    """Autocast gives oneDNN's LSTM a narrow type without asking whether this CPU has it, and the layer then fails."""
    if not torch.backends.mkldnn.is_available():
        return
    if not getattr(torch.ops.mkldnn, f"_is_mkldnn_{'bf16' if dtype == 'bfloat16' else 'fp16'}_supported")():
        _LIBRARY.impl(_ATEN.lstm.input, functools.partial(_choose, lambda x: True, _ATEN.lstm.input), "AutocastCPU")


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


def _choose(wanted: Callable[[Any], bool], op: Any, *args: Any, **kwargs: Any) -> Any:
    with unfused() if wanted(args[0]) else nullcontext():
        return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
