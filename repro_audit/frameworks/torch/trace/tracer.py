"""Hooks the trace into torch, and makes a step of each op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.compiling import around_inductor
from repro_audit.frameworks.torch.dispatch import OpFacts, tensors_in, with_tensors
from repro_audit.frameworks.torch.export_guard import leave_exporters_alone
from repro_audit.frameworks.torch.trace.compiled import CompiledSteps
from repro_audit.frameworks.torch.trace.cuda_graphs import watch_cuda_graphs
from repro_audit.frameworks.torch.trace.kernels import Kernels
from repro_audit.frameworks.torch.trace.op_metadata import IGNORE_FIRST, REAL_RESULTS, UPDATE_STATISTICS, plan_for
from repro_audit.frameworks.torch.trace.operands import copied, describe, widened
from repro_audit.frameworks.torch.trace.plain_ops import DECLINED, PlainOps
from repro_audit.frameworks.torch.trace.steps import Steps
from repro_audit.protocol.trace import Kind, Step
from repro_audit.worker.trace.line_events import CALLBACKS
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.repro_source import save_source
from repro_audit.worker.trace.step_facts import Reruns, args_text


def trace(recorder: Recorder) -> list[Callable[[], dispatch.Mode]]:
    """Prepare torch, and return what makes the modes that each thread has to enter."""
    tracer, after = _Tracer(recorder), recorder.session.imports.after
    dispatch.hide_from_dynamo(*CALLBACKS)
    watch_cuda_graphs(tracer.steps, tracer.kernels.may_record)
    if recorder.options.coarse:
        torch.nn.modules.module.register_module_forward_hook(tracer.module_ran)
        return []
    compiled = CompiledSteps(tracer.steps)
    after("torch._dynamo.output_graph", compiled.watch_compiler)
    after("torch._inductor.output_code", lambda: around_inductor(compiled.inductor_ran))
    tracer.kernels.watch()
    tracer.steps.memory.mapped_files.watch()
    leave_exporters_alone(recorder.session)
    return [lambda: _Tracing(tracer)]


class _Tracing(dispatch.Mode):
    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self.handle = tracer.op_called  # type: ignore[method-assign]


def _is_tracing() -> bool:
    """False in our own work, and inside an op, since torch takes a mode off its stack while the mode runs."""
    return any(type(mode) is _Tracing for mode in _get_current_dispatch_mode_stack())


class _Tracer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.steps = Steps(recorder)
        self.kernels = Kernels(self.steps, _is_tracing)
        self._plain_ops = PlainOps(self.steps)

    def op_called(self, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        steps, plan = self.steps, plan_for(func)
        if plan is None or steps.inside_step or self._recorder.closed:
            return func(*args, **kwargs)
        place = steps.places.here()
        if plan.kind == "view":
            if not steps.capture:
                self._plain_ops.add_view(plan, place)
            return func(*args, **kwargs)
        if steps.unfinished:
            steps.finish()
        if plan.is_pure and self._recorder.is_plain and not steps.capture:
            result = self._plain_ops.run(func, plan, place, args, kwargs)
            if result is not DECLINED:
                return result
        step = Step(facts.name, place.source, place.module, plan.kind, place.phase, random=plan.random)
        return self._any_op(step, func, facts, args, kwargs)

    def _any_op(self, step: Step, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        named = {name: value for name, value in kwargs.items() if name not in facts.writes}
        ignores_first = facts.base in IGNORE_FIRST or named.get("beta") == 0
        read = (*args[ignores_first:], *named.values())
        step.args = args_text(", ".join(map(describe, (*args, *named.values()))))

        def written_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
            statistics = args[3:5] if facts.base in UPDATE_STATISTICS and args[5] else ()
            return [*(x for key, x in (*enumerate(args), *kwargs.items()) if key in facts.writes), *statistics]

        written = written_in(args, kwargs)

        def results_of(returned: Any, written: list[Any] = written) -> list[Any]:
            results = list(tensors_in(returned))[: REAL_RESULTS.get(facts.base)]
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
            wide = functools.partial(widened, in_float64, copied(args) if written else args)
        return self.steps.run(step, read, lambda: func(*args, **kwargs), results_of, Reruns(wide), bool(written), save)

    def module_ran(self, module: Any, args: Any, returned: Any) -> None:
        if next(module.children(), None) is None and not self._recorder.session.hooks_suspended():
            source, path, phase = self.steps.places.here()
            self.steps.memory.forget_digests()
            read = (args, list(module.parameters()), list(module.buffers()))
            # The hook comes after the call, so a module that works in place has already changed its input.
            kind: Kind = "opaque" if getattr(module, "inplace", False) or module.training else "compute"
            self.steps.run(Step(type(module).__name__, source, path, kind, phase), read, lambda: returned)


def _is_quantised(func: Any, args: Sequence[Any]) -> bool:
    """Such an op has no float64 form."""
    return "quantize" in func.name() or any(x.is_quantized for x in tensors_in(args))


def _save(folder: Path, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    if any(isinstance(value, torch.Generator | torch.ScriptObject) for value in (*args, *kwargs.values())):
        return
    given = copied(args), dict(zip(kwargs, copied(list(kwargs.values())), strict=True))
    with dispatch.unhooked():
        torch.save(given, folder / "inputs.pt")
    body = f"""args, kwargs = torch.load(HERE / "inputs.pt", weights_only=True)
returned = torch.ops.{func}(*args, **kwargs)
results = torch.utils._pytree.tree_leaves(args[0] if returned is None else returned)
tensors = [x.cpu() for x in results if isinstance(x, torch.Tensor)]
return [(x.float() if x.dtype == torch.bfloat16 else x).numpy() for x in tensors]"""
    save_source(folder, "torch", "import torch", body)
