"""Observes a run whose results are what it prints and writes, and decides whether it had any."""

import fcntl
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING

from repro_audit.errors import AuditError
from repro_audit.execute.process import Finished
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import Scrubber, shown_target
from repro_audit.protocol.job import MARKER, Job
from repro_audit.protocol.manifest import Manifest
from repro_audit.registry import FRAMEWORKS
from repro_audit.results.printed.source import Source
from repro_audit.results.written.seccomp import open_mark
from repro_audit.results.written.undo import undoing
from repro_audit.results.written.watcher import FileWatcher

if TYPE_CHECKING:
    from repro_audit.results.gather import Gathered

# These gain privileges when they start, which a watched process cannot.
_PRIVILEGED = {"sudo", "doas", "su", "pkexec", "singularity", "apptainer", "podman", "firejail"}
# What these do or draw is not in an op trace.
_UNTRACED_MODULES = {"concurrent", "ctypes", "multiprocessing", "random", "secrets", "subprocess", "importlib", "runpy"}
# These run a script's functions, or their own verbose ones, on threads.
_THREADED_MODULES = {"threading", "concurrent", "multiprocessing", "asyncio", "joblib", "dask", "sklearn"}
_MAY_HAVE_RESULTS = re.compile(rb"repro_audit|print|log|save|write|dump|\.to_?(?!\()|open\(|fit\(")


class Observer:
    def __init__(self, spec: RunSpec, folder: Path) -> None:
        self._spec, self._folder = spec, folder
        script = Path(spec.folder, spec.target.path)
        self._script = script if spec.target.path.endswith(".py") else None
        # A command such as `python train.py` has a source too.
        words = (Path(spec.folder, word) for word in spec.target.args[:3] if word.endswith(".py"))
        is_python = not self._script and any("python" in word for word in (spec.target.path, *spec.target.args[:1]))
        self._source = Source(next(words, None) if is_python else self._script)

    def watching_prints(self, job: Job) -> Job:
        """Watching slows every `print` a little, so it is asked for only where the source calls for it."""
        uses_threads = bool(self._source.imports & _THREADED_MODULES)
        mark = 0 if self._spec.protects_files else open_mark()
        return replace(job, uses_threads=uses_threads, bare_timings=self._source.bare_timings, open_mark=mark)

    def gather(self, finished: Finished, watcher: FileWatcher, manifest: Manifest) -> Gathered:
        from repro_audit.results.gather import Observed, gather

        spec, ranks = self._spec, len(finished.manifests)
        # A launcher may have started workers on other machines.
        watcher.is_blind |= len(watcher.workers) < ranks
        # A replay may give the date of any earlier run.
        days = range(0 if spec.watch else day.number, day.number + 1) if (day := spec.other_day) else ()
        observed = Observed(finished.scratch, watcher, finished.pid, ranks, spec.lookalikes, days)
        scrubber = Scrubber(spec.target.args, spec.settings, spec.launcher)
        return gather(observed, manifest, self._folder, spec.settings, scrubber, self._source, spec.checkout)

    def untraced_imports(self) -> list[str]:
        """The modules whose work an op trace would miss. With none, the trace can stand for a script's result."""
        traced = {
            name
            for info in FRAMEWORKS.values()
            if info.has("trace") or info.always_loaded
            for name in (info.module, *info.companions)
        }
        traced |= sys.stdlib_module_names - _UNTRACED_MODULES
        return sorted(self._source.imports - traced - {"repro_audit"})

    def seems_silent(self) -> bool:
        """Whether the first run may as well be traced, since the script is unlikely to have another result."""
        return bool(self._script and not _MAY_HAVE_RESULTS.search(self._script.read_bytes()))

    @contextmanager
    def alone(self, progress: Callable[[str], None], cancelled: threading.Event | None) -> Iterator[None]:
        """Two runs of one script would overwrite each other's files, so the later waits for the earlier."""
        descriptor = os.open(self._script or self._spec.folder, os.O_RDONLY)
        try:
            # An audit that a workload runs must not wait for the audit of that workload.
            while MARKER not in os.environ and not _locked(descriptor):
                if cancelled and cancelled.is_set():
                    raise KeyboardInterrupt
                progress("waiting for another run of the same program")
                time.sleep(0.05)
            yield
        finally:
            os.close(descriptor)

    def no_result(self, manifest: Manifest) -> AuditError:
        shown = [f"{name} ({reason})" for name, reason in manifest.left_out.items()]
        target = shown_target(self._spec.target, self._spec.settings)
        returned = "returned no tensor, and " * bool(target.function)
        lines = [f"{target} {returned}printed and wrote nothing that could be a result."]
        if shown:
            lines += [f"Left out: {', '.join(shown[:5])}{', ...' * (len(shown) > 5)}. --keep GLOB makes one a result."]
        if manifest.trace_gaps:
            lines += [f"Its op trace cannot stand in, because it stops short: {manifest.trace_gaps[0]}"]
        elif self._spec.target.is_script and (modules := self.untraced_imports()):
            lines += [f"Its op trace cannot stand in, because what {', '.join(modules[:4])} computes is not traced."]
        if target.function:
            lines += ["Return arrays or numbers, alone or in dicts, lists, tuples or dataclasses."]
        else:
            lines += ["Have it print or save its result" + ", or call repro_audit.record()" * target.is_script + "."]
        return AuditError("\n".join(lines))


@contextmanager
def file_watcher(spec: RunSpec, capture: Path) -> Iterator[FileWatcher]:
    """What a run with another date does to the user's files is taken back at the end of the block."""
    scan = any(os.path.basename(word) in _PRIVILEGED for word in (*spec.launcher.split(), *spec.target.args[:1]))
    with undoing(capture.parent) if spec.other_day else nullcontext() as undo:
        yield FileWatcher(str(capture.parent), spec.folder, scan, spec.checkout, undo)


def _locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # NFS cannot lock a file that is open for reading, and the run then goes ahead.
        return not isinstance(error, BlockingIOError)
    return True
