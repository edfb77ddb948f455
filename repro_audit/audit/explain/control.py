"""The control runs of a side, which show that it agrees with itself before anything is blamed."""

from copy import replace

from msgspec import Struct

from repro_audit.audit.tracing import checked_trace
from repro_audit.errors import AuditError
from repro_audit.execute.repeats import differing_repeats
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import POISONS, Forking, bits_of
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.job import Tracing
from repro_audit.storage.tensor import Bundle


class Control(Struct):
    choices: Settings
    plain: Bundle
    traced: Bundle | None = None
    tracing: Tracing | None = None
    disagreement: tuple[Bundle, Bundle] | None = None
    notes: list[str] = []
    # How many runs gave the bits of `plain`, with that one.
    agreeing: int = 1
    # How many of those may have been forks of one process.
    forked: int = 0
    # How many traced or shadowed runs gave other bits, and were excused because tracing can do that.
    surprises: int = 0


def add_repeats(cache: RunCache, name: str, side: Control, total: int) -> None:
    """Repeat the side until `total` runs agree, or two do not."""
    if side.disagreement:
        return
    spec = cache.spec(side.choices)
    if repeat := next(differing_repeats(cache.runs, spec, side.plain, total, done=side.agreeing, name=name), None):
        side.disagreement = side.plain, repeat.capture
    else:
        side.agreeing = max(side.agreeing, total)


def add_trace(cache: RunCache, name: str, result: Control, tracing: Tracing) -> None:
    """A traced run that gives the same bits as the plain one serves as a repeat too."""
    spec = cache.spec(result.choices)
    if not spec.target.is_traceable:
        return
    for how in (tracing, replace(tracing, coarse=True)):
        traced = cache.runs.attempt(replace(spec, tracing=how, poison=POISONS[1]), f"tracing {name}", Forking.TO_SEARCH)
        if not isinstance(traced, AuditError):
            break
        how_far = "even by module and source line" if how.coarse else "op by op"
        result.notes.append(f"{name} could not be traced {how_far}: {traced.brief}")
    else:
        return
    checked = checked_trace(cache.runs, spec, how, traced, result.plain)
    result.traced, result.tracing = checked.capture, checked.tracing
    # A traced run that happens to agree does not undo a disagreement that was seen before it.
    result.disagreement = checked.disagreement or result.disagreement
    result.surprises += bits_of(traced) != bits_of(result.plain)
    result.agreeing += not checked.disagreement
    result.notes += filter(None, [checked.note])
    if not checked.faithful:
        result.tracing = None
