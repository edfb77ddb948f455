"""What emulation and tracing share: a place below autograd where every ATen op passes."""

import ctypes
import functools
import types
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, is_traceable_wrapper_subclass_type

from repro_audit.floats.formats import DTYPES
from repro_audit.storage.tensor import SMALL_BYTES, Array, Tensor

_KEYS = torch._C.DispatchKey
_DTYPES = {getattr(torch, name): dtype for name, dtype in DTYPES.items() if hasattr(torch, name)}
# `Tensor.data_ptr`, without the hook that a trace puts on it.
address_of = torch._C.TensorBase.data_ptr
# These only copy, pick or cast their inputs' values.
MOVES = frozenset(
    """
    _to_copy clone copy cat stack index index_select gather embedding constant_pad_nd repeat flip roll relu clamp
    max_pool2d_with_indices to_mkldnn _to_dense lift_fresh_copy select_backward slice_backward masked_fill where
    """.split()  # noqa: SIM905
)


class OpFacts(NamedTuple):
    # Without the overload, as in `aten.mm`.
    name: str
    # Without the namespace, or the underscore of an in-place op.
    base: str
    # It is written in terms of other ops. Autograd normally takes it apart, but inference mode skips autograd.
    composite: bool
    view: bool
    # The positions and the names of the arguments that it writes.
    writes: frozenset[int | str]


@functools.cache
def facts_of(func: Any) -> OpFacts:
    schema = func._schema
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    known = torch._C._dispatch_has_kernel(func.name())
    own_kernel = known and any(map(has, (_KEYS.CPU, _KEYS.CUDA, _KEYS.CompositeExplicitAutograd)))
    written = [(i, arg.name) for i, arg in enumerate(schema.arguments) if arg.alias_info and arg.alias_info.is_write]
    name = schema.name.replace("::", ".")
    return OpFacts(
        name,
        name.partition(".")[2].removesuffix("_"),
        known and not own_kernel and has(_KEYS.CompositeImplicitAutograd),
        func.is_view or torch.Tag.inplace_view in func.tags or name == "aten._unsafe_view",
        frozenset(key for pair in written for key in pair),
    )


def draws(func: Any) -> bool:
    """Attention ops are tagged as random because they can apply dropout, but they seldom do."""
    return torch.Tag.nondeterministic_seeded in func.tags and "attention" not in facts_of(func).base


class Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would silently run eagerly."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The default imports all of Dynamo. `hide_from_dynamo` does the same job once something else has."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):
            return self.handle_higher_order(func, args, kwargs)
        if types and any(map(is_traceable_wrapper_subclass_type, types)):
            # A nested or a distributed tensor goes first, and its ops on plain tensors come back here.
            return NotImplemented
        facts = facts_of(func)
        if facts.composite:
            return self.take_apart(func, args, kwargs)
        return self.handle(func, facts, args, kwargs)

    def take_apart(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self:
            return func._op_dk(_KEYS.CompositeImplicitAutograd, *args, **kwargs)

    def handle_higher_order(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def handle(self, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def hide_from_dynamo(*codes: types.CodeType) -> None:
    """Dynamo would try to compile our hooks when they are called from a function that it compiles."""
    frames = torch._C._dynamo.eval_frame
    for code in (Mode.__torch_dispatch__.__code__, *codes):
        frames.set_code_exec_strategy(
            code, frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        )


def hide_functions_from_dynamo(*functions: Any) -> None:
    hide_from_dynamo(*(function.__code__ for function in functions))


def unhooked() -> AbstractContextManager[object]:
    block: AbstractContextManager[object] = _disable_current_modes()
    return block


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for member in value:
            yield from tensors_in(member)


def with_tensors(value: Any, supply: Iterator[Any]) -> Any:
    """`value` with each of its tensors replaced by the next from `supply`."""
    if isinstance(value, torch.Tensor):
        return next(supply)
    return type(value)(with_tensors(member, supply) for member in value) if type(value) in (list, tuple) else value


def is_plain(tensor: Any) -> bool:
    """An ordinary dense tensor with values."""
    wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout is torch.strided and not (wrapper or tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def is_readable(tensor: Any) -> bool:
    return tensor.dtype in _DTYPES and is_plain(tensor) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def peek(tensor: Any) -> Tensor | None:
    """A tensor's values, or None if it has none that can be read."""
    # While a CUDA graph is being captured, no kernel runs, and a copy to the host would end the capture.
    capturing = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    return Values(tensor) if is_readable(tensor) and not capturing else None


class Values(Tensor):
    """A readable tensor's values, in its own memory if possible. `Tensor.numpy` would stop it being resized."""

    def __init__(self, tensor: Any) -> None:
        if (
            not (tensor.is_cpu and tensor.is_contiguous())
            or tensor.is_conj()
            or tensor.is_neg()
            or tensor._is_zerotensor()
        ):
            with unhooked():
                tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
        super().__init__(_DTYPES[tensor.dtype], tuple(tensor.shape))
        self._tensor = tensor

    def raw(self) -> bytes | memoryview:
        return (
            ctypes.string_at(address_of(self._tensor), self.nbytes) if 0 < self.nbytes <= SMALL_BYTES else super().raw()
        )

    def read(self, start: int, stop: int) -> Array:
        if not self.size:
            return np.empty(0, self.dtype.storage)
        memory: Any = (ctypes.c_char * self.nbytes).from_address(address_of(self._tensor))
        memory.owner = self._tensor
        return np.frombuffer(memory, self.dtype.storage)[start:stop]
