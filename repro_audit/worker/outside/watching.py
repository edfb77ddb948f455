"""Sets a process up for a watched run."""

import os

from repro_audit.protocol.job import Job
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.imports import Imports
from repro_audit.worker.outside.call_site import Process
from repro_audit.worker.outside.clock import watch_clocks
from repro_audit.worker.outside.entropy import watch_random, watch_tokens
from repro_audit.worker.outside.held_files import replay_files
from repro_audit.worker.outside.log import Log
from repro_audit.worker.outside.numba import watch_numba
from repro_audit.worker.outside.workers import watch_workers


def watch_reads(job: Job, scratch: str, rank: int, imports: Imports) -> None:
    assert job.watch
    # The setting `seed` has seeded the generators of Python and the frameworks, by replacing the same functions.
    log = Log(job.watch, scratch, rank, imports, all_seeded="seed" in job.settings)
    os.register_at_fork(after_in_child=lambda: setattr(Process, "is_child", True))
    if not log.all_seeded:
        watch_random(log)
    for watch in (watch_tokens, watch_clocks, watch_workers, watch_numba, replay_files):
        watch(log)
    for framework in FRAMEWORKS.values():
        if framework.has("outside_state"):
            framework.load("outside_state").watch(log)
    if job.watch.sets or job.watch.tables:
        from repro_audit.worker.outside.hash_order import watch_hash_order

        watch_hash_order(log)
