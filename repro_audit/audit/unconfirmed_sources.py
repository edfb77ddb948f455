"""For a `run` that is not repeatable: the outside state that the workload reads, whether or not it matters."""

import itertools
from collections.abc import Sequence
from copy import replace

from repro_audit.audit.explain.outside_reads import Source, of_changing_file, of_listing, of_read
from repro_audit.compare.files_read import differing_files, differing_listings
from repro_audit.errors import AuditError
from repro_audit.execute.runs import Runs, discard, manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Manifest
from repro_audit.protocol.outside import Stage, Watch


def sources_seen(runs: Runs, spec: RunSpec, disagreeing: Sequence[Manifest]) -> list[Source]:
    """The likeliest come first. Logging takes a run of its own, so that it can have no part in the verdict."""
    if not (spec.target.is_users_code and spec.target.runs_in_worker):
        return []
    manifests = list(disagreeing)
    if not isinstance(logged := runs.attempt(replace(spec, watch=Watch()), "logging outside state"), AuditError):
        discard(logged)
        manifests.append(manifest_of(logged))
    # The first run may not have read a file that it went on to write.
    files = {file.path: file for pair in itertools.pairwise(manifests) for file in differing_files(*pair)}
    sources = [*map(of_changing_file, files.values()), *map(of_listing, differing_listings(*disagreeing))]
    reads = (read for read in manifests[-1].reads if read.stage != Stage.LIBRARY)
    return [*sources, *map(of_read, sorted(reads, key=lambda read: (read.stage, read.kind == "clock")))]
