"""Gets a trace that can be trusted, since intercepting ops can change what a framework computes."""

from copy import replace
from typing import TYPE_CHECKING, NamedTuple

from repro_audit.execute.runs import POISONS, Runs, bits_of
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.job import Tracing

if TYPE_CHECKING:
    from repro_audit.storage.tensor import Bundle

COARSER = "Tracing each op changed the outputs, so this trace is by module and source line, which did not."
UNFAITHFUL = "Even a coarse trace changed the outputs, so the trace is of a slightly different calculation."


class Traced(NamedTuple):
    capture: Bundle
    tracing: Tracing
    # A run that differs from another with the same settings and the same tracing, with that other.
    disagreement: tuple[Bundle, Bundle] | None = None
    note: str = ""
    # False if even the coarse trace changed the outputs.
    faithful: bool = True


def checked_trace(runs: Runs, spec: RunSpec, tracing: Tracing, traced: Bundle, plain: Bundle) -> Traced:
    """`traced` if its outputs are those of `plain`. If not, find out whether tracing or the workload is to blame."""
    if bits_of(traced) == bits_of(plain):
        return Traced(traced, tracing)
    for first, how in ((plain, None), (traced, tracing)):
        again = runs.run(replace(spec, tracing=how, poison=POISONS[1]), "checking the trace")
        if bits_of(again) != bits_of(first):
            return Traced(traced, tracing, (first, again))
    coarse = replace(tracing, coarse=True)
    retraced = runs.run(replace(spec, tracing=coarse), "a coarser trace")
    if bits_of(retraced) == bits_of(plain):
        return Traced(retraced, coarse, note=COARSER)
    return Traced(traced, tracing, note=UNFAITHFUL, faithful=False)
