"""Adds to a run's manifest what its processes logged of outside state."""

from contextlib import suppress
from copy import replace
from pathlib import Path

import msgspec

from repro_audit.execute.files_read import changed_a_named_file, digested
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import Scrubber
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.outside import LOG, SAMPLED, LogLine, Read

_DECODER = msgspec.json.Decoder(LogLine)


def with_outside_state(manifest: Manifest, spec: RunSpec, scratch: Path) -> Manifest:
    if not spec.target.is_users_code:
        return manifest
    lines: list[LogLine] = []
    with suppress(FileNotFoundError), (scratch / LOG).open("rb") as log:
        for line in log:
            # A child process may have been ended in the middle of a line.
            with suppress(msgspec.DecodeError):
                lines.append(_DECODER.decode(line))
    reads: dict[str, Read] = {}
    for read in (line.read for line in lines if line.read):
        # A later line may add what the first could not know yet.
        first = reads.setdefault(read.id, read)
        if (read.called_at and not first.called_at) or (read.setting and not first.setting):
            reads[read.id] = read
    listings = {line.listing.id: line.listing for line in reversed(lines) if line.listing}
    scrubber = Scrubber(spec.target.args, spec.settings)
    noted, started_ns = [line.file for line in lines if line.file], (scratch / "job").stat().st_ctime_ns
    files = digested(noted, spec, started_ns)
    sampled = [file.path for file in files if file.digest.startswith(SAMPLED)]
    note = f"Too large to digest whole, so a report may not say that it changed: {', '.join(sampled[:3])}."
    return replace(
        manifest,
        files=files,
        changes_files=any(line.changes_files for line in lines) or changed_a_named_file(noted, spec, started_ns),
        notes=[*manifest.notes, *[note] * bool(sampled)],
        listings=[replace(each, folder=scrubber.text(each.folder)) for each in reversed(listings.values())],
        reads=list(reads.values()),
        tables=[line.table for line in lines if line.table],
    )
