"""Joins what the ranks of one job captured. Each has already put its number before its tensors' names."""

import shutil
from copy import replace
from pathlib import Path

from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.manifest import Entry, Manifest
from repro_audit.protocol.trace import TRACE
from repro_audit.storage.tensor import FileTensor


def merged(parts: list[Manifest], folder: Path) -> Manifest:
    first = parts[0]
    if len(parts) == 1:
        return first
    environment = first.environment | {"ranks": str(len(parts))}
    for rank, part in enumerate(parts):
        environment |= {
            f"rank{rank}.{key}": text for key, text in part.environment.items() if environment.get(key) != text
        }
    # If a setting was not applied on one rank, that rank's status is reported.
    reports = sorted((row for part in parts for row in part.settings), key=lambda row: row.status != "applied")
    by_key = {(row.key, row.framework): row for row in (*first.settings, *reports)}
    return replace(
        first,
        settings=list(by_key.values()),
        environment=environment,
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        trace_digests=next((part.trace_digests for part in parts if part.trace_digests != "either"), "either"),
        trace_gaps=[gap for part in parts for gap in part.trace_gaps],
        skipped={name: reason for part in parts for name, reason in part.skipped.items()},
        seconds=max(part.seconds for part in parts),
        inputs=[entry for part in parts for entry in part.inputs],
        tensors=[entry for part in parts for entry in part.tensors],
        others={name: text for part in parts for name, text in part.others.items()},
        trace=_joined_traces(parts, folder) if first.trace else None,
    )


def _joined_traces(parts: list[Manifest], folder: Path) -> Entry:
    """Gzip files join end to end, and steps refer to each other by distance, so the result is one trace."""
    with (folder / TRACE).open("wb") as whole:
        for part in parts:
            assert part.trace and part.trace.file
            with (folder / part.trace.file).open("rb") as file:
                shutil.copyfileobj(file, whole)
            (folder / part.trace.file).unlink()
        size = whole.tell()
    return Entry("trace", "uint8", (size,), FileTensor(folder / TRACE, DTYPES["uint8"], (size,)).digest(), TRACE)
