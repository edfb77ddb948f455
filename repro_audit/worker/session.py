"""Sets a worker's process up for its settings, and keeps an adapter for each framework that the workload imports."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro_audit.floats.fpu import flushing
from repro_audit.protocol.job import Job, Rank
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.broken_environment import require_numpy
from repro_audit.worker.children import watch_children
from repro_audit.worker.imports import Imports
from repro_audit.worker.outside.setup import set_up_outside
from repro_audit.worker.process_settings import prepare_process
from repro_audit.worker.restart_for_variables import restart_for_numpy
from repro_audit.worker.seeding import Entropy, seed_python
from repro_audit.worker.setting_status import SettingStatus

if TYPE_CHECKING:
    from repro_audit.storage.tensor import Tensor
    from repro_audit.suite.op_definition import Op
    from repro_audit.worker.adapter import Adapter
    from repro_audit.worker.shadow.recorder import ShadowRecorder
    from repro_audit.worker.trace.recorder import Recorder

_current: Session


def current() -> Session:
    return _current


class Session:
    """It implements `Host`."""

    def __init__(self, job: Job, rank: Rank, scratch: Path, pid: int) -> None:
        """`pid` is the worker's. A process that the workload spawns has a session too, which captures nothing."""
        global _current
        _current = self
        self.job = job
        self.rank = rank
        self.scratch = scratch
        self.pid = pid
        self.settings = job.settings
        self.notes: list[str] = []
        # What a target found out about the settings that it carries out itself.
        self.statuses: dict[str, SettingStatus] = {}
        self.frameworks: dict[str, Adapter] = {}
        self.recorder: Recorder | None = None
        self.shadows: ShadowRecorder | None = None
        self.imports = Imports()
        self._seconds_untimed = 0.0
        self._local = threading.local()

        prepare_process(self.settings)
        self.flushed_at_start = flushing()
        self.imports.watch()
        if "seed" in self.settings:
            self.entropy = Entropy(int(self.settings["seed"]))
            seed_python(int(self.settings["seed"]), self.entropy)

        # NumPy comes in only now, and so starts its threads in the mode that was set above.
        require_numpy()
        from repro_audit.worker.outputs import Outputs

        self.outputs = Outputs(Path(job.capture), rank.prefix, self.settings, self.suspend_hooks, job.stored_outputs)

    def attach(self) -> None:
        """Have the settings follow the workload into its frameworks, threads and processes."""
        for name, framework in FRAMEWORKS.items():
            self.imports.after(framework.module, functools.partial(self._adopt, name))
        threading.setprofile(self._enter_thread)
        watch_children(self)
        set_up_outside(self.job, str(self.scratch), self.rank.number, self.imports)

    def start_tracing(self) -> None:
        """Called just before the user's own code starts."""
        restart_for_numpy(self.job.emulator)
        if self.recorder:
            from repro_audit.worker.trace.lines import LineTracer

            LineTracer(self.recorder).events.start()

    def wrap(self, framework: str, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
        """One of the suite's ops, as this run's settings would have it."""
        adapter = self.frameworks[framework]
        if adapter.is_exact and not adapter.spec.has_exact_ops:
            from repro_audit.suite.exact import exact_function

            function = exact_function(op)
        return adapter.wrap(op, function)

    @contextmanager
    def suspend_hooks(self) -> Iterator[None]:
        if self.hooks_suspended():
            yield
            return
        self._local.suspended = True
        try:
            with self.untimed(), ExitStack() as stack:
                for framework in list(self.frameworks.values()):
                    stack.enter_context(framework.unhooked())
                yield
        finally:
            self._local.suspended = False

    @contextmanager
    def untimed(self) -> Iterator[None]:
        started = self.clock()
        try:
            yield
        finally:
            self._seconds_untimed += self.clock() - started

    def peek(self, value: object) -> Tensor | None:
        peeks = (framework.peek(value) for framework in self.frameworks.values())
        return next((tensor for tensor in peeks if tensor is not None), None)

    def hooks_suspended(self) -> bool:
        return getattr(self._local, "suspended", False)

    def clock(self) -> float:
        """Seconds of the workload's own time, without imports or our work."""
        return time.perf_counter() - self.imports.seconds - self._seconds_untimed

    def _adopt(self, name: str) -> None:
        framework: Adapter = FRAMEWORKS[name].load("runtime").ADAPTER(FRAMEWORKS[name], self, self.recorder)
        framework.start()
        self.frameworks[name] = framework

    def _enter_thread(self, *event: object) -> None:
        sys.setprofile(None)
        for framework in list(self.frameworks.values()):
            framework.enter_thread()
