"""A comparison as JSON fields. docs/comparing.md lists them."""

from typing import Any

from repro_audit.compare.judge import smallest_passing
from repro_audit.compare.results import Comparison, Estimate, Number, Row, TensorDiff
from repro_audit.report.json import LongList, Ready, strict
from repro_audit.report.views.diff_context import context_data

_INTERNAL = ("samples", "hints", "heat_map", "histogram", "tolerance", "same_peak", "widened", "estimate")
_WIDENED = ("dtype", "max_ulp", "median_ulp", "p99_ulp", "max_scale_ulp")
_SAMPLED = ("elements", "mismatches", "no_distance", "max_ulp", "max_abs", "max_rel", "widened", "rows")
_PLAIN = [field for field in TensorDiff.__struct_fields__ if field not in _INTERNAL]


def comparison_data(comparison: Comparison) -> dict[str, Any]:
    choices = [] if comparison.others else smallest_passing(comparison.tensors)
    return {
        "verdict": comparison.verdict,
        "a": comparison.a,
        "b": comparison.b,
        "tensors": [tensor_data(tensor) for tensor in comparison.tensors],
        "hints": [
            {"kind": hint.kind, "tensor": tensor.name, "claim": hint.claim, "evidence": hint.evidence}
            for tensor in comparison.moved
            for hint in tensor.hints
        ],
        "smallest_passing": [choice.given() for choice in choices],
        "others": comparison.others,
        "skipped": comparison.skipped,
        "notes": comparison.notes,
        **(context_data(comparison.context) if comparison.context else {}),
    }


def tensor_data(tensor: TensorDiff) -> dict[str, Any]:
    return {
        **{field: getattr(tensor, field) for field in _PLAIN},
        "widened": tensor.widened and {field: getattr(tensor.widened, field) for field in _WIDENED},
        "estimate": tensor.estimate and _estimate_data(tensor.estimate),
        "tolerance": tensor.tolerance.given(),
        "histogram": Ready([{"min": low, "max": high, "count": number} for low, high, number in tensor.histogram]),
        "rows": LongList(lambda: map(_rows_data, tensor.row_blocks())) if tensor.row_count else [],
    }


def _rows_data(rows: list[Row]) -> list[dict[str, object]]:
    return [
        {"index": index, "a": _number(a), "b": _number(b), "ulp": ulp, "passes": passes}
        for index, a, b, ulp, passes in rows
    ]


def _estimate_data(estimate: Estimate) -> dict[str, Any]:
    sample = estimate.sample and tensor_data(estimate.sample)
    return {"sample": sample and {field: sample[field] for field in _SAMPLED}, "a": estimate.a, "b": estimate.b}


def _number(value: Number) -> object:
    return strict([value.real, value.imag] if isinstance(value, complex) else value)
