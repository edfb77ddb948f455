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

    def repeat(number: int) -> Repeat | None:
        _wait_for_next_second(first)
        purpose = f"{name}{', ' * bool(name)}repeat {number} of {total}"
        capture = runs.run(replace(spec, poison=poisons[(number - 1) % len(poisons)]), purpose)
        return Repeat(number, capture) if _differs(capture, first) else None

    varies = False
    for number in range(done + 1, total):
        if found := repeat(number):
            varies = True
            yield found
    # Where the date may matter, the last repeat is on another day. If that one differs, a plain one has to agree.
    changes, tried = [], 0
    if total > 1 and not (varies or runs.has_tried_other_days):
        runs.has_tried_other_days = True
        reads = date_reads(manifest_of(first), spec.folder)
        for lines in filter(None, reads):
            poison = poisons[(total - 1) % len(poisons)]
            capture = runs.attempt(replace(spec, poison=poison, other_day=OtherDay(lines)), "with another date")
            tried += not isinstance(capture, AuditError)
            if not isinstance(capture, AuditError) and _differs(capture, first):
                changes.append((lines, capture))
    if (changes or (done < total and not tried)) and (found := repeat(total)):
        yield found
        return
    for lines, capture in changes:
        if lines is reads.seeding:
            runs.date_lines = lines
            runs.notes.append(
                f"A seed comes from the date or the time, at {', '.join(lines)}. Runs that are close together agree, "
                "but one that was given another date there does not. Use a fixed seed."
            )
            yield Repeat(total, capture)
        else:
            runs.notes.append(
                f"The results depend on the date, read at {', '.join(lines)}: another date there gave others. "
                "Pass the date in as an argument, or a later run may differ."
            )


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
