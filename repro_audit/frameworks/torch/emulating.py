"""Applies the emulations to ATen ops, both eagerly and in the graphs that Inductor compiles."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from repro_audit.arithmetic.emulation import Emulation
from repro_audit.arithmetic.emulation_interface import IN_SOLVERS, PRODUCTS, ROOTS, Call
from repro_audit.arithmetic.emulation_log import Event
from repro_audit.frameworks.torch import dispatch, unfusing
from repro_audit.frameworks.torch.compiling import around_inductor, before_inductor, set_for_all_threads
from repro_audit.frameworks.torch.dispatch import OpFacts, tensors_in, with_tensors
from repro_audit.frameworks.torch.emulation_ops import TorchOps, by_numpy
from repro_audit.frameworks.torch.native_calls import NativeCall, watch_native_calls

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host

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
# The kernels of these only call other ops, which have these roles.
_CALLERS = {"logsumexp": ("estimated",), "_euclidean_dist": ("matmul", "sqrt"), "conv_tbc": ("matmul",)}
# These take an exact root inside their kernels.
_NORMS = {
    *("native_layer_norm", "native_group_norm", "native_batch_norm", "_native_batch_norm_legit_no_training"),
    *("linalg_vector_norm", "std", "std_mean"),
}
# Kernels that cannot be opened, and the setting that would have changed them.
_SEALED = {
    name: key
    for key, names in {
        "approx_sqrt": """_fused_adam _fused_adamw _fused_adagrad _fused_rms_norm _weight_norm_interface _cdist_forward
            hypot renorm cudnn_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional""",
        "matmul_precision": """linalg_matrix_exp _grouped_mm _sparse_addmm mkldnn_linear mkldnn_rnn_layer _cudnn_rnn
            _native_multi_head_attention _transformer_encoder_layer_fwd _scaled_dot_product_flash_attention_for_cpu
            _scaled_dot_product_efficient_attention""",
        "conv_precision": "mkldnn_convolution cudnn_convolution",
        "avoid_estimates": "_linalg_slogdet",
    }.items()
    for name in names.split()
}
_SOLVERS = re.compile(
    r"_?(linalg_)?(cholesky|lu|ldl|solve|triangular_solve|inv|pinv|qr|geqrf|ormqr|householder|svd|eigh?|eigvals|lstsq|det)"
    r"(_.*)?"
)
# The ops of any other namespace are custom ones.
_OWN_NAMESPACES = re.compile(r"aten|prims?|profiler|inductor.*|.*c10d.*|repro_audit")
_CONTROL_FLOW = ("cond", "while_loop", "map_impl", "scan")


_EAGER = TorchOps(eager=True)


def emulate(emulation: Emulation, session: Host) -> Callable[[], dispatch.Mode]:
    """Prepare torch, and return what makes the mode that each thread has to enter."""
    if "matmul_precision" in emulation.active:
        unfusing.install(lambda x: _rounds(emulation, x))

    def launch(call: NativeCall) -> Any:
        emulation.pass_over(_EAGER, call.name, tensors_in(list(call.arguments)))
        return call.launch()

    dispatch.hide_functions_from_dynamo(launch)
    watch_native_calls(session.imports.after, launch)
    session.imports.after("torch._inductor.compile_fx", lambda: _emulate_in_inductor(emulation))
    return lambda: _Emulating(emulation)


def _rounds(emulation: Emulation, x: Any) -> bool:
    key = "matmul_precision"
    return key in emulation.active and x.dtype is torch.float32 and not emulation.is_native(_EAGER, key, x)


class _Emulating(dispatch.Mode):
    def __init__(self, emulation: Emulation) -> None:
        super().__init__()
        self._emulation = emulation

    def take_apart(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # Inference mode skips the kernels that `unfusing.install` puts in autograd's place.
        with unfusing.unfused() if func in unfusing.FUSING and _rounds(self._emulation, args[0]) else nullcontext():
            return super().take_apart(func, args, kwargs)

    def handle_higher_order(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func.name() in _CONTROL_FLOW:
            args = [functools.partial(self._inside, arg) if callable(arg) else arg for arg in args]
        elif func.name() == "flex_attention":
            self._emulation.miss(_EAGER, "matmul_precision", func.name(), args[0])
        return func(*args, **kwargs)

    def handle(self, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        emulation = self._emulation
        if any(map(emulation.key_for, _roles_inside(facts))):
            # What is registered for the CPU is the kernel that makes these calls, on any device.
            return self._inside(func.redispatch, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
        if facts.base in _NORMS and emulation.key_for("rsqrt") == "approx_sqrt" and _takes_a_root(func, args):
            return self._norm(func, args, kwargs)
        if facts.base in _SEALED:
            emulation.miss(_EAGER, _SEALED[facts.base], facts.name, next(tensors_in(args)))
        _note_if_opaque(emulation, func, [*args, *kwargs.values()])
        if not _concerns(emulation, func, args):
            return func(*args, **kwargs)
        if (odd := next((x for x in tensors_in(args) if not _has_values(x)), None)) is None:
            return _run(emulation, func, args, kwargs, eager=True)
        if odd.layout is not torch.strided or odd.is_nested:
            kind = "nested" if odd.is_nested else str(odd.layout).removeprefix("torch.").lstrip("_")
            emulation.miss(_EAGER, emulation.key_for(_role(facts, args)), f"{facts.name} on {kind} tensors", odd)
        return func(*args, **kwargs)

    def _inside(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)

    def _norm(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Its first result is that of torch's formula for the op, in which the root is an op."""
        # Batch norm updates its statistics, and must not do so twice.
        copies = with_tensors(tuple(args), (x.clone() for x in tensors_in(args)))
        emulated = self._inside(torch._decomp.decomposition_table[func], *copies, **kwargs)
        returned = func(*args, **kwargs)
        next(tensors_in(returned)).copy_(next(tensors_in(emulated)))
        return returned


def _note_if_opaque(emulation: Emulation, func: Any, arguments: list[Any]) -> None:
    roles = _opaque_roles(func)
    if roles != ():
        emulation.pass_over(_EAGER, dispatch.facts_of(func).name, tensors_in(arguments), roles)


@functools.cache
def _opaque_roles(func: Any) -> tuple[str, ...] | None:
    """What the op may compute out of reach, as `Emulation.pass_over` takes it."""
    if not _OWN_NAMESPACES.fullmatch(func.namespace):
        return None
    return IN_SOLVERS if _SOLVERS.fullmatch(dispatch.facts_of(func).base) else ()


def _has_values(x: Any) -> bool:
    """Forward-mode autograd makes zeros that have no memory."""
    return dispatch.is_plain(x) and not x._is_zerotensor()


def _roles_inside(facts: OpFacts) -> Sequence[str]:
    """Of the ops that this one calls, if its kernel is only such calls."""
    single = facts.base.removeprefix("_foreach_")
    if single == facts.base:
        return _CALLERS.get(single, ())
    return ROOTS if single in (*ROOTS, "pow", "norm") else ("estimated",) if single in _ESTIMATED else ()


def _takes_a_root(func: Any, args: Sequence[Any]) -> bool:
    other_order = func.overloadpacket is torch.ops.aten.linalg_vector_norm and len(args) > 1 and args[1] != 2
    narrow = args[0].dtype in (torch.float32, torch.float16, torch.bfloat16) and args[0].numel()
    known = func in torch._decomp.decomposition_table and not dispatch.facts_of(func).writes
    return bool(narrow and known and not other_order and all(map(_has_values, tensors_in(args))))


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
        own.extend(result for result in results if not eager or _has_values(result))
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
            in_float64=lambda wide: by_numpy(function, wide[0].clamp(eps, 1 - eps) if eps else wide[0])
        )
    results = emulation.run(TorchOps(eager), call)
    if not eager:
        return with_tensors(returned, iter(results))
    # Writing into the op's own results keeps their strides, and what an in-place op promised.
    for target, result in zip(own, results, strict=True):
        if result is not target:
            target.copy_(result)
    return returned


def _emulate_in_inductor(emulation: Emulation) -> None:
    from torch._inductor import config, decomposition, lowering, pattern_matcher
    from torch._inductor.custom_graph_pass import CustomGraphPass

    class Rewrite(CustomGraphPass):  # type: ignore[misc]
        def __call__(self, graph: Any) -> None:
            for node in list(graph.nodes):
                _note_node_if_opaque(emulation, node)
                if isinstance(node.target, torch._ops.OpOverload) and _rewritable(emulation, node):
                    _rewrite(emulation, node, pattern_matcher)

        def uuid(self) -> None:
            """No key, so that emulated code never enters Inductor's cache."""

    def check_rewrite() -> None:
        if not isinstance(config.post_grad_custom_pre_pass, Rewrite):
            for key in emulation.active:
                emulation.ledger.add(
                    Event.MISSED, key, "code compiled with the workload's own post_grad_custom_pre_pass"
                )

    def without_modes(run: Callable[[list[Any]], Any], inputs: list[Any]) -> Any:
        with dispatch.unhooked():
            return run(inputs)

    if "matmul_precision" in emulation.active:
        # Before any pass runs, Inductor would turn thin products into elementwise ones and sums.
        for op in list(decomposition.decompositions):
            if op.name().removeprefix("aten::") in ("mm", "bmm", "addmm", "mv", "dot"):
                del decomposition.decompositions[op]
                # Where the variable CI is set, Inductor refuses to fall back on such an op unasked.
                if op not in lowering.lowerings:
                    lowering.make_fallback(op, warn=False)
    set_for_all_threads(config, "post_grad_custom_pre_pass", Rewrite())
    before_inductor(check_rewrite)
    around_inductor(without_modes)


def _note_node_if_opaque(emulation: Emulation, node: Any) -> None:
    values = [source.meta.get("val") for source in node.all_input_nodes]
    # An op that writes to its arguments is wrapped in one that does not.
    func = node.args[0] if "auto_functionalized" in str(node.target) else node.target
    if isinstance(func, torch._ops.OpOverload):
        _note_if_opaque(emulation, func, values)
    elif "triton_kernel_wrapper" in str(func):
        emulation.pass_over(_EAGER, "a Triton kernel in compiled code", tensors_in(values))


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
