"""What the shadows say about a difference."""

from typing import Any, Literal

from msgspec import Struct

Nature = Literal["rounding", "logic", "random", "data", "undecided"]
Side = Literal["a", "b"]

# Why an op is an origin.
Reason = Literal[
    "arguments",  # both sides run it, with other plain arguments
    "other-op",  # the other side runs another op in its place
    "operands",  # both sides run it, on other tensors
    "one-sided",  # the other side has no such op
    "missing",  # its line lacks an op that A has there
    "other-values",  # from values that both sides have, it computes one that the other side never has
    "scaled",  # its result is a multiple of the other side's
    "indices",  # it looks up other rows of a table
    "alias",  # it changes an array in place that its side had kept without a copy
    "order",  # it joins tensors in another order than the one in which they are used
    "input",  # it reads other data
    "rows",  # it picks other rows of the data
    "loader",  # it repeats or drops rows of the data
    "draw",  # it draws other random numbers
    "no-shadow",  # it cannot run in float64
    "unfollowed",  # it computes an input where no shadow follows it
    "compiled",  # compiled code gave another result than its graph does
    "python",  # an argument was computed in Python, from a rounded value
    "rounded-constant",  # a constant or an input is the other side's, rounded
    "hidden",  # the same op, inputs and arguments gave another result
    "creep",  # float64's own rounding has grown too large
    "error",  # the rounding error of the less accurate side enters here
    "overflow",  # that side's result is too large for its dtype
    "absorbed",  # an addition rounds much of its smaller operand away
    "leak",  # its rounding depends on elements that differ, though the exact results that are used do not
    "tie",  # a near tie fell the other way
]


class Argument(Struct):
    name: str
    a: Any
    b: Any


class Origin(Struct, kw_only=True):
    """One op at one line, however many times it ran."""

    op: str
    reason: Reason
    # Whose line this is.
    side: Side
    source: str = ""
    inner_source: str = ""
    # Where `source` is the line that made a library's layer: the line that calls it.
    called_at: str = ""
    # Where `source` computes no wrong value itself: the line at which the sides' values first differ.
    used_at: str = ""
    module: str = ""
    phase: str = ""
    # What the program calls the value, such as a buffer's name.
    label: str = ""
    arguments: list[Argument] = []
    # The op and the line that the other side has in its place.
    other_op: str = ""
    other_source: str = ""
    # Where the sides compute a value in different ways: further lines on the way to it, which could be at fault.
    or_sources: list[str] = []
    step: int | None = None
    rank: int = 0
    count: int = 1
    # False after another origin: its inputs differ already, so only its arguments show it.
    by_value: bool = True
    # For "absorbed", the share that was lost. For "tie", the relative distance between the candidates.
    # For "loader", the rows of the data set. For "scaled", the factor.
    amount: float | None = None


class LessAccurate(Struct):
    """A side that is much further from its shadow than the other is."""

    side: Side
    output: str
    # Relative RMS distances from the shadow.
    error: float
    other_error: float


class Rearranged(Struct):
    """An output whose columns, or rows, are the other side's with another sign or in another order."""

    output: str
    axis: Literal["columns", "rows"]
    negated: list[int]
    moved: list[int]


class Numbers(Struct):
    """An output with one element."""

    output: str
    a: float
    b: float


class Curve(Struct):
    """How far apart the sides are at each step."""

    # A recorded name, or empty for the optimiser's parameters.
    name: str
    steps: list[int]
    gaps: list[float]
    shadow_gaps: list[float]


class Judgement(Struct, kw_only=True):
    # None if the outputs and their shadows are the same.
    nature: Nature | None
    # The largest relative RMS distance between two outputs, and between two shadows.
    gap: float | None = None
    shadow_gap: float | None = None
    # The shadows differ only in elements that are too small to move `shadow_gap`.
    in_small_elements: bool = False
    # The output that differs most, if it is a single number.
    numbers: Numbers | None = None
    # Why the nature is undecided.
    reason: str = ""
    # For rounding, these say where the error that matters enters, if anywhere.
    origins: list[Origin] = []
    first_step: int | None = None
    step_kind: Literal["optimizer", "token", "series"] | None = None
    # The side that starts from a checkpoint, and the step of the other at which it does.
    resumed: tuple[Side, int] | None = None
    # The results that differ only because that side resumed, such as the earlier checkpoints. They are not compared.
    outside_overlap: list[str] = []
    curves: list[Curve] = []
    worse: LessAccurate | None = None
    rearranged: list[Rearranged] = []
    notes: list[str] = []
    # Why --allow-rounding does not pass this. Empty if it does.
    refusal: str = ""

    @property
    def is_fault(self) -> bool:
        """Whether the difference is known to be more than rounding."""
        return self.nature in ("logic", "random", "data")

    @property
    def is_from_sampler(self) -> bool:
        """Whether a sampler's own count shows it, which follows from the number of ranks and so cannot be luck."""
        return bool(self.origins) and self.origins[0].reason == "loader"

    @property
    def allowed(self) -> bool:
        return self.nature in (None, "rounding") and not self.refusal


def undecided(reason: str) -> Judgement:
    return Judgement(nature="undecided", reason=reason, refusal=f"The shadows cannot decide: {reason}.")
