"""What a comparison found."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from repro_audit.compare.metadata_diff import Context
from repro_audit.compare.tolerance import EXACT, NO_RULES, Rules, Tolerance
from repro_audit.floats.convert import decode
from repro_audit.floats.formats import DTYPES
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.storage.excerpts import Statistics
from repro_audit.storage.tensor import Array

Verdict = Literal["identical", "within-tolerance", "different"]
# Why a tensor fails, other than by its elements. Only "dtype" is measured too.
Problem = Literal["only-in-a", "only-in-b", "shape", "dtype", "digest"]
Number = bool | int | float | complex

# The kind of the hint that a difference has the size of rounding.
SMALL_DIFFERENCE = "rounding-noise"

ROWS_AT_ONCE = 8192

_SEVERITY: tuple[Verdict, ...] = ("identical", "within-tolerance", "different")


class Detail(Struct, frozen=True):
    """How much to find out beyond the verdict and the figures."""

    # Differing elements to keep for each tensor.
    rows: int = 50
    # How many of the worst tensors get hints, and how many a heat map.
    hints: int = 200
    heat_maps: int = 0


USUAL = Detail()
FIGURES_ONLY = Detail(rows=0, hints=0)
# So many rows show whether a tensor's values were printed.
FEW_ROWS = 8


class Hint(Struct):
    kind: str
    # What the bits show, in a few words that are the same for every tensor that shows it.
    claim: str
    evidence: str


class Row(NamedTuple):
    index: int  # type: ignore[assignment]
    a: Number
    b: Number
    # None where the two have no distance.
    ulp: int | None
    passes: bool


class Sample(NamedTuple):
    """Differing elements as columns, with `a` and `b` as they are stored."""

    at: Array
    a: Array
    b: Array
    ulp: Array
    measurable: Array
    failing: Array


class TensorDiff(Struct, kw_only=True):
    """A figure is None where it could not be measured. docs/comparing.md defines each one."""

    name: str
    verdict: Verdict
    # The format in which distances were measured.
    dtype: str
    elements: int
    # B's name, where it is another.
    name_b: str | None = None
    dtype_a: str | None = None
    dtype_b: str | None = None
    shape_a: tuple[int, ...] | None = None
    shape_b: tuple[int, ...] | None = None
    problem: Problem | None = None
    tolerance: Tolerance = EXACT

    mismatches: int | None = 0
    failures: int | None = 0
    no_distance: int = 0
    signed_zeros: int = 0
    other_nans: int = 0
    first_mismatch: int | None = None
    last_mismatch: int | None = None
    max_ulp: int | None = 0
    max_ulp_index: int | None = None
    median_ulp: int | None = 0
    p99_ulp: int | None = 0
    max_scale_ulp: float | None = 0.0
    max_abs: float | None = 0.0
    max_rel: float | None = 0.0
    rms_error: float | None = 0.0
    rms_a: float | None = None
    rms_b: float | None = None
    cosine: float | None = None
    # Whether A and B have the same largest finite magnitude.
    same_peak: bool = True
    # Rows along the last axis, and in how many the largest element moved.
    argmax_rows: int = 0
    argmax_changed: int = 0
    # (lowest distance, highest distance, mismatches) of each bin that is not empty.
    histogram: Sequence[tuple[int, int, int]] = ()
    # Empty, or one that holds all the rows, in index order.
    samples: Sequence[Sample] = ()
    hints: Sequence[Hint] = ()
    heat_map: Sequence[Sequence[float]] = ()
    # The same comparison with its distances in the narrower format that both sides' values were widened from.
    widened: TensorDiff | None = None
    # Set where only a digest and an excerpt of one side are known.
    estimate: Estimate | None = None

    @property
    def in_real_format(self) -> TensorDiff:
        """The figures to show and to rank by. Verdicts and tolerances use those of the stored format."""
        return self.widened or self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shape_a if self.shape_a is not None else self.shape_b or ()

    @property
    def rows(self) -> list[Row]:
        """The first differing elements, in index order. Those that fail are chosen before those that pass."""
        return self.rows_between(0, self.row_count)

    @property
    def row_count(self) -> int:
        return sum(sample.at.size for sample in self.samples)

    def row_blocks(self) -> Iterator[list[Row]]:
        """The rows, a few at a time, since a million of them would take hundreds of megabytes as objects."""
        return (self.rows_between(start, start + ROWS_AT_ONCE) for start in range(0, self.row_count, ROWS_AT_ONCE))

    def rows_between(self, start: int, stop: int) -> list[Row]:
        if not self.samples:
            return []
        (whole,) = self.samples
        sample = Sample(*(column[start:stop] for column in whole))
        with keep_subnormals():
            a = decode(sample.a, DTYPES[self.dtype_a or self.dtype]).tolist()
            b = decode(sample.b, DTYPES[self.dtype_b or self.dtype]).tolist()
        ulps = zip(sample.ulp.tolist(), sample.measurable.tolist(), strict=True)
        distances = (ulp if measurable else None for ulp, measurable in ulps)
        return list(map(Row, sample.at.tolist(), a, b, distances, (~sample.failing).tolist(), strict=False))


class Estimate(Struct):
    """The size of a change, as far as a baseline's excerpt of the tensor shows it."""

    # The sampled elements, compared. Their rows have the indices of the whole tensor. None if none was sampled.
    sample: TensorDiff | None
    a: Statistics | None
    b: Statistics | None


class OtherDiff(Struct):
    """An entry that is not a tensor and differs, as text. None on the side that lacks it."""

    name: str
    a: str | None
    b: str | None


class Comparison(Struct, kw_only=True):
    verdict: Verdict
    a: str
    b: str
    # In A's order, then those that only B has.
    tensors: list[TensorDiff]
    others: list[OtherDiff] = []
    others_compared: int = 0
    # Entries that --only and --ignore left out.
    skipped: list[str] = []
    # Set when both sides are captures.
    context: Context | None = None
    # What was assumed, and options that had no effect.
    notes: list[str] = []
    rules: Rules = NO_RULES

    @property
    def moved(self) -> list[TensorDiff]:
        """The tensors that are not identical, worst first."""
        return sorted((tensor for tensor in self.tensors if tensor.verdict != "identical"), key=_badness, reverse=True)

    def drop_size_hints(self) -> None:
        """Removes the hint that a difference may be rounding or a bug, once shadows have told which it is."""
        for tensor in self.tensors:
            tensor.hints = [hint for hint in tensor.hints if hint.kind != SMALL_DIFFERENCE]


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_SEVERITY.index, default="identical")


def _badness(tensor: TensorDiff) -> tuple[float, ...]:
    figures = ((tensor.estimate and tensor.estimate.sample) or tensor).in_real_format
    # Scale ULP comes before max ULP, which one element near zero can make huge.
    size = figures.max_ulp if figures.max_scale_ulp is None else figures.max_scale_ulp
    unmeasured = figures.mismatches is None
    return tensor.verdict == "different", figures.no_distance > 0, unmeasured, size or 0, figures.max_ulp or 0
