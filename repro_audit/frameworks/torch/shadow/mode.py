"""Runs each ATen op twice: as the program asked, and in float64 on the shadows of its operands."""

from __future__ import annotations

import functools
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.dispatch import OpFacts, tensors_in
from repro_audit.frameworks.torch.shadow import calls, draws, kernels, ties
from repro_audit.frameworks.torch.shadow.fused_intermediates import DETAILED, details_of
from repro_audit.frameworks.torch.shadow.memory import (
    FORMATS,
    WIDE,
    Memory,
    has_memory,
    host_array,
    value_of,
)
from repro_audit.frameworks.torch.shadow.op_metadata import Plan, Route, plan_of
from repro_audit.frameworks.torch.shadow.source_locations import ShadowPlaces, label_of
from repro_audit.protocol.shadow import Call, Kind, Place
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import Tracked, is_float64, perturb

# In training these update the running mean and variance, which their schemas do not say.
_UPDATE_STATISTICS = ("native_batch_norm", "cudnn_batch_norm")
# A fused op's intermediates are recorded for its first calls at each place.
_DETAILED_CALLS = 8
_NOWHERE = Place()


class Shadows:
    """`unhooked` gives a block in which ops reach no other mode, such as an emulation."""

    def __init__(self, recorder: ShadowRecorder, unhooked: Callable[[], AbstractContextManager[object]]) -> None:
        self.recorder = recorder
        self.unhooked = unhooked
        self._places = ShadowPlaces()
        self.memory = Memory(recorder, self.here)
        self.run_collective: Callable[..., Any] | None = None
        # The place of the ops of a compiled graph, which the stack does not show.
        self.fixed_place: Place | None = None
        self._detailed: Counter[tuple[str, Place]] = Counter()
        self._local = threading.local()

    @property
    def paused(self) -> bool:
        return getattr(self._local, "paused", False)

    @contextmanager
    def pause(self) -> Iterator[None]:
        """A block in which this thread's ops get no shadows."""
        self._local.paused = True
        try:
            yield
        finally:
            self._local.paused = False

    def here(self) -> Place:
        return (self.fixed_place or self._places.here()) if self.recorder.recording else _NOWHERE

    def op_called(self, func: Any, facts: OpFacts, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        plan = plan_of(func)
        if plan.route is Route.PASS or not self.recorder.active or self.paused or _is_tracing():
            return func(*args, **kwargs)
        if plan.route is Route.COLLECTIVE and self.run_collective:
            return self.run_collective(func, plan, args, kwargs)
        if plan.base == "copy" and calls.are_whole_storages(args[0], args[1]):
            return self.memory.copy_storage(args[0], args[1], lambda: func(*args, **kwargs), self.unhooked)
        if plan.route is Route.RESIZE:
            copy = functools.partial(func, *args, **kwargs)
            return self.memory.copy_storage(args[0], args[0], copy, self.unhooked) if has_memory(args[0]) else copy()
        if plan.route in (Route.RUN, Route.COLLECTIVE) or not all(map(has_memory, tensors_in(args))):
            return self._run(func, plan, args, kwargs)
        if plan.route is Route.VIEW:
            return self._view(func, plan, args, kwargs)
        returned = func(*args, **kwargs)
        with self.unhooked():
            if plan.route is Route.READ:
                self.leave(args[0])
            elif plan.route is Route.LIFT:
                if returned.dtype is torch.uint8:  # the bytes of a file, which are about to be viewed as another dtype
                    return returned
                if not returned.untyped_storage().resizable():
                    self.memory.expose(returned)
                self.memory.read(returned)
            elif has_memory(returned):
                self.memory.allocated(returned)
        return returned

    def leave(self, tensor: Any) -> None:
        self.recorder.leave(self.memory.tracked(tensor), self._places.here())

    def widen(self, value: Any, nodes: list[int]) -> Any:
        """An argument as the shadow op takes it. The nodes of its tensors are added to `nodes`."""
        if isinstance(value, torch.Tensor):
            shadow, node = self.memory.read(value) if has_memory(value) else self._exotic(value)
        elif type(value) is float:
            shadow, node = self.recorder.number(value)
        elif isinstance(value, list | tuple):
            return [self.widen(member, nodes) for member in value]
        else:
            return WIDE.get(value, value) if isinstance(value, torch.dtype) else value
        if node >= 0 or shadow is not value:
            nodes.append(node)
        return shadow

    def record(self, call: Call, tensor: Any, shadow: Any, inputs: list[int], detail: float = 0.0) -> int:
        """Make `shadow` the shadow of the op's result `tensor`. With None, the shadow is lost."""
        if not has_memory(tensor):
            node = self.recorder.add(call._replace(kind=Kind.LOST if shadow is None else Kind.JOIN), None, inputs)
            self.memory.exotic[tensor] = calls.widened_copy(tensor) if shadow is None else shadow, node
            return node
        if shadow is None or shadow.shape != tensor.shape or shadow.dtype is not WIDE[tensor.dtype]:
            call, shadow = call._replace(kind=Kind.LOST), calls.widened_copy(tensor)
        wide = call.kind is not Kind.MOVE and is_float64(FORMATS[tensor.dtype])
        node = -1
        if self.recorder.recording or self.recorder.anchoring or wide:
            value = value_of(tensor, shadow)
            anchored = value.dtype.inexact and self.recorder.is_anchor(value.actual)
            if anchored:
                value = value_of(tensor, shadow.copy_(tensor.detach()))
            if wide and (anchored or call.kind is not Kind.COPY):
                perturb(value.shadow)
                if not shadow.is_cpu:
                    shadow.copy_(torch.from_numpy(value.shadow))
            node = self.recorder.add(call, value, inputs, detail)
        self.memory.write(tensor, shadow, node)
        return node

    def _view(self, func: Any, plan: Plan, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self.recorder.recording:
            return func(*args, **kwargs)
        with self.unhooked():
            inputs = [self.memory.node_of(args[0])]
        returned = func(*args, **kwargs)
        with self.unhooked():
            call = Call(
                plan.op, Kind.MOVE, self.here(), calls.plain_arguments(plan, dict(zip(plan.names, args, strict=False)))
            )
            for view in filter(has_memory, tensors_in(returned)):
                self.memory.viewed(view, lambda shadow: self.recorder.add(call, shadow, inputs))
        return returned

    def _run(self, func: Any, plan: Plan, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        named = dict(zip(plan.names, args, strict=False)) | kwargs
        written = [name for name in plan.written if name in named]
        if plan.base in _UPDATE_STATISTICS and named["training"]:
            written += ["running_mean", "running_var"]
        with self.unhooked():
            nodes: dict[str, list[int]] = {name: [] for name in named}
            wide = {
                name: self._target(plan, value, name in written)
                if name in plan.unread
                else self.widen(value, nodes[name])
                for name, value in named.items()
            }
            generator = draws.generator_state(named, calls.device_of(named)) if plan.kind is Kind.DRAW else None
            detail = calls.absorbed_share(plan, named) if self.recorder.recording else 0.0

        returned = func(*args, **kwargs)

        with self.unhooked():
            results = calls.results_of(returned, plan, named, written)
            if not results:
                return returned
            if plan.kind is Kind.DRAW:
                shadows = draws.shadow_of_draw(func, plan.base, named, wide, results, generator)
            else:
                shadows = self._in_float64(func, plan, len(args), named, wide, written, results, returned)
            self._record_all(plan, named, wide, nodes, results, shadows, detail)
        return returned

    def _in_float64(
        self,
        func: Any,
        plan: Plan,
        positional: int,
        named: dict[str, Any],
        wide: dict[str, Any],
        written: list[str],
        results: list[Any],
        own_returned: Any,
    ) -> list[Any] | None:
        kernels.prepare(plan, wide, results[0])
        for name in written:
            # The op may have resized its `out` argument.
            if name in plan.unread:
                wide[name] = self._target(plan, named[name], True, resized=wide[name])
        try:
            if formula := kernels.formula_for(plan, wide):
                returned = formula(wide)
            else:
                rest = dict(itertools.islice(wide.items(), positional, None))
                returned = func(*itertools.islice(wide.values(), positional), **rest)
        except Exception:  # a custom op may refuse float64 with any error
            returned, written = None, []
        if plan.real_results:
            # Scratch space goes on to the backward pass, where the shadow needs its own.
            own, wide_own = (list(tensors_in(each))[plan.real_results :] for each in (own_returned, returned))
            for scratch, wide_scratch in zip(own, wide_own if len(wide_own) == len(own) else own, strict=True):
                self.memory.stand_in(scratch, wide_scratch)
        if returned is None and not written:
            return None
        shadows = calls.results_of(returned, plan, wide, written)
        return shadows if len(shadows) == len(results) else None

    def _record_all(
        self,
        plan: Plan,
        named: dict[str, Any],
        wide: dict[str, Any],
        nodes: dict[str, list[int]],
        results: list[Any],
        shadows: list[Any] | None,
        detail: float,
    ) -> None:
        recording = self.recorder.recording
        label = label_of(named["self"]) if recording and plan.base == "_to_copy" else ""
        call = Call(plan.op, plan.kind, self.here(), calls.plain_arguments(plan, wide) if recording else (), label)
        inputs = [node for each in nodes.values() for node in each]
        members = len(named["self"]) if plan.for_each and isinstance(named["self"], list) else 0
        if shadows and plan.base in DETAILED and not plan.written and self.recorder.wants_details:
            self._detailed[call.op, call.place] += 1
            for part in (
                details_of(plan.base, wide, shadows) if self._detailed[call.op, call.place] <= _DETAILED_CALLS else ()
            ):
                self.recorder.add(call._replace(kind=Kind.DETAIL), host_array(part), inputs)
        for index, result in enumerate(results):
            shadow = shadows[index] if shadows else None
            if members:
                member = index % members
                inputs = [n for each in nodes.values() for n in (each[member:][:1] if len(each) == members else each)]
                arguments = (
                    (name, calls.member_of(value, member, members)) for name, value in calls.plain_arguments(plan, wide)
                )
                call = call._replace(arguments=tuple(arguments))
            if recording and shadow is not None and not (result.is_floating_point() or result.is_complex()):
                detail = ties.margin(plan.base, wide, result, shadow)
            node = self.record(call, result, shadow, inputs, detail)
            if plan.base in ("argmax", "multinomial") and calls.chooses_tokens(named, result) and shadow is not None:
                self.recorder.step("token", [Tracked(value_of(result, shadow), node)])

    def _target(self, plan: Plan, value: Any, written: bool, resized: Any = None) -> Any:
        """The shadow of an argument whose values the op does not read."""
        if isinstance(value, list):
            return [self._target(plan, x, written, resized and resized[i]) for i, x in enumerate(value)]
        if not isinstance(value, torch.Tensor):
            return value
        if resized is not None and resized.shape == value.shape:
            return resized
        if not has_memory(value):
            return self._exotic(value)[0]
        return self.memory.target(value) if written else torch.empty_like(value, dtype=WIDE[value.dtype])

    def _exotic(self, tensor: Any) -> tuple[Any, int]:
        if tensor not in self.memory.exotic:
            self.memory.exotic[tensor] = calls.widened_copy(tensor), -1
        known: tuple[Any, int] = self.memory.exotic[tensor]
        return known


class ShadowMode(dispatch.Mode):
    def __init__(self, shadows: Shadows) -> None:
        super().__init__()
        self.handle = shadows.op_called  # type: ignore[method-assign]


def _is_tracing() -> bool:
    """A compiler or an exporter is running the program to record it, and must not record the shadow's ops too."""
    return bool(torch._C._is_tracing() or torch.compiler.is_compiling())
