"""Runs a job, and runs it again where the first attempt shows that it has to be run in another way."""

import shutil
import threading
from contextlib import AbstractContextManager, nullcontext
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING

from repro_audit.execute.outside import with_outside_state
from repro_audit.execute.process import Progress, run_worker
from repro_audit.execute.spec import RunSpec
from repro_audit.interface.setting import Way
from repro_audit.profiles.settings import meanings_of
from repro_audit.protocol.job import Job, Tracing
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.trace import WHOLE_TRACE

if TYPE_CHECKING:
    from repro_audit.execute.fork_server import ForkServer
    from repro_audit.execute.observe_results import Observer
    from repro_audit.results.written.watcher import FileWatcher

BY_TRACE = "The script prints and writes no result, so its op trace is compared. Printing or saving one would say more."
# The functions that were found to return nothing. Their later runs are observed from the start.
_return_nothing: set[str] = set()


class Attempts:
    def __init__(
        self, spec: RunSpec, job: Job, progress: Progress, cancelled: threading.Event | None, server: ForkServer | None
    ) -> None:
        self._server = server
        self._spec, self._job, self._progress, self._cancelled = spec, job, progress, cancelled
        self._folder = Path(job.capture)

    def manifest(self) -> Manifest:
        target = self._spec.target
        if not target.is_observed and str(target) not in _return_nothing:
            manifest, _ = self._run_compiling(None)
            if manifest.tensors or target.collect or not target.is_users_code:
                return manifest
            _return_nothing.add(str(target))
        return self._observed()

    def _observed(self) -> Manifest:
        from repro_audit.execute.observe_results import Observer

        observer = Observer(self._spec, self._folder)
        may_trace = self._spec.target.is_script and not self._spec.target.collect and not observer.untraced_imports()
        tracing = self._job.tracing or (Tracing() if may_trace and observer.seems_silent() else None)
        self._job = replace(observer.watching_prints(self._job), observed=True, tracing=tracing)
        with observer.alone(self._progress, self._cancelled):
            manifest, has_result = self._run_compiling(observer)
            if may_trace and not has_result and not tracing:
                self._job = replace(self._job, tracing=Tracing())
                manifest, has_result = self._run(observer)
        outputs = [entry for entry in manifest.tensors if entry.file or not entry.name.endswith(WHOLE_TRACE)]
        if has_result:
            return replace(manifest, tensors=outputs)
        if may_trace and len(outputs) < len(manifest.tensors) and not manifest.trace_gaps:
            return replace(manifest, notes=[*manifest.notes, BY_TRACE])
        raise observer.no_result(manifest)

    def _run_compiling(self, observer: Observer | None) -> tuple[Manifest, bool]:
        """If a function called no model that could be compiled, the function itself is compiled."""
        manifest, has_result = self._run(observer)
        compilers = {name for name, meaning in meanings_of("compile").items() if meaning.way is not Way.UNSUPPORTED}
        statuses = {row.status for row in manifest.settings if row.key == "compile" and row.framework in compilers}
        if self._spec.target.function and statuses == {"unsupported"}:
            self._job = replace(self._job, compile_target=True)
            return self._run(observer)
        return manifest, has_result

    def _run(self, observer: Observer | None) -> tuple[Manifest, bool]:
        """The manifest, and whether the run had a result other than its op trace."""
        shutil.rmtree(self._folder)
        self._folder.mkdir()
        collector = None
        if self._spec.target.collect:
            from repro_audit.execute.collect import Collector

            collector = Collector(self._spec)
        watching: AbstractContextManager[FileWatcher | None] = nullcontext()
        if observer or self._spec.protects_files:
            from repro_audit.execute.observe_results import file_watcher

            watching = file_watcher(self._spec, self._folder)
        with (
            watching as watcher,
            run_worker(self._spec, self._job, self._progress, self._cancelled, watcher, self._server) as finished,
        ):
            from repro_audit.execute.ranks import merged

            manifest = with_outside_state(merged(finished.manifests, self._folder), self._spec, finished.scratch)
            manifest = collector.added_to(manifest, self._folder) if collector else manifest
            declared = any(entry.file for entry in manifest.tensors)
            if not (observer and watcher):
                return manifest, declared
            manifest, has_result = observer.gather(finished, watcher, manifest)
            return manifest, declared or has_result
