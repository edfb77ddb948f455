"""What every process of a run does about outside state. Only a watched run replaces functions in order to log them."""

import sys
from typing import Any

from repro_audit.protocol.job import Job
from repro_audit.worker.imports import Imports
from repro_audit.worker.outside.directories import reorder_directories
from repro_audit.worker.outside.files import watch_files
from repro_audit.worker.outside.hooks import Function, wrap


def set_up_outside(job: Job, scratch: str, rank: int, imports: Imports) -> None:
    if not job.target.is_users_code:
        return
    watch_files(scratch, job.open_mark)
    order = str(job.settings.get("directory_order", "native"))
    if order != "native" or job.listing_orders:
        reorder_directories(order, job.listing_orders)
    if "threads" in job.settings:
        _limit_joblib_threads(imports, int(job.settings["threads"]))
    if job.other_day:
        from repro_audit.worker.outside.clock import set_date_back

        set_date_back(job.other_day)
    if job.watch:
        from repro_audit.worker.outside.watching import watch_reads

        watch_reads(job, scratch, rank, imports)


def _limit_joblib_threads(imports: Imports, threads: int) -> None:
    """joblib has no variable for its number of threads. Its processes are left as they are."""

    def limited(original: Function, backend: Any, /, n_jobs: Any) -> Any:
        return min(original(backend, n_jobs), threads)

    module = "joblib._parallel_backends"
    imports.after(module, lambda: wrap(sys.modules[module].ThreadingBackend, "effective_n_jobs", limited))
