"""The op trace in a capture: one JSON line per step, gzipped, and on request a file of the outputs' values."""

import gc
import gzip
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

TRACE = "trace.jsonl.gz"
VALUES = "trace-values.raw"
# The digest-only tensor that stands for a script which recorded nothing.
WHOLE_TRACE = "op trace"

# compute: may round. move: copies, selects or casts values. view: gives the same memory another shape.
# fused: compiled code, as one step. empty: allocates. opaque: has inputs that the trace cannot see.
Kind = Literal["compute", "move", "view", "fused", "empty", "opaque"]

# How the search inside a compiled step ended. complete: without the groups, the graph gives the op-by-op bits.
# irreducible: no further group differs by itself. same: the compiled step gives the op-by-op bits already.
Ending = Literal["complete", "irreducible", "same", "budget", "too-large", "failed"]
COMPILATIONS_PER_GRAPH = 12
COMPILATIONS_PER_RUN = 36


@dataclass(slots=True)
class Output:
    digest: str
    dtype: str
    shape: tuple[int, ...]
    # Its name in a graph, where it has one.
    name: str = ""
    # A digest that ignores the order of elements, for values that a compiler may have laid out anew.
    unordered: str = ""
    # Where its bytes start in the values file.
    offset: int | None = None
    # In a replay on a smaller batch: the digest of the other run's value, if this is exactly a slice of that.
    part_of: str = ""


@dataclass
class Gap:
    """How far a step's outputs are from another run's, given that run's inputs."""

    elements: int
    mismatches: int
    max_ulp: int | None
    median_ulp: int | None
    scale_ulp: float | None
    # Root-mean-square error against a float64 rerun: the other run's, then this one's.
    errors: tuple[float, float] | None = None


@dataclass(frozen=True)
class Member:
    """One op inside compiled code."""

    op: str
    source: str = ""
    inner_source: str = ""
    phase: str = ""
    # False if it only copies, selects or reshapes values.
    rounds: bool = True


@dataclass
class Group:
    """Ops that were seen to give other bits compiled than op by op, on the same inputs."""

    # In order of execution. The figures, the dtype and the digest are those of the last one's compiled result.
    ops: list[Member]
    gap: Gap | None
    dtype: str
    digest: str
    # How often the graph has these ops, with the same lines and shapes.
    count: int = 1
    modules: list[str] = field(default_factory=list)
    # If the compiled result is the exact one rounded once: the dtype that the op-by-op run rounds to in between.
    skipped_rounding: str = ""
    # It leads to a result for which the other side has the op-by-op value.
    confirmed: bool = False


@dataclass
class Inside:
    """What a replay found inside a compiled step that differs."""

    groups: list[Group] = field(default_factory=list)
    ending: Ending = "failed"
    error: str = ""
    ops: int = 0
    compilations: int = 0
    # Ops that lead to the difference and cannot be compiled by themselves, such as random draws.
    untested: list[Member] = field(default_factory=list)
    # A digest of the step's results when it is run op by op, and whether the other side has those values.
    op_by_op: str = ""
    other_is_op_by_op: bool = False


@dataclass(slots=True)
class Step:
    op: str
    source: str = ""
    module: str = ""
    kind: Kind = "compute"
    phase: str = ""
    # The arguments that are not tensors.
    args: str = ""
    inputs: list[str] = field(default_factory=list)
    # For each input, how many steps back it was made. 0: not by any step.
    parents: list[int] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    random: bool = False
    # Set on the first step at each place that gave an Inf, or a NaN, and was given none.
    first_inf: bool = False
    first_nan: bool = False
    # The op and the source line that allocated memory which this step read before anything had written it.
    unwritten: tuple[str, str] | None = None
    # It allocated memory, and the trace cannot see whether that is read before it is written.
    reads_unseen: bool = False
    # It is one of a compiled function's ops, run alone for the trace. The program did not use its results.
    trace_only: bool = False
    # It is a whole statement of Python, which may have read outside state as well as its inputs.
    is_statement: bool = False
    gap: Gap | None = None
    inside: Inside | None = None
    # The run carried on from the other run's values.
    reset: bool = False
    rank: int | None = None

    @property
    def content(self) -> tuple[object, ...]:
        """Steps with the same content were asked for the same calculation."""
        return (self.op, self.args, self.rank, *self.inputs)

    @property
    def place(self) -> tuple[str, ...]:
        return (self.source, self.module, self.op, self.phase)


def checked_steps(folder: Path) -> list[Step]:
    """For a worker, the steps of a capture whose trace the parent has written or validated."""
    steps = []
    with gzip.open(folder / TRACE) as file, gc_paused():
        for fields in map(json.loads, file):
            fields["outputs"] = [Output(**o | {"shape": tuple(o["shape"])}) for o in fields.get("outputs", ())]
            steps.append(Step(**fields))
    return steps


@contextmanager
def gc_paused() -> Iterator[None]:
    """Steps make no cycles, and the collector would walk millions of their lists again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
