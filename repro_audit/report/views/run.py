"""The report of `run`."""

import shlex
from collections import Counter
from typing import Any

from repro_audit.audit.repeat import RunResult
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import value_text
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.trace import WHOLE_TRACE
from repro_audit.report.document import Block, Case, Cell, Code, Document, Heading, Table, Text, Tone
from repro_audit.report.text import count, shape_text, some
from repro_audit.report.views import left_out
from repro_audit.report.views.diff_table import other_entries, printed_values, tensor_table
from repro_audit.report.views.outside_reads import seen_blocks, seen_data
from repro_audit.report.views.settings import settings_data, settings_table
from repro_audit.storage.capture import precision_notes

TENSORS_SHOWN = 12


def document(result: RunResult, everything: bool) -> Document:
    manifest = result.manifest
    verdict, tone = _verdict(result)
    if result.needs_seed:
        verdict, tone = f"{verdict}, but only because the profile seeds what the workload leaves unseeded", "warn"
    blocks: list[Block] = [
        Text(f"{manifest.target}, under {' + '.join(manifest.profiles)}, on {machine_text(manifest)}", "dim"),
        Text(f"Capture: {result.capture}"),
    ]
    if result.difference:
        blocks += [
            Heading("Changed between runs"),
            *printed_values(result.difference, None if everything else TENSORS_SHOWN, ("one run", "another")),
            tensor_table(result.difference, None if everything else TENSORS_SHOWN),
            *other_entries(result.difference, None if everything else TENSORS_SHOWN),
        ]
    if result.difference and manifest.observed:
        blocks.append(Text("If one of these is not a result, --leave-out GLOB leaves it out.", "dim"))
    blocks += seen_blocks(result.sources_seen, everything)
    if manifest.target.is_suite:
        blocks.append(_by_family(manifest))
    if everything or (not manifest.target.is_suite and not result.difference):
        blocks.append(_tensors(manifest, everything))
    blocks += left_out.blocks(manifest, everything)
    if manifest.settings:
        blocks.append(settings_table(manifest.settings, everything))
    if warnings := [*_notes(manifest), *_skipped(manifest, everything)]:
        blocks += [Heading("Notes"), *(Text(warning, "warn") for warning in warnings)]
    if result.difference:
        blocks += [Heading("To find the op and the fix"), Code(_explain_command(manifest, result.spec))]
    unstable = set(manifest.unstable)
    names = dict.fromkeys((*(entry.name for entry in manifest.tensors), *manifest.unstable))
    cases = [
        Case(name, "failed", "changed between runs") if name in unstable else Case(name, "passed") for name in names
    ]
    cases += [Case(name, "skipped", reason) for name, reason in manifest.skipped.items()]
    return Document("run", verdict, tone, blocks, cases)


def data(result: RunResult) -> dict[str, Any]:
    manifest = result.manifest
    unstable = set(manifest.unstable)
    fields = ("name", "dtype", "shape", "digest", "nan", "inf")
    return {
        "verdict": result.verdict,
        "capture": str(result.capture),
        "repeats": manifest.repeats,
        "seconds": manifest.seconds,
        "tensors": [
            {field: getattr(entry, field) for field in fields}
            | {"repeatable": None if result.verdict == "captured" else entry.name not in unstable}
            for entry in manifest.tensors
        ],
        "unstable": manifest.unstable,
        "settings": settings_data(manifest.settings),
        "skipped": manifest.skipped,
        "needs_seed": result.needs_seed,
        "sources": seen_data(result.sources_seen),
        "left_out": manifest.left_out,
        "notes": _notes(manifest),
        "environment": manifest.environment,
    }


def machine_text(manifest: Manifest) -> str:
    environment = manifest.environment
    return environment.get("gpu.model") or environment.get("cpu.model") or environment.get("cpu.arch", "this machine")


def _verdict(result: RunResult) -> tuple[str, Tone]:
    manifest = result.manifest
    tensors = count(len(manifest.tensors), "tensor")
    by_trace = manifest.tensors[0].file is None and manifest.tensors[0].name.endswith(WHOLE_TRACE)
    if by_trace:
        tensors = count(
            sum(entry.shape[0] for entry in manifest.tensors if entry.name.endswith(WHOLE_TRACE)), "traced value"
        )
    elif manifest.observed:
        tensors = count(
            len({*(entry.name for entry in manifest.tensors), *manifest.others, *manifest.unstable}), "result"
        )
    if result.verdict == "captured":
        return f"CAPTURED: {tensors} from one run, so repeatability was not checked", "plain"
    if result.verdict == "repeatable" and manifest.observed and not by_trace:
        return f"REPEATABLE: {manifest.repeats} runs agree in the {tensors} that they print and write", "good"
    if result.verdict == "repeatable":
        return f"REPEATABLE: {manifest.repeats} runs gave the same bits in {tensors}", "good"
    changed = "the op trace" if by_trace else f"{len(manifest.unstable):,} of {tensors}"
    return f"NOT REPEATABLE: {changed} changed between {manifest.repeats} runs", "bad"


def _by_family(manifest: Manifest) -> Table:
    from repro_audit.suite.catalog import OPS

    totals: Counter[tuple[str, str]] = Counter()
    changed: Counter[tuple[str, str]] = Counter()
    for entry in manifest.tensors:
        framework, op, _ = entry.name.split(".")[-3:]
        totals[OPS[op].family, framework] += 1
        changed[OPS[op].family, framework] += entry.name in manifest.unstable

    def cell(key: tuple[str, str]) -> Cell:
        if changed[key]:
            return Cell(f"{changed[key]} of {totals[key]} differ", "bad")
        return (
            Cell(f"{totals[key]} same" if manifest.repeats > 1 else str(totals[key]))
            if totals[key]
            else Cell("-", "dim")
        )

    families, frameworks = (list(dict.fromkeys(key[axis] for key in totals)) for axis in (0, 1))
    rows = [[Cell(family), *(cell((family, name)) for name in frameworks)] for family in families]
    return Table(["family", *(f">{name}" for name in frameworks)], rows)


def _tensors(manifest: Manifest, everything: bool) -> Table:
    rows = [[entry.name, entry.dtype, shape_text(entry.shape), entry.digest[:12]] for entry in manifest.tensors]
    return Table(["tensor", "dtype", "shape", "digest"], rows, None if everything else TENSORS_SHOWN)


def _notes(manifest: Manifest) -> list[str]:
    return [*_non_finite(manifest), *manifest.notes, *precision_notes(manifest)]


def _non_finite(manifest: Manifest) -> list[str]:
    notes = []
    for field, word in (("nan", "NaN"), ("inf", "Inf")):
        if names := [entry.name for entry in manifest.tensors if getattr(entry, field)]:
            total = sum(getattr(entry, field) for entry in manifest.tensors)
            intended = " Some of the suite's ops overflow on purpose." if manifest.target.is_suite else ""
            notes.append(f"The outputs hold {total:,} {word}, in {some(names, 2 if intended else 4)}.{intended}")
    return notes


def _skipped(manifest: Manifest, everything: bool) -> list[str]:
    lines = [f"{name} could not run: {reason}" for name, reason in manifest.skipped.items()]
    if everything or len(lines) <= 3:
        return lines
    return [*lines[:2], f"{len(lines) - 2} more ops could not run. --all shows them."]


def _explain_command(manifest: Manifest, spec: RunSpec) -> str:
    target = manifest.target
    words = [f"{target.path}:{target.function}".removesuffix(":")] if target.path else []
    if target.is_suite:
        framework, op, dtype = manifest.unstable[0].split(".")[-3:]
        words += ["--ops", f"{framework}.{op}.{dtype}"]
    words += ["--exec"] * (not target.runs_in_worker)
    words += [
        word for name, file in target.inputs.items() for word in ("--input", file if name == file else f"{name}={file}")
    ]
    words += [word for name, size in target.dims.items() for word in ("--dim", f"{name}={size}")]
    words += [word for pattern in target.collect for word in ("--collect", pattern)]
    words += [f"--keep={glob}" for glob in target.keep] + [f"--leave-out={glob}" for glob in target.leave_out]
    words += [word for key, value in manifest.requested.items() for word in ("--set", f"{key}={value_text(value)}")]
    flags = {
        "--dtype": target.dtype,
        "--shape": ",".join(map(str, target.shape or ())),
        "--byte-order": "big" if target.byte_order == "big" else "",
        "--device": spec.device,
        "--python": spec.python,
        "--launcher": manifest.environment.get("launcher", ""),
        "--cpu": spec.cpu,
    }
    words += [f"{flag}={value}" for flag, value in flags.items() if value]
    return shlex.join(["repro-audit", "explain", *words, *(["--", *target.args] if target.args else [])])
