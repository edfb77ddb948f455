"""Runs a target on every worker, groups those that agree, and compares the groups."""

import itertools
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import replace
from pathlib import Path

from repro_audit.audit.fleet.cluster import Machine, machines_of
from repro_audit.audit.fleet.results import Distinction, FleetResult, Group, Row
from repro_audit.audit.fleet.workload_archive import WorkloadArchive, pack
from repro_audit.audit.repeat import CAPTURES
from repro_audit.compare.named_tensors import compare_bundles
from repro_audit.compare.results import FIGURES_ONLY
from repro_audit.compare.tolerance import Rules
from repro_audit.errors import AuditError
from repro_audit.execute.runs import POISONS, Bits, Progress, bits_of
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.workspace import workspace
from repro_audit.profiles.secrets import shown_target
from repro_audit.protocol.job import WorkloadError
from repro_audit.protocol.manifest import Manifest
from repro_audit.storage.atomic_move import place_beside
from repro_audit.storage.capture import open_capture, open_entries
from repro_audit.storage.tensor import Bundle


class _Member:
    """One worker, and what it has answered so far."""

    def __init__(self, machine: Machine, rules: Rules) -> None:
        self.machine = machine
        self.manifests: list[Manifest] = []
        self.error: AuditError | None = None
        self._rules = rules

    def bits(self, run: int = 0) -> Bits:
        every = bits_of(Bundle("", {}, self.manifests[run].others, manifest=self.manifests[run]))
        return frozenset(entry for entry in every if self._rules.selects(str(entry[0])))

    @property
    def unstable(self) -> list[str]:
        return sorted({str(e[0]) for run in range(1, len(self.manifests)) for e in self.bits() ^ self.bits(run)})


def survey(
    spec: RunSpec,
    rules: Rules,
    *,
    scheduler: str | None,
    workers: int | None,
    ship: Sequence[Path],
    repeats: int,
    output: Path | None,
    progress: Progress,
) -> FleetResult:
    if output and output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise AuditError(f"{output} exists, and is never replaced. Choose another folder.")
    with workspace() as scratch:
        workload = pack(spec.target, ship, scratch / "workload.zip")
        progress("connecting")
        with machines_of(scheduler, workers, scratch) as machines, _visiting(machines) as pool:
            members = [_Member(machine, rules) for machine in machines]
            _ask(pool, members, spec, workload, repeats, progress)
            if len(grouped := _grouped(members)) > 1:
                # A worker is blamed only if it agrees with itself, and so does a member of the largest group.
                doubted = [grouped[0][0], *itertools.chain(*grouped[1:])]
                _ask(pool, doubted, spec, workload, 2, progress)
                if grouped[0][0].error or grouped[0][0].unstable:
                    _ask(pool, grouped[0][1:], spec, workload, 2, progress)
            grouped = _grouped(members)
            progress("fetching one capture of each group")
            captures = _fetched(grouped, output)
    numbers = {member: number for number, group in enumerate(grouped, 1) for member in group}
    return FleetResult(
        target=shown_target(spec.target, spec.settings),
        profiles=spec.profiles,
        rows=[_row(member, numbers.get(member)) for member in members],
        groups=_compared(grouped, captures, rules),
        files_shipped=workload.files,
        local=scheduler is None,
        any_run_failed=any(isinstance(member.error, WorkloadError) for member in members),
        notes=_notes(members, captures, rules),
    )


@contextmanager
def _visiting(machines: list[Machine]) -> Iterator[ThreadPoolExecutor]:
    """Closing the visits ends their workloads, and so frees the pool's threads after an interrupt."""
    pool = ThreadPoolExecutor(min(len(machines), 256))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        with ThreadPoolExecutor(32) as closing:
            list(closing.map(Machine.close, machines))


def _ask(
    pool: ThreadPoolExecutor,
    members: list[_Member],
    spec: RunSpec,
    workload: WorkloadArchive,
    runs: int,
    progress: Progress,
) -> None:
    """Have each member answer until it has done so `runs` times."""
    done = itertools.count(1)

    def ask(member: _Member) -> None:
        try:
            if not member.manifests:
                member.machine.deliver(workload)
            while (number := len(member.manifests)) < runs:
                poisoned = replace(spec, poison=POISONS[number % 2] if number else 0)
                member.manifests.append(member.machine.run(poisoned, workload))
        except AuditError as error:
            member.error = error
        progress(f"{next(done)} of {len(members)} workers are done")

    progress(f"running on {len(members)} workers")
    list(pool.map(ask, members))


def _grouped(members: list[_Member]) -> list[list[_Member]]:
    groups: dict[Bits, list[_Member]] = {}
    for member in members:
        if not (member.error or member.unstable):
            groups.setdefault(member.bits(), []).append(member)
    return sorted(groups.values(), key=len, reverse=True)


def _fetched(groups: list[list[_Member]], output: Path | None) -> list[Bundle]:
    if not groups:
        return []
    parent = output.absolute().parent if output else CAPTURES
    parent.mkdir(parents=True, exist_ok=True)
    names = [f"group-{number}" for number in range(1, len(groups) + 1)]
    with workspace(parent) as scratch:
        (draft := scratch / "draft").mkdir()
        arrived = [
            any(_fetch(member, draft / name) for member in group) for name, group in zip(names, groups, strict=True)
        ]
        if output and output.is_dir() and not any(output.iterdir()):
            output.rmdir()
        folder = place_beside(draft, output or CAPTURES / f"{time.strftime('%Y%m%d-%H%M%S')}-fleet")
    return [
        replace(open_capture(folder / name) if whole else _digests_of(group[0].manifests[0]), label=name)
        for name, group, whole in zip(names, groups, arrived, strict=True)
    ]


def _fetch(member: _Member, folder: Path) -> bool:
    try:
        member.machine.fetch(replace(member.manifests[0], repeats=len(member.manifests)), folder)
    except AuditError:
        shutil.rmtree(folder, ignore_errors=True)
        return False
    return True


def _digests_of(manifest: Manifest) -> Bundle:
    tensors = open_entries(Path(), [replace(entry, file=None) for entry in manifest.tensors])
    return Bundle("", tensors, manifest.others, manifest=manifest)


def _compared(groups: list[list[_Member]], captures: list[Bundle], rules: Rules) -> list[Group]:
    return [
        Group(
            [member.machine.name for member in group],
            capture.folder,
            compare_bundles(captures[0], capture, rules) if group is not groups[0] else None,
            _distinctions(groups[0], group),
        )
        for group, capture in zip(groups, captures, strict=True)
    ]


def _distinctions(largest: list[_Member], own: list[_Member]) -> list[Distinction]:
    """A value that also occurs in the largest group cannot be what sets this one apart."""

    def values(members: list[_Member], key: str) -> list[str | None]:
        return list(dict.fromkeys(member.manifests[0].environment.get(key) for member in members))

    keys = sorted({key for member in (*largest, *own) for key in member.manifests[0].environment})
    found = (Distinction(key, values(largest, key), values(own, key)) for key in keys)
    return [each for each in found if not {*each.largest} & {*each.own}]


def _notes(members: list[_Member], captures: list[Bundle], rules: Rules) -> list[str]:
    manifests = [manifest for member in members for manifest in member.manifests]
    notes = [note for manifest in manifests for note in manifest.notes]
    if skipped := sorted({op for manifest in manifests for op in manifest.skipped}):
        notes.append(f"These ops could not run on every worker: {', '.join(skipped)}.")
    if captures:
        # Names each glob that matches nothing, and refuses outputs in which the rules leave nothing to compare.
        notes += compare_bundles(captures[0], captures[0], rules, FIGURES_ONLY).notes
    return list(dict.fromkeys(notes))


def _row(member: _Member, group: int | None) -> Row:
    machine, unstable = member.machine, member.unstable
    return Row(
        name=machine.name,
        address=machine.address,
        host=machine.host,
        status="not-repeatable" if unstable else "failed" if member.error else "answered",
        group=group,
        runs=len(member.manifests),
        error=str(member.error or ""),
        error_brief=member.error.brief if member.error else "",
        unstable=unstable,
        environment=member.manifests[0].environment if member.manifests else {},
    )
