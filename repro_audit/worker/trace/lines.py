"""Traces NumPy code by the user's source line, since NumPy has no place where all its ops pass."""

from __future__ import annotations

import ast
import functools
import pickle
import re
import types
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.trace import Step
from repro_audit.storage.tensor import Array, ArrayTensor, Tensor
from repro_audit.worker.trace.data_frames import Columns
from repro_audit.worker.trace.line_events import Events
from repro_audit.worker.trace.python_values import MISSING, Contents, look_up, rebind
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.repro_source import save_source
from repro_audit.worker.trace.statements import Reference, Statement, statements_of
from repro_audit.worker.trace.step_facts import NO_SPECIALS, Reruns, Seen, short_digest, specials
from repro_audit.worker.user_code import is_users, shown

# A statement in a hot loop is traced until it has used up one of these.
MAX_RUNS = 10_000
MAX_BYTES = 4 << 30
_BLOCK_BYTES, _FEWEST_ROWS = 1 << 18, 32
_ALLOCATORS = frozenset(map(id, (np.empty, np.empty_like, np.ndarray)))
_READS_FILES = re.compile(r"\b(load|fromfile|genfromtxt|memmap|read|imread)")


class LineTracer:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.runs: Counter[ast.stmt] = Counter()
        self.bytes: Counter[ast.stmt] = Counter()
        self.own_steps = 0
        self.frames: dict[types.FrameType, FrameTracer] = {}
        # Suspending the hooks costs more than most statements do, and digesting NumPy's arrays sets none of them off.
        only_digests = recorder.is_plain and not recorder.options.coarse
        self.own_work: Callable[[], AbstractContextManager[None]] = (
            nullcontext if only_digests else recorder.session.suspend_hooks
        )
        self._peek = recorder.session.peek if recorder.options.coarse else None
        self.events = Events(_has_statements, self._on_event)
        recorder.on_close.append(self.events.stop)

    def _on_event(self, frame: types.FrameType, returned: bool, value: Any) -> None:
        if (followed := self.frames.get(frame)) is None:
            followed = self.frames[frame] = FrameTracer(self, statements_of(frame.f_code.co_filename))
        followed.on_event(frame, returned, value)

    def contents(self, values: list[Any]) -> Contents:
        contents = Contents(self._peek)
        for value in values:
            contents.add(value)
        return contents


def _has_statements(code: types.CodeType) -> bool:
    # A comprehension or a lambda is part of the statement that holds it.
    return is_users(code.co_filename) and (code.co_name == "<module>" or not code.co_name.startswith("<"))


class FrameTracer:
    """Follows one call of one function."""

    def __init__(self, tracer: LineTracer, statements: dict[int, Statement]) -> None:
        self.tracer = tracer
        self.statements = statements
        self.statement: Statement | None = None
        self.run: _Run | None = None

    def on_event(self, frame: types.FrameType, returned: bool, value: Any) -> None:
        statement = None if returned else self.statements.get(frame.f_lineno)
        if statement is self.statement and not returned:
            return
        tracer = self.tracer
        run, self.run, self.statement = self.run, None, statement
        if returned:
            tracer.frames.pop(frame, None)
            _tell_caller(tracer, frame, value)
        starts = statement is not None and statement.op and self._within_budget(frame, statement)
        if (run or starts) and not tracer.recorder.session.hooks_suspended():
            # Before Python 3.13, changes to this reach the frame when the event ends, unless it is asked for again.
            scope = frame.f_locals
            with tracer.own_work():
                if run:
                    run.finish(value)
                if statement and starts:
                    self.run = _Run(tracer, statement, frame, scope)

    def _within_budget(self, frame: types.FrameType, statement: Statement) -> bool:
        tracer, node = self.tracer, statement.node
        if (runs := tracer.runs[node]) < MAX_RUNS and tracer.bytes[node] < MAX_BYTES:
            tracer.runs[node] = runs + 1
            return True
        if runs <= MAX_RUNS:
            where = f"{shown(frame.f_code.co_filename)}:{statement.line}"
            gap = f"Only the first {tracer.runs[node]:,} runs of {where} are traced."
            tracer.recorder.gaps.append(gap)
            if tracer.bytes[node]:
                tracer.recorder.session.notes.append(gap)
            tracer.runs[node] = MAX_RUNS + 1
        return False


class _Run:
    """One execution of one statement."""

    def __init__(self, tracer: LineTracer, statement: Statement, frame: types.FrameType, scope: dict[str, Any]) -> None:
        self.tracer = tracer
        self.statement = statement
        self.returned: list[Any] = []
        self.scope, self.module, recorder = scope, frame.f_globals, tracer.recorder
        self.values = self._look_up(statement.reads)
        call = look_up(statement.assigned_call, scope, self.module) if statement.assigned_call else None
        # If it allocates: the arrays that are already in the containers which it assigns to.
        allocates = id(call) in _ALLOCATORS
        self.older = tracer.contents(self._look_up(statement.writes)).arrays if allocates else None
        self.read = tracer.contents(self.values)
        self.inputs: list[Seen] = []
        self.given = NO_SPECIALS
        if tensors := [tensor for _, tensor in self.read.arrays]:
            self.inputs, self.given = [Seen(short_digest(tensor)) for tensor in tensors], specials(tensors)
            tracer.bytes[statement.node] += sum(tensor.nbytes for tensor in tensors)
        self.foreign_steps = recorder.count - tracer.own_steps
        self._code = frame.f_code
        if not recorder.is_plain and (folder := recorder.wanted(self.step, self.inputs)):
            self._save(folder)

    @functools.cached_property
    def step(self) -> Step:
        """Made when it is needed, since a statement that writes no array is no step."""
        source, function = f"{shown(self._code.co_filename)}:{self.statement.line}", self._code.co_qualname
        return Step(self.statement.op, source, function.replace("<module>", ""), args=self.read.rest, is_statement=True)

    def finish(self, returned: Any) -> None:
        written = self._written(returned)
        if not written:
            return
        tracer, step = self.tracer, self.step
        if fresh := self._allocated(written):
            step.kind, step.reads_unseen = "empty", True
            for array in fresh:
                # Otherwise whatever the memory held would make the digests of a half-filled array vary.
                array.fill(np.nan if array.dtype.kind in "fc" else 0)
            written = []
        from_calls = tracer.contents([np.float64(x) if type(x) is float else x for x in self.returned])
        inputs = self.inputs + [Seen(short_digest(tensor)) for _, tensor in from_calls.arrays]
        step.args += from_calls.rest if self.returned else ""
        step.random = "random" in step.op or "rng" in step.op
        hidden = self.read.opaque or from_calls.opaque or _READS_FILES.search(step.op)
        if hidden or tracer.recorder.count - tracer.own_steps != self.foreign_steps:
            step.kind = "opaque"
        called = specials(tensor for _, tensor in from_calls.arrays)
        given = (self.given[0] or called[0], self.given[1] or called[1])
        reruns = Reruns(in_float64=self._in_float64)
        replacements = tracer.recorder.add(step, inputs, [tensor for _, tensor in written], lambda: given, reruns)
        tracer.own_steps += 1
        for (array, _), values in zip(written, replacements, strict=False):
            if values is not None:
                self._overwrite(array, values)

    def _look_up(self, references: Iterable[Reference]) -> list[Any]:
        return [look_up(reference, self.scope, self.module) for reference in references]

    def _allocated(self, written: list[tuple[Any, Tensor]]) -> list[Any]:
        if self.older is None:
            return []
        older = {id(array) for array, _ in self.older}
        return [x for x, _ in written if type(x) is np.ndarray and x.flags.owndata and id(x) not in older]

    def _overwrite(self, old: Any, values: Array) -> None:
        if isinstance(old, np.generic | float):
            new = type(old)(values.view(np.asarray(old).dtype).reshape(())[()])
            for reference in self.statement.writes:
                rebind(reference, self.scope, self.module, old, new)
        elif isinstance(old, Columns):
            old.overwrite(values)
        elif isinstance(old, np.ndarray) and old.flags.writeable:
            _copy_by_rows(values.view(old.dtype.newbyteorder("=")), np.asarray(old))

    def _written(self, returned: Any) -> list[tuple[Any, Tensor]]:
        node = self.statement.node
        yields = isinstance(node, ast.Expr) and isinstance(node.value, ast.Yield)
        if isinstance(node, ast.Expr) and not yields:
            arrays = self.tracer.contents(self.values).arrays
            before = {seen.digest for seen in self.inputs}
            return [(array, tensor) for array, tensor in arrays if short_digest(tensor) not in before]
        values = self._look_up(self.statement.writes)
        values += [returned] if yields or isinstance(node, ast.Return) else []
        written = self.tracer.contents(values).arrays
        # A bare float may be the time of day. One that was computed from data is a result.
        if self.read.arrays or (self.read.has_collection and not self.read.opaque):
            written += [(x, ArrayTensor(np.asarray(x), DTYPES["float64"])) for x in values if type(x) is float]
        return written

    def _in_float64(self) -> list[Tensor]:
        """Evaluate an assignment's right side again on wider copies. Only arrays and numbers are safe to use twice."""
        node = self.statement.node
        names = self._names()
        plain = (np.ndarray, np.generic, int, float, types.ModuleType)
        if not isinstance(node, ast.Assign | ast.Return) or node.value is None or self.step.random:
            return []
        if not all(isinstance(value, plain) for value in names.values()) or self.returned:
            return []
        if any(reference[0] in names for reference in self.statement.writes):
            return []
        if any(
            isinstance(value, types.ModuleType) and value.__name__ not in ("numpy", "math") for value in names.values()
        ):
            return []
        wide = {name: _widened(value) for name, value in names.items()}
        result = eval(compile(ast.Expression(node.value), "<rerun>", "eval"), wide)
        return [tensor for _, tensor in self.tracer.contents([result]).arrays]

    def _names(self) -> dict[str, Any]:
        found = {name: look_up((name,), self.scope, self.module) for name, *_ in self.statement.reads}
        return {name: value for name, value in found.items() if value is not MISSING}

    def _save(self, folder: Path) -> None:
        node, names = self.statement.node, self._names()
        modules = {name: value for name, value in names.items() if isinstance(value, types.ModuleType)}
        data = {name: value for name, value in names.items() if name not in modules}
        if isinstance(node, ast.Return) and node.value:
            statement, results = f"result = {ast.unparse(node.value)}", "result"
        else:
            statement, results = ast.unparse(node), ", ".join(map(".".join, self.statement.writes))
        try:
            (folder / "inputs.pickle").write_bytes(pickle.dumps(data))
        except (pickle.PicklingError, TypeError, AttributeError):
            return
        imports = "".join(f"\nimport {module.__name__} as {name}" for name, module in modules.items())
        body = "inputs = pickle.loads((HERE / 'inputs.pickle').read_bytes())\n"
        body += "".join(f"{name} = inputs[{name!r}]\n" for name in data)
        save_source(folder, "numpy", f"import pickle{imports}", f"{body}{statement}\nreturn [{results}]")


def _tell_caller(tracer: LineTracer, frame: types.FrameType, value: Any) -> None:
    """What a traced function returns is an input of the statement that called it, and not that statement's work."""
    caller = frame.f_back
    while caller is not None and caller not in tracer.frames:
        caller = caller.f_back
    if caller is not None and (run := tracer.frames[caller].run) and len(run.returned) < 1000:
        run.returned.append(value)


def _copy_by_rows(source: Array, target: Array) -> None:
    """Into another layout, a block that stays in the cache is copied several times as fast as a large array is."""
    if target.flags.c_contiguous:
        target[...] = source
        return
    step = max(_BLOCK_BYTES // target[0].nbytes, _FEWEST_ROWS)
    for start in range(0, len(target), step):
        target[start : start + step] = source[start : start + step]


def _widened(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.astype(np.float64 if value.dtype.kind == "f" else value.dtype)
    return value
