"""Applies the emulations to ATen ops, both eagerly and in the graphs that Inductor compiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from repro_audit.worker.emulation.arithmetic import PRODUCTS, ROOTS, Call, Emulation
from repro_audit.worker.frameworks.torch import dispatch
from repro_audit.worker.frameworks.torch.compiling import around_inductor
from repro_audit.worker.frameworks.torch.dispatch import OpFacts, tensors_in, with_tensors

if TYPE_CHECKING:
    from repro_audit.worker.session import Session

# Each product, and which of its tensor arguments are multiplied.
_PRODUCTS: dict[str, tuple[str, tuple[int, ...]]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot"), ("matmul", (0, 1))),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"), ("matmul", (1, 2))),
    "_trilinear": ("matmul", (0, 1, 2)),
    **dict.fromkeys(("convolution", "_convolution"), ("conv", (0, 1))),
    "convolution_backward": ("conv", (0, 1, 2)),
}
# On the path that MKL takes for any x86 CPU, its kernels for these hold RCPPS or RSQRTPS.
_ESTIMATED: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("tan", "log", "log2", "log10")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan")},
    "logit": lambda x: np.log(x / (1 - x)),
}
_POWERS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


class TorchOps:
    def __init__(self, eager: bool) -> None:
        self._eager = eager

    def dtype(self, x: Any) -> str:
        return str(x.dtype).removeprefix("torch.")

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(torch, dtype))

    def bitcast(self, x: Any, dtype: str) -> Any:
        return x.view(getattr(torch, dtype))

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return torch.where(condition, x, y)

    def take(self, table: Any, index: Any) -> Any:
        if self._eager:
            return torch.from_numpy(table).to(index.device)[index]
        return _lookup_op(table.tobytes())(index)

    def isinf(self, x: Any) -> Any:
        return torch.isinf(x.float() if x.dtype.itemsize == 1 else x)

    def any(self, x: Any) -> Any:
        return x.any()

    def full(self, like: Any, value: float) -> Any:
        return torch.full((), value, dtype=like.dtype, device=like.device)

    def exact_sqrt(self, x: Any) -> Any:
        # Only the eager CPU kernel, which is MKL's, is inexact.
        if not (self._eager and x.is_cpu):
            return x.sqrt()
        return _by_numpy(np.sqrt, x)

    def has_tf32(self, x: Any) -> bool:
        return bool(x.is_cuda and torch.cuda.get_device_capability(x.device) >= (8, 0))


def emulate(emulation: Emulation, session: Session) -> Callable[[], dispatch.Mode]:
    """Prepare torch, and return what makes the mode that each thread has to enter."""
    if "matmul_precision" in emulation.active:
        # The fused attention kernels multiply inside one op.
        torch.backends.mha.set_fastpath_enabled(False)
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        _unfuse_lstm()
    dispatch.hide_from_dynamo()
    session.imports.after("torch._inductor.compile_fx", lambda: _emulate_in_inductor(emulation))
    return lambda: _Emulating(emulation)


class _Emulating(dispatch.Mode):
    def __init__(self, emulation: Emulation) -> None:
        super().__init__()
        self._emulation = emulation

    def handle(self, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if facts.base.removeprefix("_foreach_") in ROOTS and isinstance(args[0], list):
            single = getattr(torch.ops.aten, facts.name.removeprefix("aten._foreach_")).default
            results = [self.handle(single, dispatch.facts_of(single), (x,), {}) for x in args[0]]
            return None if facts.writes else results
        if not _concerns(self._emulation, func, args) or not all(map(dispatch.is_plain, tensors_in(args))):
            return func(*args, **kwargs)
        return _run(self._emulation, func, args, kwargs, eager=True)


def _role(facts: OpFacts, args: Sequence[Any]) -> str:
    if facts.base == "pow" and isinstance(args[0], torch.Tensor | torch.fx.Node) and isinstance(args[1], int | float):
        return _POWERS.get(args[1], "")
    if facts.base in _ESTIMATED:
        return "estimated"
    return facts.base if facts.base in ROOTS else _PRODUCTS.get(facts.base, ("",))[0]


def _concerns(emulation: Emulation, func: Any, args: Sequence[Any]) -> bool:
    facts = dispatch.facts_of(func)
    if facts.view or "empty" in facts.base or func.namespace not in ("aten", "prims"):
        return False
    return emulation.touches(_role(facts, args))


def _run(emulation: Emulation, func: Any, args: Sequence[Any], kwargs: dict[str, Any], eager: bool) -> Any:
    facts = dispatch.facts_of(func)
    operands = list(tensors_in(args))
    returned: Any = None
    own: list[Any] = []

    def execute(given: Sequence[Any]) -> list[Any]:
        nonlocal returned
        returned = func(*with_tensors(tuple(args), iter(given)), **kwargs)
        results = tensors_in(args[0] if returned is None and facts.writes else returned)
        own.extend(result for result in results if not eager or dispatch.is_plain(result))
        return own

    role, factors = _role(facts, args), _PRODUCTS.get(facts.base, ("", ()))[1]
    elementwise: Sequence[int] = ()
    if torch.Tag.pointwise in func.tags or facts.base in ("_to_copy", "copy", "convert_element_type"):
        elementwise = range(len(operands))
    elif role in PRODUCTS and factors == (1, 2):
        elementwise = (0,)
    scalars = (*args, *kwargs.values())
    keeps_inf = not operands or any(isinstance(value, float) and math.isinf(value) for value in scalars)
    call = Call(role, operands, execute, factors, elementwise, keeps_inf)
    if role == "estimated" and eager and operands[0].is_cpu:
        eps = args[1] if len(args) > 1 else None  # logit's
        function = _ESTIMATED[facts.base]
        call = call._replace(
            in_float64=lambda wide: _by_numpy(function, wide[0].clamp(eps, 1 - eps) if eps else wide[0])
        )
    results = emulation.run(TorchOps(eager), call)
    if not eager:
        return with_tensors(returned, iter(results))
    # Writing into the op's own results keeps their strides, and what an in-place op promised.
    for target, result in zip(own, results, strict=True):
        if result is not target:
            target.copy_(result)
    return returned


def _by_numpy(function: Callable[[Any], Any], x: Any) -> Any:
    with np.errstate(all="ignore"):
        return torch.from_numpy(np.asarray(function(x.detach().clone().numpy())))


def _unfuse_lstm() -> None:
    """oneDNN runs a whole LSTM layer as one op. Without it, each of its matmuls is an op."""
    forward = torch.nn.LSTM.forward

    @functools.wraps(forward)
    def without_onednn(*args: Any, **kwargs: Any) -> Any:
        enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
        try:
            return forward(*args, **kwargs)
        finally:
            torch.backends.mkldnn.enabled = enabled

    torch.nn.LSTM.forward = without_onednn


def _emulate_in_inductor(emulation: Emulation) -> None:
    from torch._inductor import config, pattern_matcher
    from torch._inductor.custom_graph_pass import CustomGraphPass

    class Rewrite(CustomGraphPass):  # type: ignore[misc]
        def __call__(self, graph: Any) -> None:
            for node in list(graph.nodes):
                if isinstance(node.target, torch._ops.OpOverload) and _rewritable(emulation, node):
                    _rewrite(emulation, node, pattern_matcher)

        def uuid(self) -> None:
            """No key, so that emulated code never enters Inductor's cache."""

    def without_modes(run: Callable[[list[Any]], Any], inputs: list[Any]) -> Any:
        with dispatch.unhooked():
            return run(inputs)

    config.post_grad_custom_pre_pass = Rewrite()
    around_inductor(without_modes)


def _rewritable(emulation: Emulation, node: Any) -> bool:
    floats = any(value.is_floating_point() for value in tensors_in(node.meta.get("val")))
    return floats and not dispatch.facts_of(node.target).writes and _concerns(emulation, node.target, node.args)


def _rewrite(emulation: Emulation, node: Any, pattern_matcher: Any) -> None:
    sources = node.all_input_nodes

    def emulated(*values: Any) -> Any:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), dict(zip(sources, values, strict=True)).__getitem__)
        plain = [list(arg) if isinstance(arg, list) else arg for arg in args]
        return _run(emulation, node.target, plain, dict(kwargs), eager=False)

    match = pattern_matcher.CallFunctionVarArgs(node.target).match(node)
    match.replace_by_example(emulated, sources)


@functools.cache
def _lookup_op(table: bytes) -> Callable[[Any], Any]:
    """A table lookup as an op of its own, since a graph under Inductor's passes can take no new constants."""

    def lookup(index: Any) -> Any:
        return torch.from_numpy(np.frombuffer(table, np.int32).copy()).to(index.device)[index].contiguous()

    op = torch.library.custom_op("repro_audit::lookup", lookup, mutates_args=(), schema="(Tensor index) -> Tensor")
    op.register_fake(lambda index: index.new_empty(index.shape))
    result: Callable[[Any], Any] = op
    return result
