"""The report of `accuracy`."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from repro_audit.audit.accuracy.results import Accuracy, Gate, Measurement, Sample
from repro_audit.audit.accuracy.tallies import positions
from repro_audit.registry import FRAMEWORKS
from repro_audit.report.document import Block, Case, Cell, Details, Document, Heading, Plot, Table, Text, Tone
from repro_audit.report.text import count, some

# The default table, which has up to 30 rows for each framework, fits.
ROWS = 30 * len(FRAMEWORKS)
# With no more results than this, each one's worst cases are spelt out.
FEW = 4


def data(result: Accuracy) -> dict[str, Any]:
    return {
        "verdict": result.verdict,
        "gate": result.gate,
        "results": [_result_data(measurement, result.gate) for measurement in result.results],
        "skipped": result.skipped,
        "notes": result.notes,
        "profiles": result.profiles,
        "settings": result.settings,
        "environment": result.environment,
    }


def document(result: Accuracy, everything: bool) -> Document:
    verdict, tone = _verdict(result)
    cases = [_case(measurement, result.gate) for measurement in result.results]
    cases += [Case(name, "error" if result.gate else "skipped", reason) for name, reason in result.skipped.items()]
    return Document("accuracy", verdict, tone, list(_blocks(result, everything)), cases)


def hex_float(value: float) -> str:
    """As C's %a writes it."""
    if value and math.isfinite(value):
        fraction, exponent = math.frexp(value)
        return re.sub(r"\.?0*p.*", f"p{exponent - 1:+}", (2 * fraction).hex())
    return value.hex().replace(".0p", "p")


def error_text(error: float | None) -> str:
    return "-" if error is None else f"{error:.3f}" if error < 1e4 else f"{error:.3g}"


def _result_data(measurement: Measurement, gate: Gate | None) -> dict[str, Any]:
    tally = measurement.tally
    return {
        "op": measurement.op,
        "framework": measurement.framework,
        "dtype": measurement.dtype,
        "inputs": tally.inputs,
        "exhaustive": measurement.exhaustive,
        "unit": measurement.unit,
        "max_error": tally.max_error,
        "worst_input": _where(tally.worst) if tally.worst and tally.worst.inputs else None,
        "measured": tally.measured,
        "misrounded": tally.misrounded,
        "flushed": tally.flushed,
        "special": tally.special,
        "worst": _sample_data(tally.worst),
        "first_flushed": _sample_data(tally.first_flushed),
        "first_special": _sample_data(tally.first_special),
        "faults": gate.faults(tally) if gate else [],
    }


def _sample_data(sample: Sample | None) -> dict[str, Any] | None:
    if sample is None:
        return None
    place = {"inputs": [*map(hex_float, sample.inputs)]} if sample.inputs else {"index": sample.index}
    return {**place, "output": hex_float(sample.output), "correct": hex_float(sample.correct)}


def _verdict(result: Accuracy) -> tuple[str, Tone]:
    worst = max(result.results, key=lambda measurement: measurement.tally.max_error or 0)
    largest = f"largest error {error_text(worst.tally.max_error)} {worst.unit}, in {worst.name}"
    if worst.tally.max_error is None:
        largest = "no output has a finite error"
    if not result.gate:
        tallies = [measurement.tally for measurement in result.results]
        perfect = sum(not (tally.misrounded or tally.flushed or tally.special) for tally in tallies)
        summary = f"{perfect} of {len(tallies)} correctly rounded throughout; " if len(tallies) > 1 else ""
        return f"MEASURED: {summary}{largest}", "plain"
    limit, total = f"--max-error {result.gate.max_error:g}", count(len(result.results), "result")
    if result.verdict == "over-limit":
        return f"OVER THE LIMIT: {len(result.failures)} of {total} failed {limit}; {largest}", "bad"
    if result.verdict == "incomplete":
        return f"INCOMPLETE: {count(len(result.skipped), 'op')} could not run, so {limit} is not met", "warn"
    return f"WITHIN THE LIMIT: {total} met {limit}; {largest}", "good"


def _blocks(result: Accuracy, everything: bool) -> Iterator[Block]:
    if result.environment:
        yield Text(_conditions(result), "dim")
    yield _table(result, everything)
    yield Text(_legend(result), "dim")
    few = everything or len(result.results) <= FEW
    for measurement in result.results:
        details = [*_examples(measurement), *_plot(measurement)]
        if few:
            yield from [Heading(measurement.name), *details] if len(result.results) > 1 else details
        else:
            yield Details(measurement.name, details)
    if not few:
        yield Text("--all spells out each one's worst cases, and --html plots error against input.", "dim")
    for fault in sorted({fault for failure in result.failures for fault in _faults(failure, result.gate)} - {"error"}):
        what = "Flushed subnormals" if fault == "flushed" else "Wrong special values"
        if result.gate and fault in result.gate.allow:
            yield Text(f"{what} fail in spite of --allow where an op has no other result to measure.", "warn")
        else:
            yield Text(f"{what} fail any limit. To accept them, pass --allow {fault}.", "warn")
    if result.skipped:
        yield Table(("could not run", "reason"), [*result.skipped.items()], None if everything else 10)
    yield from (Text(note, "warn") for note in result.notes)


def _conditions(result: Accuracy) -> str:
    facts = result.environment
    names = dict.fromkeys(FRAMEWORKS[measurement.framework].module for measurement in result.results)
    parts = [facts.get("gpu.model") or facts.get("cpu.model", "")]
    parts.append(", ".join(f"{name} {facts.get(f'version.{name}', '')}" for name in names))
    parts.append(f"profile {' + '.join(result.profiles) or 'default'}")
    for status in ("applied", "emulated"):
        if keys := dict.fromkeys(row.key for row in result.settings if row.status == status):
            parts.append(f"{status}: {some(list(keys))}")
    return "; ".join(filter(None, parts))


def _table(result: Accuracy, everything: bool) -> Table:
    # Failures come first, so that the limit on rows cannot hide one.
    ordered = sorted(result.results, key=lambda measurement: not _faults(measurement, result.gate))
    columns = ["op", "framework", "dtype", ">inputs", ">max error", "at", ">misrounded", ">flushed", ">special"]
    return Table(columns, [_row(measurement, result.gate) for measurement in ordered], None if everything else ROWS)


def _row(measurement: Measurement, gate: Gate | None) -> list[str | Cell]:
    tally, faults = measurement.tally, _faults(measurement, gate)
    share = tally.misrounded / max(tally.measured, 1)

    def counted(number: int, fault: str) -> Cell:
        return Cell(f"{number:,}", "bad" if fault in faults else "warn" if number else "dim", number)

    return [
        measurement.op,
        measurement.framework,
        measurement.dtype,
        Cell(f"{tally.inputs:,}", order=tally.inputs),
        Cell(error_text(tally.max_error), "bad" if "error" in faults else "plain", tally.max_error or 0),
        _where(tally.worst) if tally.worst else "",
        Cell(f"{100 * share:.3g}%" if share else "none", "plain" if share else "good", share),
        counted(tally.flushed, "flushed"),
        counted(tally.special, "special"),
    ]


def _legend(result: Accuracy) -> str:
    units = {measurement.unit for measurement in result.results}
    sentences = ["Errors are in ULPs of the exact result, and correct rounding gives at most 0.5."] * ("ULP" in units)
    sentences += ["Sums and products are in ULPs of their largest exact output."] * ("scale ULP" in units)
    sentences.append("Flushed subnormals and wrong special values are counted apart.")
    if any(each.unit == "ULP" and not each.exhaustive and each.framework != "dump" for each in result.results):
        sentences.append("These inputs are a sample; --exhaustive tries them all.")
    return " ".join(sentences)


def _examples(measurement: Measurement) -> Iterator[Block]:
    tally = measurement.tally
    samples = {"largest error": tally.worst, "first flushed": tally.first_flushed, "first special": tally.first_special}
    rows = [
        (
            label,
            ", ".join(map(_both_ways, each.inputs)) or _where(each),
            _both_ways(each.output),
            _both_ways(each.correct),
        )
        for label, each in samples.items()
        if each
    ]
    if rows:
        yield Table(("", "input", "output", "correctly rounded"), rows)
        yield Text(f"{tally.misrounded:,} of {count(tally.measured, 'finite result')} are not correctly rounded.")


def _plot(measurement: Measurement) -> Iterator[Block]:
    if not measurement.tally.points:
        return
    x, errors = np.array(sorted(measurement.tally.points)).T
    along = positions(x)
    marks = np.unique(np.abs(along[:, None] - np.linspace(along[0], along[-1], 7)).argmin(0))
    ticks = [(float(along[mark]), f"{x[mark]:.3g}") for mark in marks]
    points = list(zip(along.tolist(), errors.tolist(), strict=True))
    yield Plot(f"{measurement.name}: largest error by input", points, "first input (logarithmic)", "ULP", ticks)


def _case(measurement: Measurement, gate: Gate | None) -> Case:
    tally = measurement.tally
    message = f"{tally.misrounded:,} misrounded, {tally.flushed:,} flushed, {tally.special:,} wrong special values"
    if tally.worst:
        message = f"largest error {tally.max_error!r} {measurement.unit} at {_where(tally.worst)}; {message}"
    return Case(measurement.name, "failed" if _faults(measurement, gate) else "passed", message)


def _faults(measurement: Measurement, gate: Gate | None) -> list[str]:
    return gate.faults(measurement.tally) if gate else []


def _where(sample: Sample) -> str:
    return ", ".join(map(hex_float, sample.inputs)) or f"output {sample.index}"


def _both_ways(value: float) -> str:
    return f"{hex_float(value)} ({value:.9g})" if value and math.isfinite(value) else f"{value:g}"
