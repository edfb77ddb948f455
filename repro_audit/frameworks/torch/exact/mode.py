"""Sends each op to its formula, lets it run natively if it cannot round, or refuses it."""

import functools
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.dispatch import OpFacts, tensors_in
from repro_audit.frameworks.torch.exact import (  # noqa: F401 (importing them fills the tables)
    activations,
    collectives,
    complex_numbers,
    composites,
    distributions,
    factorizations,
    indexing,
    linear,
    losses,
    native,
    norms,
    pooling,
    recurrent,
    sampling,
    solvers,
    sorting,
    sparse,
)
from repro_audit.frameworks.torch.exact.arrays import WORKING, Tensor, convert, settle_nans
from repro_audit.frameworks.torch.exact.pointwise import changes_values
from repro_audit.frameworks.torch.exact.table import COMPLEX, COMPOSITES, FORMULAS, SPARSE, Formula
from repro_audit.worker.exact import Refused

Arguments = Sequence[Any]
Options = dict[str, Any]
Route = Callable[[Arguments, Options], Any]

_ATEN = torch.ops.aten
_FAKE, _PLAIN = torch._C._TorchDispatchModeKey.FAKE, torch.Tensor.__torch_dispatch__
_SPARSE_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
_BASIC = ("add", "sub", "mul", "div")
# Their formulas write to their arguments themselves, and return what the op returns.
_SELF_WRITING = ("c10d.", "_amp_foreach_", "native_batch_norm", "_native_batch_norm")
_FOREACH_NAMES = {"norm": "linalg_vector_norm", "powsum": "linalg__powsum"}


class ExactMode(dispatch.Mode):
    def __init__(self, on_float_op: Callable[[], None] | None = None, ended: threading.Event | None = None) -> None:
        """`on_float_op` is called at the first op that this mode computes. Once `ended` is set, ops run natively."""
        super().__init__()
        self._on_float_op, self.ended = on_float_op, ended or threading.Event()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The fake tensors that torch.export traces with have no values.
        if self.ended.is_set() or torch._C._get_dispatch_mode(_FAKE):
            return func(*args, **kwargs or {})
        if types and any(kind.__torch_dispatch__ is not _PLAIN for kind in types):
            # A subclass with its own dispatch goes first, so that the ops on its inner tensors come back here.
            return NotImplemented
        return super().__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """A compiler's kernels would bypass the formulas. With this, torch.compile runs its function eagerly."""
        return False

    def take_apart(self, func: Any, args: Arguments, kwargs: Options) -> Any:
        # Only inference mode brings our composites here. Otherwise they are replaced above autograd.
        if (name := name_of(func)) not in COMPOSITES:
            return super().take_apart(func, args, kwargs)
        with self:
            return run_composite(name, *args, **kwargs)

    def handle_higher_order(self, func: Any, args: Arguments, kwargs: Options) -> Any:
        raise Refused(func.name())

    def handle(self, func: Any, facts: OpFacts, args: Arguments, kwargs: Options) -> Any:
        if facts.view:
            return func(*args, **kwargs)
        if self._on_float_op and name_of(func) in FORMULAS:
            self._on_float_op()
            self._on_float_op = None
        if name_of(func) in COMPOSITES and func._overloadname != "out":
            return self.take_apart(func, args, kwargs)
        try:
            return _route(func)(args, kwargs)
        except Refused:
            raise
        except NoExactForm as error:
            raise Refused(facts.name + _in_backward(), str(error)) from None


def active_mode() -> ExactMode | None:
    modes = _get_current_dispatch_mode_stack()
    return next((mode for mode in modes if isinstance(mode, ExactMode) and not mode.ended.is_set()), None)


def run_composite(name: str, *args: Any, **kwargs: Any) -> Any:
    try:
        return COMPOSITES[name](*args, **kwargs)
    except Refused:
        raise
    except NoExactForm as error:
        raise Refused(f"aten.{name}", str(error)) from None


@functools.cache
def name_of(func: Any) -> str:
    return str(func._schema.name.replace("::", ".").removeprefix("aten."))


def _in_backward() -> str:
    node = torch._C._current_autograd_node()
    return "" if node is None else f", in {node.name()},"


@functools.cache
def _route(func: Any) -> Route:
    name = name_of(func)
    base = name if name.endswith("__") else name.removesuffix("_")
    base = indexing.ALIASES.get(base, base)
    formula = FORMULAS.get(name) or FORMULAS.get(base)
    in_place, outs = (
        name != base and name.endswith("_"),
        tuple(arg.name for arg in func._schema.arguments if arg.is_out),
    )
    route: Callable[..., Any]
    if base in native.UNCHANGED:
        return functools.partial(_unchanged, func)
    if base.startswith("_foreach_"):
        return functools.partial(_foreach, func, base.removeprefix("_foreach_"), name != base)
    if base in native.EXACT_BUT_FOR_NAN | native.EXACT_BUT_FOR_ZERO:
        route = functools.partial(_settled, func, base in native.EXACT_BUT_FOR_ZERO)
    elif name == "copy_":
        return _copy
    elif formula and name.startswith(_SELF_WRITING):
        route = functools.partial(_by_formula, func, formula, False, ())
    elif formula:
        route = functools.partial(_by_formula, func, formula, in_place, outs)
    else:
        route = functools.partial(_on_integers, func)
    if base in indexing.WRITES:
        route = functools.partial(_write, func, base, route)
    if base in COMPLEX:
        for_complex = functools.partial(_by_formula, func, COMPLEX[base], in_place, outs)
        route = functools.partial(_real_or_complex, route, for_complex)
    if base in _BASIC and not outs:
        route = functools.partial(_basic, func, base == "div", route)
    for_sparse = functools.partial(_by_formula, func, SPARSE[base], in_place, outs) if base in SPARSE else None
    # A dense tensor becomes sparse by moves alone.
    return (
        for_sparse
        if for_sparse and base.startswith("_to_sparse")
        else functools.partial(_by_layout, func, route, for_sparse)
    )


def _real_or_complex(for_real: Route, for_complex: Route, args: Arguments, kwargs: Options) -> Any:
    is_complex = any(x.is_complex() if isinstance(x, torch.Tensor) else isinstance(x, complex) for x in args)
    return (for_complex if is_complex else for_real)(args, kwargs)


def _by_layout(func: Any, route: Route, for_sparse: Route | None, args: Arguments, kwargs: Options) -> Any:
    for x in tensors_in(args):
        if x.is_meta:
            return func(*args, **kwargs)
        if x.layout is not torch.strided or x.is_nested or x.is_quantized:
            if for_sparse and x.layout in _SPARSE_LAYOUTS:
                return for_sparse(args, kwargs)
            raise NoExactForm("it takes a tensor that is sparse, nested or quantised")
    if "device" in kwargs and getattr(kwargs["device"], "type", None) == "meta":
        return func(*args, **kwargs)
    return route(args, kwargs)


def _basic(func: Any, divides: bool, otherwise: Route, args: Arguments, kwargs: Options) -> Any:
    """The usual cases of +, -, * and /, in which every device's kernel makes the one IEEE operation."""
    if len(args) == 2 and not kwargs and isinstance(a := args[0], torch.Tensor) and a.dtype in WORKING:
        if isinstance(b := args[1], torch.Tensor):
            is_ieee = b.dtype is a.dtype and b.device == a.device
        else:
            is_ieee = type(b) is float and a.itemsize >= 4 and not divides
        if is_ieee:
            settle_nans(result := func(a, b))
            return result
    return otherwise(args, kwargs)


def _by_formula(
    func: Any, formula: Formula, in_place: bool, outs: Sequence[str], args: Arguments, kwargs: Options
) -> Any:
    options = {key: value for key, value in kwargs.items() if key not in outs} if outs else kwargs
    targets = [args[0]] if in_place else [kwargs[key] for key in outs]
    if outs and next(tensors_in(args), None) is None:
        # A factory takes its dtype and its device from `out`.
        options = options | {"dtype": targets[0].dtype, "device": targets[0].device}
    results = formula(*args, **options)
    if results is NotImplemented:
        return _on_integers(func, args, kwargs) if func is not _ATEN._to_copy.default else func(*args, **kwargs)
    if targets:
        values = results if isinstance(results, tuple) else (results,)
        stored = tuple(_store(target, value, in_place) for target, value in zip(targets, values, strict=True))
        results = stored if isinstance(results, tuple) else stored[0]
    elif isinstance(results, tuple):
        results = tuple(map(_own, results))
    else:
        results = _own(results)
    for result in tensors_in(results):
        if result.layout is torch.strided:
            settle_nans(result)
    return results


def _own(result: Any) -> Any:
    """Autograd forbids some in-place changes to a view, and a formula's last step often makes one."""
    return (
        _ATEN._unsafe_view(result, result.shape) if isinstance(result, torch.Tensor) and result._is_view() else result
    )


def _store(target: Tensor, value: Tensor, in_place: bool) -> Tensor:
    if not torch.can_cast(value.dtype, target.dtype):
        raise RuntimeError(f"result type {value.dtype} can't be cast to the desired output type {target.dtype}")
    if target.shape != value.shape:
        if in_place:
            raise RuntimeError(f"output with shape {list(target.shape)} doesn't match the shape {list(value.shape)}")
        target.resize_(value.shape)
    return target.copy_(convert(value, target.dtype))


def _copy(args: Arguments, kwargs: Options) -> Tensor:
    target, source = args[:2]
    if isinstance(source, torch.Tensor) and changes_values(source.dtype, target.dtype) and not source.is_meta:
        settle_nans(source := convert(source, target.dtype))
    return _ATEN.copy_.default(target, source, *args[2:], **kwargs)


def _unchanged(func: Any, args: Arguments, kwargs: Options) -> Any:
    if float in map(type, args) and torch.float16 in (kwargs.get("dtype"), getattr(args[0], "dtype", None)):
        # Arm rounds a number straight to float16, and the others round it to float32 first.
        args = [struct.unpack("f", struct.pack("f", x))[0] if type(x) is float and abs(x) < 1e38 else x for x in args]
    return func(*args, **kwargs)


def _settled(func: Any, has_zero_ties: bool, args: Arguments, kwargs: Options) -> Any:
    if any(x.is_complex() for x in tensors_in(args)):
        raise NoExactForm("it works on complex numbers")
    results = _unchanged(func, args, kwargs)
    for result in tensors_in(results):
        if result.is_floating_point():
            settle_nans(result.add_(0.0) if has_zero_ties else result)
    return results


def _write(func: Any, name: str, accumulate: Route, args: Arguments, kwargs: Options) -> Any:
    if indexing.WRITES[name](args, kwargs):
        return accumulate(args, kwargs)
    return indexing.write(name, func, args, kwargs)


def _on_integers(func: Any, args: Arguments, kwargs: Options) -> Any:
    """Integer ops are exact as they are. Whether an op makes floats out of integers shows only in its result."""
    if torch.Tag.nondeterministic_seeded in func.tags or _has_floats([*args, *kwargs.values()]):
        raise NoExactForm
    if _has_floats(results := func(*args, **kwargs)):
        raise NoExactForm
    return results


def _has_floats(value: Any) -> bool:
    return any(x.is_floating_point() or x.is_complex() or x.is_quantized for x in tensors_in(value))


def _foreach(func: Any, name: str, in_place: bool, args: Arguments, kwargs: Options) -> Any:
    """The op on each tensor in turn."""
    name = _FOREACH_NAMES.get(name, name)
    count = max(len(x) for x in args if isinstance(x, list))
    if name in ("addcmul", "addcdiv") and len(args) > 3:
        args = [*args[:3], args[3].tolist() if isinstance(args[3], torch.Tensor) else args[3]]
    results = []
    for operands in zip(*(x if isinstance(x, list) else itertools.repeat(x, count) for x in args), strict=True):
        options = dict(kwargs)
        if name in ("addcmul", "addcdiv") and len(operands) > 3:
            operands, options["value"] = operands[:3], operands[3]
        elif name == "linalg_vector_norm" and len(operands) > 2:
            operands, options["dtype"] = operands[:2], operands[2]
        single = name
        if name in ("maximum", "minimum"):
            single = "clamp_min" if name == "maximum" else "clamp_max"
        with ExactMode():
            results.append(getattr(_ATEN, single + "_" * in_place)(*operands, **options))
    return None if in_place else results
