"""Repeats a side before anything is blamed, and gets its trace on the way."""

from copy import replace

from msgspec import Struct

from repro_audit.audit.tracing import checked_trace
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import POISONS, bits_of, discard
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


def control(
    cache: RunCache, name: str, choices: Settings, plain: Bundle, repeats: int, tracing: Tracing | None
) -> Control:
    """A traced run that gives the same bits as the plain one serves as a repeat too."""
    result = Control(choices, plain)
    # Each of the suite's outputs is one op's, so it needs no trace, and a program can have none.
    if tracing and cache.base.target.kind not in ("suite", "exec"):
        _trace(cache, name, result, tracing)
    for number in range(2 if result.traced else 1, repeats):
        if result.disagreement:
            break
        again = cache.run(choices, f"repeating {name}", POISONS[number % 2])
        if bits_of(again) != bits_of(plain):
            result.disagreement = plain, again
        else:
            discard(again)
    return result


def _trace(cache: RunCache, name: str, result: Control, tracing: Tracing) -> None:
    spec = cache.spec(result.choices)
    for how in (tracing, replace(tracing, coarse=True)):
        traced = cache.runs.attempt(replace(spec, tracing=how, poison=POISONS[1]), f"tracing {name}")
        if not isinstance(traced, AuditError):
            break
        how_far = "even by module and source line" if how.coarse else "op by op"
        result.notes.append(f"{name} could not be traced {how_far}: {str(traced).strip().splitlines()[-1]}")
    else:
        return
    checked = checked_trace(cache.runs, spec, how, traced, result.plain)
    result.traced, result.tracing, result.disagreement = checked.capture, checked.tracing, checked.disagreement
    result.notes += filter(None, [checked.note])
    if not checked.faithful:
        result.tracing = None
