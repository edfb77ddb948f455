"""What an accuracy audit found."""

from typing import Literal

from msgspec import Struct

from repro_audit.protocol.manifest import SettingReport

Allowance = Literal["flushed", "special"]
Unit = Literal["ULP", "scale ULP"]


class Sample(Struct):
    """One evaluation. A sum has no single input, so it gives the flat `index` of its output."""

    inputs: tuple[float, ...]
    output: float
    correct: float
    index: int | None = None


class Tally(Struct):
    inputs: int = 0
    # Those with an error: finite results, apart from the flushed and special ones below.
    measured: int = 0
    misrounded: int = 0
    flushed: int = 0
    special: int = 0
    max_error: float | None = None
    worst: Sample | None = None
    first_flushed: Sample | None = None
    first_special: Sample | None = None
    # The largest error in each of a few hundred stretches of the first input, as (input, error).
    points: list[tuple[float, float]] = []


class Measurement(Struct):
    op: str
    # A framework, or `dump` for outputs read from a file.
    framework: str
    dtype: str
    tally: Tally
    unit: Unit = "ULP"
    exhaustive: bool = False

    @property
    def name(self) -> str:
        return f"{self.framework}.{self.op}.{self.dtype}"


class Gate(Struct, frozen=True):
    max_error: float
    allow: tuple[Allowance, ...] = ()

    def faults(self, tally: Tally) -> list[str]:
        """Why this fails. A wrong special value or a flushed subnormal has no error, and so is within no limit."""
        found = {
            "error": tally.max_error is not None and tally.max_error > self.max_error,
            "special": tally.special > 0,
            "flushed": tally.flushed > 0,
        }
        # An op that gives nothing but NaN, say, has not met a limit.
        allowed = self.allow if tally.measured else ()
        return [fault for fault, present in found.items() if present and fault not in allowed]


class Accuracy(Struct):
    results: list[Measurement]
    gate: Gate | None = None
    # Ops that could not run, with the reason.
    skipped: dict[str, str] = {}
    notes: list[str] = []
    profiles: tuple[str, ...] = ()
    settings: list[SettingReport] = []
    environment: dict[str, str] = {}

    @property
    def failures(self) -> list[Measurement]:
        return [result for result in self.results if self.gate and self.gate.faults(result.tally)]

    @property
    def verdict(self) -> Literal["measured", "within-limit", "over-limit", "incomplete"]:
        if not self.gate:
            return "measured"
        return "over-limit" if self.failures else "incomplete" if self.skipped else "within-limit"


class Closeness(Struct):
    max_error: float | None
    misrounded: int
    # Flushed subnormals and wrong special values, which have no error.
    lost: int


class Closer(Struct):
    """Which of two captures is closer to the exact value of one tensor."""

    name: str
    side: Literal["a", "b", "neither"]
    unit: Unit
    a: Closeness
    b: Closeness
