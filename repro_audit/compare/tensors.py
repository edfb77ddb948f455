"""Compares two tensors."""

from collections.abc import Iterator
from copy import replace

import numpy as np

from repro_audit.compare.judge import failing
from repro_audit.compare.kernel import Reading, finite_peak, measure
from repro_audit.compare.pair import Block, Pair, common_format
from repro_audit.compare.results import FIGURES_ONLY, USUAL, Detail, Estimate, Problem, TensorDiff
from repro_audit.compare.tally import Tally
from repro_audit.compare.tolerance import EXACT, Tolerance
from repro_audit.compare.widened import Narrowed, real_format
from repro_audit.floats.convert import decode, encode, widen
from repro_audit.floats.distance import distance
from repro_audit.floats.formats import DTYPES
from repro_audit.floats.fpu import keep_subnormals
from repro_audit.floats.tables import spacing
from repro_audit.storage.capture import DigestTensor
from repro_audit.storage.excerpts import Excerpt, excerpt_of, positions
from repro_audit.storage.tensor import Array, ArrayTensor, Tensor


def compare_tensors(
    name: str,
    a: Tensor | None,
    b: Tensor | None,
    tolerance: Tolerance = EXACT,
    detail: Detail = USUAL,
    threads: int | None = None,
) -> TensorDiff:
    """A is the reference, and None stands for a side that lacks the tensor. A damaged tensor is an AuditError."""
    result = _unmeasured(name, a, b, tolerance)
    with keep_subnormals(), np.errstate(all="ignore"):
        if a is None or b is None:
            _fail(result, "only-in-a" if b is None else "only-in-b", a, b)
        elif a.shape != b.shape:
            _fail(result, "shape", a, b)
        elif isinstance(a, DigestTensor) or isinstance(b, DigestTensor):
            if (a.dtype, a.digest()) != (b.dtype, b.digest()):
                _fail(result, "digest")
                result.estimate = _estimate(name, a, b, detail.rows) if detail.rows else None
        elif not same_bits(pair := Pair(a, b, threads)):
            _measure(result, pair, detail.rows)
            result.widened = _in_real_format(result, a, b) if detail.rows and result.max_ulp else None
    if a and b and result.verdict != "identical":
        examine(result, a, b, hints=detail.hints > 0, heat_map=detail.heat_maps > 0)
    return result


def tensors_agree(a: Tensor | None, b: Tensor | None, tolerance: Tolerance) -> bool:
    """Whether `compare_tensors` would pass. It stops at the first failure."""
    if a is None or b is None or isinstance(a, DigestTensor) or isinstance(b, DigestTensor):
        return compare_tensors("", a, b, tolerance, FIGURES_ONLY).verdict != "different"
    if a.shape != b.shape or (a.dtype != b.dtype and not tolerance.allow_cast):
        return False
    if same_bits(pair := Pair(a, b)):
        return True
    if tolerance.exact:
        return False
    with keep_subnormals(), np.errstate(all="ignore"):
        return not any(fails is not None and fails.any() for _, fails in _judged(pair, tolerance, 0, figures=False))


def same_bits(pair: Pair) -> bool:
    """Stops at the first difference. If there is none, both digests have been verified."""
    return pair.a.dtype == pair.b.dtype and all(pair.scan(_equal, verify=True))


def examine(result: TensorDiff, a: Tensor, b: Tensor, *, hints: bool, heat_map: bool) -> None:
    """Add what takes a further look at two tensors that differ."""
    if not (hints or heat_map) or isinstance(a, DigestTensor) or isinstance(b, DigestTensor):
        return
    from repro_audit.compare.heat_map import heat_map_of
    from repro_audit.compare.hints import find_hints

    with keep_subnormals(), np.errstate(all="ignore"):
        pair = Pair(a, b)
        if hints and (narrow := result.widened):
            dtype = DTYPES[narrow.dtype]
            result.hints = find_hints(Pair(Narrowed(a, dtype), Narrowed(b, dtype)), narrow)
        elif hints:
            result.hints = find_hints(pair, result)
        if heat_map and result.mismatches and a.size > 1:
            result.heat_map = heat_map_of(pair)


def _unmeasured(name: str, a: Tensor | None, b: Tensor | None, tolerance: Tolerance) -> TensorDiff:
    present = a or b
    assert present
    return TensorDiff(
        name=name,
        verdict="identical",
        dtype=common_format(present.dtype, (b or present).dtype).name,
        elements=present.size,
        dtype_a=a.dtype.name if a else None,
        dtype_b=b.dtype.name if b else None,
        shape_a=a.shape if a else None,
        shape_b=b.shape if b else None,
        tolerance=tolerance,
    )


def _fail(result: TensorDiff, problem: Problem, *unread: Tensor | None) -> None:
    for tensor in unread:
        if tensor and tensor.stored_digest:
            tensor.digest()
    result.verdict, result.problem = "different", problem
    result.mismatches = result.failures = result.max_ulp = result.median_ulp = result.p99_ulp = None
    result.max_abs = result.max_rel = result.max_scale_ulp = result.rms_error = None


def _equal(block: Block) -> bool:
    unit = np.uint8 if block.a.nbytes % 8 else np.uint64
    return not np.count_nonzero(block.a.view(unit) != block.b.view(unit))


def _measure(result: TensorDiff, pair: Pair, rows: int) -> None:
    dtype, tolerance, shape = pair.dtype, result.tolerance, pair.a.shape
    width = shape[-1] if shape and shape[-1] > 1 and dtype.kind != "complex" else 0
    tally = Tally(rows)
    for reading, failures in _judged(pair, tolerance, width, figures=True):
        tally.add(reading, failures)
    tally.fill(result, dtype)
    result.argmax_rows = pair.size // width if width else 0
    if pair.a.dtype != pair.b.dtype and not tolerance.allow_cast:
        result.problem = "dtype"
    result.verdict = "different" if result.problem or result.failures else "within-tolerance"


def _in_real_format(result: TensorDiff, a: Tensor, b: Tensor) -> TensorDiff | None:
    # Two NaNs that differ only in the bits that narrowing drops would be counted otherwise there.
    if result.other_nans or (dtype := real_format(a, b, result.max_ulp or 0)) is None:
        return None
    narrow = replace(result, dtype=dtype.name, tolerance=EXACT)
    _measure(narrow, Pair(Narrowed(a, dtype), Narrowed(b, dtype)), rows=0)
    samples = [
        sample._replace(
            ulp=distance(encode(decode(sample.a, a.dtype), dtype), encode(decode(sample.b, b.dtype), dtype), dtype)
        )
        for sample in result.samples
    ]
    return replace(
        narrow, verdict=result.verdict, tolerance=result.tolerance, failures=result.failures, samples=samples
    )


def _estimate(name: str, a: Tensor, b: Tensor, rows: int) -> Estimate | None:
    stored = [side.excerpt for side in (a, b) if isinstance(side, DigestTensor)]
    counts = {excerpt.values.size if excerpt else None for excerpt in stored}
    if len(counts) > 1 or (count := counts.pop()) is None:
        return None

    def excerpt(side: Tensor) -> Excerpt:
        return side.excerpt if isinstance(side, DigestTensor) and side.excerpt else excerpt_of(side, count)

    of_a, of_b = excerpt(a), excerpt(b)
    if not count:
        return Estimate(None, of_a.statistics, of_b.statistics)
    sides = ArrayTensor(of_a.values, a.dtype), ArrayTensor(of_b.values, b.dtype)
    sample = compare_tensors(name, *sides, detail=Detail(rows=rows, hints=0))
    at = positions(a.size, count)
    for figures in filter(None, (sample, sample.widened)):
        figures.samples = [each._replace(at=at[each.at]) for each in figures.samples]
    return Estimate(sample, of_a.statistics, of_b.statistics)


def _judged(pair: Pair, tolerance: Tolerance, width: int, *, figures: bool) -> Iterator[tuple[Reading, Array | None]]:
    """Each block's reading, and which of its elements fail."""
    dtype = pair.dtype
    scale_ulp = 0.0
    if tolerance.max_scale_ulp and dtype.inexact:
        peaks = pair.scan(lambda block: finite_peak(widen(block.a, dtype)))
        scale_ulp = spacing(max(peaks, default=0), dtype.component)

    def work(block: Block) -> tuple[Reading, Array | None]:
        reading = measure(block, dtype, width, figures=figures)
        return reading, failing(reading, dtype, tolerance, scale_ulp)

    return pair.scan(work, verify=True)
