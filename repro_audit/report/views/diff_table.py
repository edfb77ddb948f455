"""The report on many tensors: a table of them, worst first, and the ops of the suite that moved."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from repro_audit.compare.results import Comparison, TensorDiff
from repro_audit.report.document import Block, Case, Cell, Heading, Table, Text, Tone
from repro_audit.report.text import count, some
from repro_audit.report.views.diff_values import is_printed, values_table
from repro_audit.report.views.diff_words import name_text, problem_text, rank_text, share_text, short_figure, summary

TABLE_ROWS = 15
ENTRY_ROWS = 10
_LISTS: tuple[tuple[str, Tone, int], ...] = ("Only in A", "bad", 8), ("Only in B", "bad", 8), ("Identical", "dim", 3)
_ENTRY_WIDTH = 200
_FAR_SCALE_ULP = 1024


def tensor_table(comparison: Comparison, limit: int | None = TABLE_ROWS) -> Table:
    """The tensors that are not identical, worst first."""
    return table_of(comparison.moved, limit)


def printed_values(comparison: Comparison, limit: int | None, sides: tuple[str, str] = ("A", "B")) -> list[Block]:
    """The old and new values of a script's printed numbers, to go before the table of distances."""
    printed = [tensor for tensor in comparison.moved[:limit] if is_printed(tensor)]
    return [values_table(printed, limit, sides)] if printed and len(comparison.tensors) > 1 else []


def table_of(tensors: Sequence[TensorDiff], limit: int | None) -> Table:
    notes = [_note(tensor) for tensor in tensors]
    noted, printed = any(notes), list(map(is_printed, tensors))
    far = any(printed) or _far_apart(tensors)
    figures = [">max diff", ">RMS/A"] if far else [">median", ">p99", ">max ULP"]
    # A printed number has lost digits, so its distance in float64's ULPs says nothing.
    in_ulps = not (printed and all(printed))
    rows = []
    for tensor, note, is_text in zip(tensors, notes, printed, strict=True):
        *cells, scale_ulp = _cells(tensor.in_real_format, far)
        rows.append([*cells, *[Cell("-") if is_text else scale_ulp] * in_ulps, *[note] * noted])
    return Table(["tensor", ">differ", *figures, *[">scale ULP"] * in_ulps, *[""] * noted], rows, limit)


def name_lists(comparison: Comparison, everything: bool) -> list[Block]:
    """The tensors that have no figures to put in a table."""
    lists: dict[str | None, list[str]] = {"only-in-a": [], "only-in-b": [], "identical": []}
    for tensor in comparison.tensors:
        lists.get(tensor.problem or tensor.verdict, []).append(tensor.name)
    return [
        Text(f"{title}: {some(names, len(names) if everything else limit)}", tone)
        for (title, tone, limit), names in zip(_LISTS, lists.values(), strict=True)
        if names
    ]


def moved_ops(tensors: Iterable[TensorDiff]) -> list[Block]:
    """For tensors named FRAMEWORK.OP.DTYPE: every op that is not identical, by framework."""
    compared: defaultdict[str, set[str]] = defaultdict(set)
    moved: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for tensor in tensors:
        framework, op, *_ = *tensor.name.split("."), ""
        if tensor.dtype_a and tensor.dtype_b:
            compared[framework].add(op)
            if tensor.verdict != "identical":
                moved[framework][op] = None
    lines = [
        Text(f"{framework}: {len(moved[framework])} of {count(len(ops), 'op')}: {', '.join(moved[framework])}")
        if moved.get(framework)
        else Text(f"{framework}: none of {count(len(ops), 'op')}", "dim")
        for framework, ops in compared.items()
    ]
    return [Heading("Ops that moved"), *lines] if moved else []


def other_entries(comparison: Comparison, limit: int | None = ENTRY_ROWS) -> list[Block]:
    """The entries that are not tensors, and differ."""
    rows = [[entry.name, *_excerpts(entry.a, entry.b)] for entry in comparison.others]
    return [Heading("Other entries that differ"), Table(["entry", "A", "B"], rows, limit)] if rows else []


def cases_of(comparison: Comparison, prefix: str = "") -> list[Case]:
    """A JUnit case for each tensor, and for each other entry that differs."""
    return [
        *(
            Case(prefix + tensor.name, "failed", summary(tensor))
            if tensor.verdict == "different"
            else Case(prefix + tensor.name, "passed")
            for tensor in comparison.tensors
        ),
        *(
            Case(prefix + entry.name, "failed", " against ".join(_excerpts(entry.a, entry.b)))
            for entry in comparison.others
        ),
        *(Case(prefix + name, "skipped", "left out by --only or --ignore") for name in comparison.skipped),
    ]


def _far_apart(tensors: Sequence[TensorDiff]) -> bool:
    """Whether most moved by far more than rounding, as in training. ULPs of single elements then say little."""
    measured = [tensor.in_real_format for tensor in tensors if tensor.mismatches]
    return 2 * sum((tensor.max_scale_ulp or 0) > _FAR_SCALE_ULP for tensor in measured) > len(measured)


def _cells(tensor: TensorDiff, far: bool) -> Sequence[Cell]:
    name = Cell(name_text(tensor), "plain" if tensor.verdict == "different" else "dim")
    if tensor.mismatches is None or not tensor.elements:
        return [name, *[Cell("-")] * (4 if far else 5)]
    share = Cell(share_text(tensor.mismatches, tensor.elements), order=tensor.mismatches / tensor.elements)
    if far:
        relative = tensor.rms_error / tensor.rms_a if tensor.rms_a and tensor.rms_error is not None else None
        ranks, figures = [], [tensor.max_abs, relative, tensor.max_scale_ulp]
    else:
        ranks, figures = [tensor.median_ulp, tensor.p99_ulp], [tensor.max_ulp, tensor.max_scale_ulp]
    return [
        name,
        share,
        *[Cell(rank_text(rank), order=rank) for rank in ranks],
        *[Cell(short_figure(value), order=value) for value in figures],
    ]


def _note(tensor: TensorDiff) -> Cell | str:
    unit = f"{tensor.widened.dtype} ULP" if tensor.widened else ""
    if tensor.verdict != "different":
        return Cell("; ".join(filter(None, ("passes", unit))), "good")
    problem = summary(tensor) if tensor.estimate else problem_text(tensor)
    return Cell("; ".join(filter(None, (problem, unit))), "bad") if problem else unit


def _excerpts(a: str | None, b: str | None) -> list[str]:
    """Two texts, cut so that their first difference shows."""
    if a is None or b is None or max(len(a), len(b)) <= _ENTRY_WIDTH:
        start = 0
    else:
        same = next((at for at, (left, right) in enumerate(zip(a, b, strict=False)) if left != right), None)
        start = max(0, (min(len(a), len(b)) if same is None else same) - 10)
    stop = start + _ENTRY_WIDTH
    return [
        "(absent)" if text is None else f"{'...' * (start > 0)}{text[start:stop]}{'...' * (len(text) > stop)}"
        for text in (a, b)
    ]
