"""The report of `show`. It never names the path, so that git can use it as a textconv on its temporary copies."""

from collections.abc import Iterator
from typing import Any

from repro_audit.audit.show import MAX_VALUES, Description, Number, Summary
from repro_audit.floats.formats import DType
from repro_audit.protocol.manifest import Manifest
from repro_audit.report.document import Block, Case, Cell, Document, Heading, Table, Text
from repro_audit.report.text import count, left_out, shape_text, size_text, some
from repro_audit.report.views.diff_words import value_texts
from repro_audit.report.views.settings import settings_data, settings_table

ROWS = 20
SHORT_ROWS = 8
SHORT_DIGEST = 8


def document(result: Description, everything: bool) -> Document:
    size = size_text(sum(tensor.elements * tensor.dtype.itemsize for tensor in result.tensors))
    verdict = f"{result.kind[0].upper()}{result.kind[1:]}: {count(len(result.tensors), 'tensor')}, {size}"
    if result.manifest:
        verdict += ", digests verified" if all(tensor.stored for tensor in result.tensors) else ", some as digests only"
    cases = [Case(tensor.name, "passed") for tensor in result.tensors]
    return Document("show", verdict, "plain", list(_blocks(result, everything)), cases)


def data(result: Description) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "path": result.path,
        "kind": result.kind,
        "tensors": list(map(_tensor_data, result.tensors)),
        "others": result.others,
        "notes": result.notes,
    }
    if result.values:
        fields["values"] = result.values
    if manifest := result.manifest:
        shared = ("format", "tool", "created", "profiles", "environment", "repeats", "unstable", "skipped", "seconds")
        fields |= {field: getattr(manifest, field) for field in shared} | {
            "target": str(manifest.target),
            "settings": settings_data(manifest.settings),
            "inputs": list(map(_tensor_data, result.inputs)),
            "notes": manifest.notes,
            "traced": manifest.trace is not None,
        }
    return fields


def _blocks(result: Description, everything: bool) -> Iterator[Block]:
    rows, short = (None, None) if everything else (ROWS, SHORT_ROWS)
    for note in result.notes:
        note = note.replace(result.path, "this folder" if result.kind == "folder" else "this file", 1)
        yield Text(f"Note: {note.removeprefix('this file: ')}", "warn")
    if result.manifest:
        yield from _capture(result.manifest, everything)
    if result.inputs:
        yield from (Heading("Inputs"), _tensors(result.inputs, short))
    if len(result.tensors) == 1 and not result.manifest:
        yield _one(result.tensors[0])
    elif result.tensors:
        yield from (Heading("Tensors"), _tensors(result.tensors, rows))
    if result.values:
        yield from _values(result, everything)
    if result.others:
        others = [
            [name, text if everything or len(text) <= 70 else f"{text[:67]}..."] for name, text in result.others.items()
        ]
        yield from (Heading("Other entries"), Table(["", ""], others, short))


def _capture(manifest: Manifest, everything: bool) -> Iterator[Block]:
    short = None if everything else SHORT_ROWS
    facts: list[list[str | Cell]] = [
        ["target", str(manifest.target)],
        ["profiles", ", ".join(manifest.profiles)],
        ["runs", _runs(manifest, everything)],
        ["trace", "yes" if manifest.trace else ""],
        ["created", f"{manifest.created} by repro-audit {manifest.tool}".strip()],
    ]
    yield Table(["", ""], [row for row in facts if row[1]])
    if manifest.settings:
        yield from (Heading("Settings"), settings_table(manifest.settings, everything))
    if manifest.environment:
        # Variables mostly repeat the settings, so they are the ones to be left out.
        entries = sorted(manifest.environment.items(), key=lambda entry: entry[0].startswith("env."))
        yield from (Heading("Environment"), Table(["", ""], entries, None if everything else 2 * SHORT_ROWS))
    if manifest.notes:
        yield from (Heading("Notes"), Table([""], [[note] for note in manifest.notes], short))
    if manifest.skipped:
        yield from (Heading("Skipped"), Table(["", ""], list(manifest.skipped.items()), short))


def _runs(manifest: Manifest, everything: bool) -> Cell:
    if manifest.unstable:
        names = some(manifest.unstable, len(manifest.unstable) if everything else 3)
        return Cell(f"{manifest.repeats}, which disagreed on {names}", "warn")
    return Cell(f"{manifest.repeats}, which agreed" if manifest.repeats > 1 else "1")


def _one(tensor: Summary) -> Table:
    rows = [
        ["name", tensor.name],
        ["dtype", tensor.dtype.name],
        ["shape", shape_text(tensor.shape)],
        ["min", _spell(tensor.least, tensor.dtype)],
        ["max", _spell(tensor.greatest, tensor.dtype)],
        ["NaN, Inf", f"{tensor.nan:,} NaN, {tensor.inf:,} Inf" if tensor.dtype.inexact else ""],
        ["digest", tensor.digest],
    ]
    return Table(["", ""], [row for row in rows if row[1]])


def _tensors(tensors: list[Summary], limit: int | None) -> Table:
    """Short of everything, digests are cut and ranges rounded, so that a row fits a line."""
    flagged = any(tensor.nan or tensor.inf for tensor in tensors)

    def extreme(value: Number | None, dtype: DType) -> str:
        return f"{value:.4g}" if limit and isinstance(value, float) else _spell(value, dtype)

    rows: list[list[str | Cell]] = [
        [
            tensor.name,
            tensor.dtype.name,
            Cell(shape_text(tensor.shape), order=tensor.elements),
            extreme(tensor.least, tensor.dtype),
            extreme(tensor.greatest, tensor.dtype),
            *(Cell(f"{number:,}", "warn" if number else "dim") for number in (tensor.nan, tensor.inf) if flagged),
            Cell(tensor.digest[: limit and SHORT_DIGEST], "dim"),
        ]
        for tensor in tensors
    ]
    return Table(["name", "dtype", "shape", ">min", ">max", *[">NaN", ">Inf"] * flagged, "digest"], rows, limit)


def _values(result: Description, everything: bool) -> Iterator[Block]:
    (tensor,) = result.tensors
    yield Table(
        [">index", ">value"], [[str(at), _spell(value, tensor.dtype)] for at, value in enumerate(result.values)]
    )
    if hidden := tensor.elements - len(result.values):
        more = "the digest covers them" if everything else f"--all shows up to {MAX_VALUES:,}"
        yield Text(left_out(hidden, more), "dim")


def _tensor_data(tensor: Summary) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "elements": tensor.elements,
        "min": tensor.least,
        "max": tensor.greatest,
        "nan": tensor.nan if tensor.stored else None,
        "inf": tensor.inf if tensor.stored else None,
        "digest": tensor.digest,
    }


def _spell(value: Number | None, dtype: DType) -> str:
    return "" if value is None else value_texts([value], dtype.name)[0]
