"""A comparison as JSON fields. docs/comparing.md lists them."""

from typing import Any

from repro_audit.compare.judge import smallest_passing
from repro_audit.compare.results import Comparison, Number, TensorDiff
from repro_audit.report.json import Ready, strict
from repro_audit.report.views.diff_context import context_data

_INTERNAL = ("samples", "hints", "heat_map", "histogram", "tolerance", "same_peak")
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
        "tolerance": tensor.tolerance.given(),
        "histogram": Ready([{"min": low, "max": high, "count": number} for low, high, number in tensor.histogram]),
        "rows": Ready(
            [
                {"index": index, "a": _number(a), "b": _number(b), "ulp": ulp, "passes": passes}
                for index, a, b, ulp, passes in tensor.rows
            ]
        ),
    }


def _number(value: Number) -> object:
    return strict([value.real, value.imag] if isinstance(value, complex) else value)
