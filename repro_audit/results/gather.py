"""Adds what a finished run printed and wrote to its capture."""

import importlib
import os
import re
import time
from collections.abc import Sequence
from copy import replace
from pathlib import Path
from typing import NamedTuple

from repro_audit.errors import AuditError
from repro_audit.profiles.secrets import Scrubber
from repro_audit.protocol.job import CHILDREN, DRAWN_IDS, STREAMS, Checkout
from repro_audit.protocol.manifest import Manifest, Settings, Target
from repro_audit.protocol.outside import seconds_earlier
from repro_audit.registry import FRAMEWORKS, frameworks_in
from repro_audit.results.printed.lookalikes import Lookalikes
from repro_audit.results.printed.native_clocks import reads_no_clock
from repro_audit.results.printed.source import Source
from repro_audit.results.printed.terminal import blocks_of, launchers_part
from repro_audit.results.printed.transcript import Reading, Transcript
from repro_audit.results.printed.volatile import Volatile, compiled_looks
from repro_audit.results.run_facts import RunFacts, last_pid
from repro_audit.results.selection import Reason, Selection
from repro_audit.results.store import ResultStore
from repro_audit.results.written.paths import Paths, random_parts
from repro_audit.results.written.watcher import FileWatcher, WrittenFile

BLIND = (
    "This run's files were found by scanning the working folder, since the system could not report them. "
    "Files written elsewhere were not seen, and any that another process wrote there meanwhile were."
)


class Observed(NamedTuple):
    """What there is to read after a run."""

    # It holds a file for each of the streams.
    scratch: Path
    watcher: FileWatcher
    pid: int
    ranks: int
    # As in `RunSpec`.
    lookalikes: dict[str, bool] | None = None
    # The `OtherDay.number` of each date that it may have been given.
    other_days: Sequence[int] = ()


class Gathered(NamedTuple):
    manifest: Manifest
    # Whether anything that was printed or written could be a result.
    has_result: bool


def prepare() -> None:
    """Do the part of `gather` that needs no output, while the workload runs."""
    compiled_looks()
    importlib.import_module("repro_audit.results.written.contents")


def gather(
    observed: Observed,
    manifest: Manifest,
    folder: Path,
    settings: Settings,
    scrubber: Scrubber,
    source: Source,
    checkout: Checkout | None = None,
) -> Gathered:
    """If the user named the results with `--collect`, only those that `--keep` names are added to them."""
    target, watcher = manifest.target, observed.watcher
    declared = bool(target.collect)
    finished, files = time.time(), watcher.files()
    log = observed.scratch / DRAWN_IDS
    ids = log.read_text(errors="replace").split() if log.exists() else []
    if files and source.habits.names_folder_at_random:
        ids += random_parts(files, watcher.working_folder, " ".join([source.fixed_text, *target.args]))
    # The ids of processes on other machines or in a container are not known.
    newest = 0 if watcher.is_blind else last_pid()
    facts = RunFacts(
        watcher.started, finished, observed.pid, newest, watcher.temporary, ids, manifest.environment | settings
    )
    facts.seconds_earlier = [0, *map(seconds_earlier, observed.other_days)]
    volatile = Volatile(facts, source.flow.time_formats(), source.habits.takes_addresses)
    store, selection = ResultStore(folder, manifest, settings), Selection(target, declared)
    no_clock = not target.runs_in_worker and reads_no_clock(_program(target, watcher.working_folder))
    lookalikes = Lookalikes(store, _seconds(manifest, facts) * observed.ranks, observed.lookalikes, no_clock)
    cleaner = _Cleaner(scrubber, watcher.working_folder, checkout)
    reading = Reading(store, selection, volatile, source, cleaner, observed.scratch, lookalikes)
    for stream in STREAMS:
        own, children = observed.scratch / stream, observed.scratch / f"{CHILDREN}-{stream}"
        if declared and not target.keep:
            if stream == "stdout" and own.stat().st_size + children.stat().st_size:
                selection.accepts("stdout: *")
            continue
        transcript = Transcript(f"{stream}:", reading, text_is_result=stream == "stdout")
        start = launchers_part(own)
        if start and selection.accepts(f"{stream}: (before the workload started)", Reason.LAUNCHER, stream):
            start = 0
        transcript.read(blocks_of(own, start), ordered=observed.ranks == 1)
        transcript.read(blocks_of(children), ordered=False)
        transcript.close()
    _add_files(files, watcher.working_folder, target, reading)
    added = len(store.tensors) + len(store.others) > len(manifest.tensors) + len(manifest.others)
    notes = [*store.notes, *selection.idle_globs(), *([BLIND] if watcher.is_blind and (added or not declared) else [])]
    recorded = {*(entry.name for entry in manifest.tensors if entry.file), *manifest.others}
    names = (*(entry.name for entry in store.tensors), *store.others) if recorded else ()
    manifest = replace(
        manifest,
        tensors=store.tensors,
        others=store.others,
        notes=notes,
        observed=added,
        observed_names=[name for name in names if name not in recorded],
        printed_decimals=min(reading.decimals or reading.scientific_decimals, default=None),
        left_out=selection.left_out(),
        lookalikes=lookalikes.found,
        runs_programs=source.runs_programs or not (target.runs_in_worker or no_clock),
    )
    return Gathered(manifest, reading.has_result)


def _program(target: Target, folder: str) -> str:
    return os.path.join(folder, target.args[0]) if os.sep in target.args[0] else target.args[0]


def _seconds(manifest: Manifest, facts: RunFacts) -> float:
    """The longest that the workload can have timed. Its own time leaves out the imports of frameworks."""
    imports_one = any(not FRAMEWORKS[name].always_loaded for name in frameworks_in(manifest.environment))
    return manifest.seconds if manifest.seconds and not imports_one else facts.finished - facts.started


def _add_files(files: dict[str, WrittenFile], working_folder: str, target: Target, reading: Reading) -> None:
    if not files:
        return
    from repro_audit.results.written.contents import add_file, with_checkpoints_whole

    files = with_checkpoints_whole(files)
    paths = Paths(Path(working_folder), files, reading.volatile, reading.source.habits.reads_pid)
    timed = reading.source.flow.timed_files()
    collected = {entry.name.partition(":")[0].removeprefix("rank0.") for entry in reading.store.tensors}
    # The order in which several processes wrote them varies. Files of one name stay in that order.
    for name, path in sorted(((reading.clean(paths.name(path)), path) for path in files), key=lambda pair: pair[0]):
        reason = Reason.DURATION if os.path.basename(path) in timed else paths.reason(path)
        if name in collected or path.endswith(".pyc"):
            continue
        # A glob may name entries of a file, and not the file.
        has_kept_part = any(glob.startswith((f"{name}:", "*")) for glob in target.keep)
        objection = reading.selection.objection(name, reason)
        if objection is None or (objection is Reason.UNDECLARED and has_kept_part):
            try:
                add_file(Path(path), name, files[path], reading)
            except OSError as error:
                raise AuditError(f"could not read {name}, which the workload wrote: {error.strerror}.") from None
        else:
            reading.selection.accepts(name, reason)


class _Cleaner:
    """Hides secrets, and writes the working folder and the home folder as they would read on any machine."""

    def __init__(self, scrubber: Scrubber, working_folder: str, checkout: Checkout | None) -> None:
        self._scrubber = scrubber
        folders = [
            (working_folder, "."),
            *([(checkout.copy, checkout.project)] if checkout else []),
            (os.path.expanduser("~"), "~"),
        ]
        self._folders = [(path, short) for path, short in folders if len(path) > 1]

    def __call__(self, text: str, key: str = "") -> str:
        text = self._scrubber.value(key.rpartition(".")[2], text) if key else self._scrubber.text(text)
        for path, short in self._folders:
            if path in text:
                text = re.sub(rf"(?<![\w/.]){re.escape(path)}(?![\w-]|\.\w)", short, text)
        return text
