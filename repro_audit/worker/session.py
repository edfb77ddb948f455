"""One run of one target: set the process up, run it, read the settings back, and describe what was captured."""

from __future__ import annotations

import functools
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro_audit.errors import AuditError
from repro_audit.floats.fpu import flushing
from repro_audit.profiles.settings import PROCESS, meanings_of, setting_for
from repro_audit.protocol.job import Job, Rank
from repro_audit.protocol.manifest import FORMAT, Manifest, SettingReport
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.broken import refuse_broken_framework, require_numpy
from repro_audit.worker.children import watch_children
from repro_audit.worker.distributions import imported_versions
from repro_audit.worker.imports import Imports
from repro_audit.worker.machine import describe_machine
from repro_audit.worker.process import prepare_process, read_back_process, read_back_program
from repro_audit.worker.restart import restart_for_numpy
from repro_audit.worker.seeding import Entropy, seed_python
from repro_audit.worker.sources import is_users
from repro_audit.worker.status import SettingStatus
from repro_audit.worker.variables import watch_variables

if TYPE_CHECKING:
    from repro_audit.suite.records import Op
    from repro_audit.worker.adapter import Adapter
    from repro_audit.worker.shadow.recorder import ShadowRecorder
    from repro_audit.worker.trace.recorder import Recorder

_current: Session


def current() -> Session:
    return _current


class Session:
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
        self._flushed_at_start = flushing()
        self.imports.watch()
        if "seed" in self.settings:
            self.entropy = Entropy(int(self.settings["seed"]))
            seed_python(int(self.settings["seed"]), self.entropy)

        # NumPy comes in only now, and so starts its threads in the mode that was set above.
        require_numpy()
        from repro_audit.worker.outputs import Outputs

        self.outputs = Outputs(Path(job.capture), rank.prefix, self.settings, self.suspend_hooks)

    def attach(self) -> None:
        """Have the settings follow the workload into its frameworks, threads and processes."""
        for name, framework in FRAMEWORKS.items():
            self.imports.after(framework.module, functools.partial(self._adopt, name))
        threading.setprofile(self._enter_thread)
        watch_children(self)

    def run(self) -> Manifest:
        from repro_audit.worker.targets import prepare_target

        if self.job.tracing:
            from repro_audit.worker.trace.recorder import Recorder

            self.recorder = Recorder(self, self.job.tracing)
        if self.job.shadow is not None:
            from repro_audit.worker.shadow.recorder import ShadowRecorder

            self.shadows = self.outputs.shadows = ShadowRecorder(
                Path(self.job.capture), self.rank.number, self.job.shadow
            )
        if self.job.target.runs_in_worker:
            self.attach()
        failures = _watch_threads()
        variables_read = watch_variables({key[4:] for key in self.settings if key.startswith("env.")})
        workload = prepare_target(self)

        started = self._clock()
        try:
            workload.run()
        except Exception as error:
            refuse_broken_framework(error, self.imports.failures, self.job.target)
            raise
        seconds = self._clock() - started
        if failures:
            raise failures[0]
        for known in FRAMEWORKS.values():
            self.imports.check_seen(known.module)

        if self.shadows:
            self.shadows.close()
        trace = self.recorder.close() if self.recorder else None
        with self.suspend_hooks():
            self._check_device()
            self._note_flushing()
            reports = [report for key in self.settings for report in self._read_back(key)]
            environment = describe_machine()
            for used in self.frameworks.values():
                environment |= used.environment()
            environment |= imported_versions(environment)
        workload.finish()
        tensors = list(self.outputs.tensors.entries.values())
        if self.recorder and self.job.target.is_script and not tensors and not self.job.target.collect:
            tensors += filter(None, [self.recorder.as_output()])
        return Manifest(
            format=FORMAT,
            tool=self.job.tool,
            target=self.job.target,
            settings=reports,
            environment=dict(sorted(environment.items())),
            notes=list(dict.fromkeys(self.notes)),
            skipped=self.outputs.skipped,
            seconds=max(seconds, 0.0),
            inputs=list(self.outputs.inputs.entries.values()),
            tensors=tensors,
            others=self.outputs.others,
            trace=trace,
            trace_gaps=self.recorder.gaps if self.recorder else [],
            variables_read=sorted(variables_read),
        )

    def start_tracing(self) -> None:
        """Called just before the user's own code starts."""
        restart_for_numpy(self.job.emulator)
        if self.recorder:
            self.recorder.lines.start()

    def wrap(self, framework: str, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
        """One of the suite's ops, as this run's settings would have it."""
        return self.frameworks[framework].wrap(op, function)

    @contextmanager
    def suspend_hooks(self) -> Iterator[None]:
        """Our own work in the middle of the workload's: not emulated, traced or timed."""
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
        started = self._clock()
        try:
            yield
        finally:
            self._seconds_untimed += self._clock() - started

    def hooks_suspended(self) -> bool:
        return getattr(self._local, "suspended", False)

    def _clock(self) -> float:
        return time.perf_counter() - self.imports.seconds - self._seconds_untimed

    def _adopt(self, name: str) -> None:
        framework: Adapter = FRAMEWORKS[name].load("runtime").ADAPTER(FRAMEWORKS[name], self)
        framework.start()
        self.frameworks[name] = framework

    def _enter_thread(self, *event: object) -> None:
        sys.setprofile(None)
        for framework in list(self.frameworks.values()):
            framework.enter_thread()

    def _read_back(self, key: str) -> Iterator[SettingReport]:
        row, value = setting_for(key), self.settings[key]
        findings: dict[str, SettingStatus] = {}
        if self.job.target.kind == "exec" and key != "output_dtype" and not key.startswith("ascend."):
            findings[PROCESS] = read_back_program(key, self.settings, value == row.neutral)
        elif row.process:
            findings[PROCESS] = self.statuses.get(key) or read_back_process(key, self.settings)
        if meanings_of(key):
            findings |= {name: framework.read_back(key) for name, framework in list(self.frameworks.items())}
        for name, finding in findings.items():
            yield SettingReport(key, value, name, *finding)

    def _check_device(self) -> None:
        """A run that fell back to the CPU would pass for a GPU's."""
        if self.job.device != "cuda" or self.job.target.kind == "exec":
            return
        if not any(framework.uses("cuda") for framework in self.frameworks.values()):
            if not any(framework.sees_gpu() for framework in self.frameworks.values()):
                raise AuditError(f"--device cuda: no GPU is visible to {' or '.join(self.frameworks)}.")
            raise AuditError("--device cuda: the workload never used the GPU. Give its function a `device` parameter.")

    def _note_flushing(self) -> None:
        if self.imports.flusher or (flushing() and not self._flushed_at_start):
            cause = f", on {self.imports.flusher}" if self.imports.flusher else ""
            self.notes.append(f"Flush-to-zero came on during the workload{cause}. Subnormals became zero after that.")


def _watch_threads() -> list[BaseException]:
    """What the workload's own threads die of. Python would print it and go on, without what they were to compute."""
    failures: list[BaseException] = []
    show = threading.excepthook

    def keep(event: threading.ExceptHookArgs) -> None:
        show(event)
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(event.exc_traceback))
        if isinstance(event.exc_value, Exception) and any(map(is_users, files)):
            failures.append(event.exc_value)

    threading.excepthook = keep
    return failures
