"""Traces torch at the dispatcher, where backward ops, optimiser steps and autocast's casts all pass."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from repro_audit.frameworks.torch import dispatch, small_ops
from repro_audit.frameworks.torch.compiling import around_inductor
from repro_audit.frameworks.torch.dispatch import OpFacts, peek, tensors_in, with_tensors
from repro_audit.frameworks.torch.exporters import leave_exporters_alone
from repro_audit.frameworks.torch.memory import UNWRITTEN, Memory
from repro_audit.frameworks.torch.places import Place, Places
from repro_audit.protocol.trace import Kind, Step
from repro_audit.storage.tensor import Array, Tensor
from repro_audit.worker.trace.extract import save_source
from repro_audit.worker.trace.line_events import CALLBACKS
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.step_facts import Reruns, args_text, specials

if TYPE_CHECKING:
    from repro_audit.frameworks.torch.compiled_call import CompiledCall

# These replace all of their first argument, or take only its shape.
_IGNORE_FIRST = frozenset(
    """
    copy fill zero uniform normal bernoulli random exponential cauchy geometric log_normal set resize zeros_like
    ones_like full_like rand_like randn_like randint_like empty_like new_empty new_empty_strided new_zeros new_ones
    new_full _foreach_copy _foreach_zero
    """.split()  # noqa: SIM905
)
# How many of an op's results are values. The rest are scratch space or random state, with arbitrary bytes.
_REAL_RESULTS = {
    "mkldnn_rnn_layer": 3,
    "_cudnn_rnn": 3,
    "cudnn_batch_norm": 3,
    "_embedding_bag": 1,
    "_embedding_bag_forward_only": 1,
    "_ctc_loss": 1,
    "log_sigmoid_forward": 1,
    **{f"_scaled_dot_product_{kernel}_attention": 1 for kernel in ("flash", "efficient", "cudnn")},
}
# These are given an empty tensor to fill, or to fill a part of.
_FILL_PARTS = {
    f"aten.{name}{end}"
    for name in ("index_put", "index_copy", "index_fill", "scatter", "masked_scatter", "put", "rrelu_with_noise")
    for end in ("", "_")
}
# In training these update the running mean and variance, which their schemas do not say.
_UPDATE_STATISTICS = ("native_batch_norm", "cudnn_batch_norm")
_QUANTISED = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
_SCRATCH_READERS = (
    *(f"{name}_backward" for name in ("mkldnn_rnn_layer", "_cudnn_rnn", "_ctc_loss", "log_sigmoid")),
    "_embedding_bag",
)


def trace(recorder: Recorder) -> list[Callable[[], dispatch.Mode]]:
    """Prepare torch, and return what makes the modes that each thread has to enter."""
    tracer = _Tracer(recorder)
    dispatch.hide_from_dynamo(*CALLBACKS)
    if recorder.options.coarse:
        torch.nn.modules.module.register_module_forward_hook(tracer.module_ran)
        return []
    recorder.session.imports.after("torch._dynamo.output_graph", tracer.watch_compiler)
    recorder.session.imports.after("torch._inductor.output_code", lambda: around_inductor(tracer.inductor_ran))
    leave_exporters_alone(recorder.session)
    return [lambda: _Tracing(tracer)]


class _Tracing(dispatch.Mode):
    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self.handle = tracer.op_called  # type: ignore[method-assign]


class _Tracer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._memory = Memory()
        self._places = Places()
        self._in_compiled = False
        # In a replay: the compiled calls that gradients have reached, by the numbers of their autograd nodes.
        self._in_backward: weakref.WeakValueDictionary[int, CompiledCall] = weakref.WeakValueDictionary()

    def op_called(self, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder, plan = self._recorder, _plan_for(func)
        if plan is None or self._in_compiled or recorder.closed:
            return func(*args, **kwargs)
        source, module, phase = self._places.here()
        step = Step(facts.name, source, module, plan.kind, phase, random=plan.random)
        if plan.kind == "view":
            with recorder.lock:
                recorder.add_digested(step, ())
            return func(*args, **kwargs)
        if plan.is_pure and recorder.is_plain and not kwargs:
            inputs = small_ops.read_arguments(step, args, self._memory)
            if inputs is not None:
                result = func(*args)
                if small_ops.record_result(step, inputs, result, self._memory, recorder):
                    return result
                # The op changed none of its arguments, so they can still be read.
                return self._run(step, args, lambda: result)
        return self._any_op(step, func, facts, args, kwargs)

    def _any_op(self, step: Step, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        named = {name: value for name, value in kwargs.items() if name not in facts.writes}
        ignores_first = facts.base in _IGNORE_FIRST or named.get("beta") == 0
        read = (*args[ignores_first:], *named.values())
        step.args = args_text(", ".join(map(_describe, (*args, *named.values()))))

        def written_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
            statistics = args[3:5] if facts.base in _UPDATE_STATISTICS and args[5] else ()
            return [*(x for key, x in (*enumerate(args), *kwargs.items()) if key in facts.writes), *statistics]

        written = written_in(args, kwargs)

        def results_of(returned: Any, written: list[Any] = written) -> list[Any]:
            results = list(tensors_in(returned))[: _REAL_RESULTS.get(facts.base)]
            return list({id(x): x for x in (*results, *tensors_in(written))}.values())

        def in_float64(*given: Any) -> Any:
            wide_args = with_tensors(tuple(args), iter(given))
            return results_of(func(*wide_args, **named), written_in(wide_args, {}))

        def save(folder: Path) -> None:
            _save(folder, func, args, kwargs)

        wide = None
        if (
            self._recorder.options.follow
            and args
            and not step.random
            and step.kind == "compute"
            and not _is_quantised(func, args)
        ):
            wide = functools.partial(_widened, in_float64, _copied(args) if written else args)
        return self._run(step, read, lambda: func(*args, **kwargs), results_of, Reruns(wide), bool(written), save)

    def module_ran(self, module: Any, args: Any, returned: Any) -> None:
        if next(module.children(), None) is None and not self._recorder.session.hooks_suspended():
            source, path, phase = self._places.here()
            self._memory.forget_digests()
            read = (args, list(module.parameters()), list(module.buffers()))
            # The hook comes after the call, so a module that works in place has already changed its input.
            kind: Kind = "opaque" if getattr(module, "inplace", False) or module.training else "compute"
            self._run(Step(type(module).__name__, source, path, kind, phase), read, lambda: returned)

    def watch_compiler(self) -> None:
        """Each graph that Dynamo hands to a compiler becomes one step."""
        from repro_audit.frameworks.torch.compiled_call import CapturedGraph, CompiledCall

        graph_class = sys.modules["torch._dynamo.output_graph"].OutputGraph
        compile_graph = graph_class.call_user_compiler

        def compile_and_watch(output_graph: Any, graph: Any, *rest: Any) -> Any:
            code = output_graph.root_tx.f_code
            # Dynamo calls one of torch's own modules through a function of its own.
            name = f"compiled {'forward' if code.co_filename.endswith('external_utils.py') else code.co_name}"
            captured = CapturedGraph(graph, output_graph.compiler_fn) if self._recorder.options.follow else None
            compiled = compile_graph(output_graph, graph, *rest)
            return functools.wraps(compiled)(
                lambda *inputs: self._compiled_called(
                    name, compiled, inputs, CompiledCall(captured, inputs) if captured else None
                )
            )

        graph_class.call_user_compiler = compile_and_watch

    def inductor_ran(self, run: Callable[[list[Any]], Any], inputs: list[Any]) -> Any:
        if self._in_compiled:
            return run(inputs)
        node, reruns = torch._C._current_autograd_node(), Reruns()
        returned: list[Any] = []
        if call := node and self._in_backward.pop(node._sequence_nr(), None):
            reruns = _compiled_reruns(call, functools.partial(call.backward, returned))

        def backward() -> list[Any]:
            returned.extend(results := run(inputs))
            return results  # type: ignore[no-any-return]

        step = self._fused_step("compiled backward")
        return self._fused(step, list(inputs), backward, lambda results: list(tensors_in(results)), reruns)

    def _compiled_called(self, name: str, compiled: Any, inputs: Sequence[Any], call: CompiledCall | None) -> Any:
        step, given = self._fused_step(name), list(tensors_in(inputs))
        versions, first = list(map(_version, given)), torch._C._autograd._get_sequence_nr()

        def results_of(returned: Any) -> list[Any]:
            """A compiled optimiser step returns nothing, and its results are the inputs that it wrote."""
            outputs = list(tensors_in(returned))
            written = [position for position, x in enumerate(given) if _version(x) != versions[position]]
            autograd_nodes = range(first, torch._C._autograd._get_sequence_nr())
            self._places.remember(autograd_nodes, Place(step.source, step.module, ""))
            if call:
                call.written = written
                call.await_gradients(outputs, lambda: self._in_backward.update(dict.fromkeys(autograd_nodes, call)))
            return [*outputs, *(given[position] for position in written)]

        reruns = Reruns()
        if call:
            wide = functools.partial(_widened, call.on_other_inputs, call.inputs)
            reruns = _compiled_reruns(call, call.forward)._replace(in_float64=wide)
        return self._fused(step, inputs, lambda: compiled(*inputs), results_of, reruns)

    def _fused_step(self, name: str) -> Step:
        source, module, phase = self._places.here()
        return Step(name, source, module, "fused", phase)

    def _fused(
        self, step: Step, inputs: Any, run: Callable[[], Any], results_of: Callable[[Any], list[Any]], reruns: Reruns
    ) -> Any:
        self._in_compiled = True
        try:
            # Generated code may reuse its inputs' memory, or update them, without a word.
            return self._run(step, inputs, run, results_of, reruns, in_place=True)
        finally:
            self._in_compiled = False
            self._memory.forget_digests()

    def _run(
        self,
        step: Step,
        read: Any,
        run: Callable[[], Any],
        results_of: Callable[[Any], list[Any]] = lambda returned: list(tensors_in(returned)),
        reruns: Reruns = Reruns(),  # noqa: B008
        in_place: bool = False,
        save: Callable[[Path], None] | None = None,
    ) -> Any:
        recorder, memory = self._recorder, self._memory
        every = list(_dense(tensors_in(read)))
        operands = [x for x in every if dispatch.is_readable(x)]
        if len(operands) < len(every):
            step.kind = "opaque"
        inputs = [memory.see(x) for x in operands]
        for x, seen in zip(operands, inputs, strict=True):
            if seen.digest == UNWRITTEN and step.kind == "compute" and step.op not in _FILL_PARTS:
                step.unwritten = memory.allocation_of(x)
        if save and (folder := recorder.wanted(step, inputs)):
            save(folder)
        before = specials(_values(operands)) if in_place else None

        returned = run()
        outputs = [x for x in _dense(results_of(returned)) if dispatch.is_readable(x)]
        with recorder.lock:
            index = recorder.count
            if step.kind == "empty" or step.op.startswith("c10d."):
                # Neither holds its values yet: a collective finishes in the background.
                recorder.add(step, inputs, (), _no_specials)
                for x in outputs:
                    if step.kind == "empty":
                        memory.allocated(x, index, step.op, step.source)
                    else:
                        memory.written(x, index, None)
                return returned
            replacements = recorder.add(
                step, inputs, _values(outputs), lambda: before or specials(_values(operands)), reruns
            )
            for x, output in zip(outputs, step.outputs, strict=False):
                memory.written(x, index, output.digest if x.is_contiguous() and not step.reset else "")
        for x, values in zip(outputs, replacements, strict=False):
            if values is not None:
                _overwrite(x, values)
        return returned


class _Plan(NamedTuple):
    kind: Kind
    random: bool
    # It reads all its arguments and writes none, and all its results are values.
    is_pure: bool


@functools.cache
def _plan_for(func: Any) -> _Plan | None:
    """None for an op that is not traced."""
    facts = dispatch.facts_of(func)
    if func.namespace in ("profiler", "prim") or facts.base == "detach":
        return None
    kind = _kind(func, facts)
    random = kind != "view" and dispatch.draws(func)
    unusual = facts.writes or facts.base in (*_IGNORE_FIRST, *_REAL_RESULTS, *_UPDATE_STATISTICS)
    return _Plan(kind, random, func.namespace == "aten" and kind in ("compute", "move") and not unusual)


def _kind(func: Any, facts: OpFacts) -> Kind:
    if facts.view:
        return "view"
    if "empty" in facts.base or facts.base in ("resize", "set"):
        return "empty" if "empty" in facts.base else "view"
    if "c10d" in func.namespace or facts.base.startswith(_SCRATCH_READERS):
        return "opaque"
    return "move" if facts.base in dispatch.MOVES or facts.base == "_local_scalar_dense" else "compute"


def _is_quantised(func: Any, args: Sequence[Any]) -> bool:
    """Such an op has no float64 form."""
    return "quantize" in func.name() or any(x.is_quantized for x in tensors_in(args))


def _version(x: Any) -> int:
    return 0 if x.is_inference() else int(x._version)


def _compiled_reruns(call: CompiledCall, run: Callable[..., list[Any]]) -> Reruns:
    return Reruns(uncompiled=lambda: _values(run()), graph=lambda: call.recorded(run))


def _no_specials() -> tuple[bool, bool]:
    return False, False


def _dense(tensors: Iterable[Any]) -> Iterator[Any]:
    """With the buffer of values in the place of each nested tensor, and its integers in that of a quantised one."""
    for x in tensors:
        if x.is_nested and x.layout is torch.strided and x.is_contiguous():
            with dispatch.unhooked():
                x = x.values()
        elif x.dtype in _QUANTISED:
            with dispatch.unhooked():
                integers = torch.empty(0, dtype=_QUANTISED[x.dtype], device=x.device)
                x = integers.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())
        yield x


def _copied(args: Any) -> Any:
    with dispatch.unhooked():
        return with_tensors(tuple(args), (x.detach().clone() for x in tensors_in(args)))


def _values(value: Any) -> list[Tensor]:
    return [tensor for x in _dense(tensors_in(value)) if (tensor := peek(x)) is not None]


def _describe(value: Any) -> str:
    """An argument as text that is the same in every run and on every device."""
    if isinstance(value, torch.Tensor) and value.is_quantized and value.qscheme() == torch.per_tensor_affine:
        with dispatch.unhooked():
            return f"{str(value.dtype)[6:]}{list(value.shape)} scale={value.q_scale()} zero={value.q_zero_point()}"
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype)[6:]}{list(value.shape) if not value.is_nested else ''}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe, value))}]"
    plain = value is None or isinstance(value, int | float | complex | str | torch.dtype | torch.memory_format)
    return repr(value) if plain else type(value).__name__


def _widened(function: Callable[..., Any], args: Any) -> list[Tensor]:
    with dispatch.unhooked(), torch._C._DisableAutocast():
        copies = (
            x.detach().to(torch.float64 if x.is_floating_point() else x.dtype, copy=True) for x in tensors_in(args)
        )
        return _values(function(*copies))


def _overwrite(tensor: Any, values: Array) -> None:
    with dispatch.unhooked():
        source = torch.frombuffer(values.reshape(-1).view("uint8"), dtype=torch.uint8).view(tensor.dtype)
        tensor.data.copy_(source.reshape(tensor.shape))


def _save(folder: Path, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    if any(isinstance(value, torch.Generator | torch.ScriptObject) for value in (*args, *kwargs.values())):
        return
    given = _copied(args), dict(zip(kwargs, _copied(list(kwargs.values())), strict=True))
    with dispatch.unhooked():
        torch.save(given, folder / "inputs.pt")
    body = f"""args, kwargs = torch.load(HERE / "inputs.pt", weights_only=True)
returned = torch.ops.{func}(*args, **kwargs)
results = torch.utils._pytree.tree_leaves(args[0] if returned is None else returned)
tensors = [x.cpu() for x in results if isinstance(x, torch.Tensor)]
return [(x.float() if x.dtype == torch.bfloat16 else x).numpy() for x in tensors]"""
    save_source(folder, "torch", "import torch", body)
