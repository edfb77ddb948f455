"""How a comparison's figures are put into words."""

from collections.abc import Iterable

import numpy as np

from repro_audit.compare.results import Estimate, Number, TensorDiff
from repro_audit.floats.formats import DTYPES
from repro_audit.report.document import Tone
from repro_audit.report.text import count, shape_text

TONES: dict[str, Tone] = {
    "identical": "good",
    "within-tolerance": "good",
    "within-rounding": "good",
    "different": "bad",
}
TITLES: dict[str, str] = {
    "identical": "IDENTICAL",
    "within-tolerance": "WITHIN TOLERANCE",
    "within-rounding": "WITHIN ROUNDING",
    "different": "DIFFERENT",
}


def value_texts(values: Iterable[Number], dtype: str) -> list[str]:
    """The shortest digits that read back as each value. A format that NumPy lacks is written as float32."""
    form = DTYPES[dtype]
    if not form.inexact:
        return list(map(str, values))
    return [str(value).strip("()") for value in np.fromiter(values, form.storage if form.native else "float32")]


def figure(value: float | None) -> str:
    """Whole numbers in full, others to three digits."""
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"


def short_figure(value: float | None) -> str:
    return f"{value:.1e}" if value is not None and value >= 1e7 else figure(value)


def rank_text(distance: int | None) -> str:
    """A percentile, which from 8 up is the upper edge of a bin."""
    return "<=" * (distance is not None and distance >= 8) + short_figure(distance)


def share_text(part: int, whole: int) -> str:
    """A percentage that says 0 or 100 only when that is exact."""
    share = 100 * part / whole
    if 0 < share < 0.1 or 99.9 < share < 100:
        return "<0.1%" if share < 1 else ">99.9%"
    return f"{share:.1f}".removesuffix(".0") + "%"


def name_text(tensor: TensorDiff) -> str:
    """Both names, unless one is only the other with a prefix."""
    name, other = tensor.name, tensor.name_b
    return name if other is None or name.endswith(f".{other}") or other.endswith(f".{name}") else f"{name} = {other}"


def problem_text(tensor: TensorDiff) -> str:
    """What is wrong beyond the distances, in a few words. It is empty if nothing is."""
    if tensor.problem in ("only-in-a", "only-in-b"):
        return f"only in {tensor.problem[-1].upper()}"
    if tensor.problem == "shape":
        return f"shape {shape_text(tensor.shape)} against {shape_text(tensor.shape_b or ())}"
    if tensor.dtype_a != tensor.dtype_b:
        return f"{tensor.dtype_a} against {tensor.dtype_b}"
    if tensor.problem == "digest":
        return "digests differ"
    return f"{tensor.no_distance:,} NaN or Inf" if tensor.no_distance else ""


def distance_text(tensor: TensorDiff) -> str:
    """The largest distance, with its unit."""
    if tensor.widened:
        return f"{tensor.widened.max_ulp:,} {tensor.widened.dtype} ULP"
    return f"{tensor.max_ulp:,}{' ULP' * DTYPES[tensor.dtype].inexact}"


def estimate_text(tensor: TensorDiff, estimate: Estimate) -> str:
    """One line on a tensor of which one side has only a digest and an excerpt."""
    sample = estimate.sample
    if sample and sample.mismatches:
        size = f", by up to {distance_text(sample)}" if sample.max_ulp else ""
        return f"{sample.mismatches:,} of {sample.elements:,} sampled elements differ{size}"
    return problem_text(tensor) + (f", though not in the {sample.elements:,} sampled elements" if sample else "")


def summary(tensor: TensorDiff) -> str:
    """One tensor's outcome in one line."""
    elements = count(tensor.elements, "element")
    if tensor.verdict == "identical":
        return f"{elements} of {tensor.dtype}, bit for bit"
    if tensor.estimate:
        return estimate_text(tensor, tensor.estimate)
    if tensor.mismatches is None:
        return problem_text(tensor)
    parts = [f"{tensor.mismatches:,} of {elements} differ{'s' * (tensor.mismatches == 1)}"]
    if tensor.max_ulp:
        parts.append(f"by up to {distance_text(tensor)}")
    if tensor.failures and not tensor.tolerance.exact:
        parts.append(f"{tensor.failures:,} beyond the tolerance")
    return "; ".join(filter(None, (", ".join(parts), problem_text(tensor))))
