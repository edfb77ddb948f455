"""The one loop that repeats a run, to see whether it gives the same bits again."""

import datetime
import time
from collections.abc import Iterator, Sequence
from copy import replace
from typing import TYPE_CHECKING, NamedTuple

from repro_audit.errors import AuditError
from repro_audit.execute.date_reads import date_reads
from repro_audit.execute.runs import POISONS, Runs, bits_of, discard, manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.outside import OtherDay

if TYPE_CHECKING:
    from repro_audit.storage.tensor import Bundle


class Repeat(NamedTuple):
    # Counted from 1, which is the first run.
    number: int
    capture: Bundle


def differing_repeats(
    runs: Runs,
    spec: RunSpec,
    first: Bundle,
    total: int,
    *,
    done: int = 1,
    name: str = "",
    poisons: Sequence[int] = POISONS,
) -> Iterator[Repeat]:
    """Repeat `spec` until there have been `total` runs, and yield each one whose bits differ from those of `first`.

    `done` runs have been made already. Repeats go one at a time, because a busy machine can hide a race, and only when
    the caller asks for the next. Fresh memory is filled with each of `poisons` in turn.
    """
    varies = False
    for number in range(done + 1, total + 1):
        _wait_for_next_second(first)
        purpose = f"{name}{', ' * bool(name)}repeat {number} of {total}"
        capture = runs.run(replace(spec, poison=poisons[(number - 1) % len(poisons)]), purpose)
        if _differs(capture, first):
            varies = True
            yield Repeat(number, capture)
    if total > 1 and not (varies or runs.has_tried_other_days):
        runs.has_tried_other_days = True
        if other := _seeded_by_another_date(runs, spec, first):
            yield Repeat(total, other)


def _seeded_by_another_date(runs: Runs, spec: RunSpec, first: Bundle) -> Bundle | None:
    """A run whose bits differ because its seed came from another date. Other uses of the date get a note."""
    reads = date_reads(manifest_of(first), spec.folder)
    # These lines get no other date, since a wrong age or cutoff that is sent to a server cannot be taken back.
    if reads.computing:
        runs.notes.append(
            f"The workload computes with the date, read at {', '.join(reads.computing)}. "
            "If that reaches a result, a later run will differ, so pass the date in as an argument."
        )
    if not reads.seeding:
        return None
    other = runs.attempt(replace(spec, other_day=OtherDay(reads.seeding)), "with another date")
    where = ", ".join(reads.seeding)
    if isinstance(other, AuditError):
        runs.notes.append(
            f"A seed may come from the date or the time, at {where}, and then a later run will differ. "
            "The run with another date that was to test this failed."
        )
    elif _differs(other, first):
        runs.date_lines = reads.seeding
        runs.notes.append(
            f"A seed comes from the date or the time, at {where}. Runs that are close together agree, "
            "but one that was given another date there does not. Use a fixed seed."
        )
        return other
    return None


def _differs(capture: Bundle, first: Bundle) -> bool:
    """A capture that does not is discarded."""
    if bits_of(capture) != bits_of(first):
        return True
    discard(capture)
    return False


def _wait_for_next_second(first: Bundle) -> None:
    """Two runs of a program with `srand(time(NULL))` agree if they start in the same second."""
    manifest = manifest_of(first)
    if manifest.runs_programs and manifest.created:
        time.sleep(min(1, max(0, datetime.datetime.fromisoformat(manifest.created).timestamp() + 1.02 - time.time())))
