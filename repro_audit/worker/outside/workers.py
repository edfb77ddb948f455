"""Threads and pools. A held pool has one worker, and held results come in the order in which they were asked for."""

import functools
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from repro_audit.protocol.outside import Read, Stage
from repro_audit.worker.outside.call_site import Callers, Place, locate
from repro_audit.worker.outside.hooks import Function, replace_argument, wrap
from repro_audit.worker.outside.log import Log, Reader

# A held thread runs alone for this long. One that waits for the others is then left to run beside them.
THREAD_SECONDS = 5.0

# The module, the class, its parameter for the number of workers, and whether None asks for all the cores.
_POOLS = (
    ("joblib.parallel", "Parallel", "n_jobs", False),
    ("multiprocessing.pool", "Pool", "processes", True),
    ("concurrent.futures.thread", "ThreadPoolExecutor", "max_workers", True),
    ("concurrent.futures.process", "ProcessPoolExecutor", "max_workers", True),
)


def watch_workers(log: Log) -> None:
    for pool in _POOLS:
        log.after_import(pool[0], functools.partial(_watch_pool, log, *pool))
    log.after_import("concurrent.futures", lambda: _watch_as_completed(log))
    log.after_import("multiprocessing.pool", lambda: _watch_imap_unordered(log))
    _watch_threads(log)


def _watch_pool(log: Log, module: str, name: str, parameter: str, none_is_many: bool) -> None:
    is_joblib = parameter == "n_jobs"

    def describe(read: Read, place: Place) -> Read:
        if not place.inner_source:
            return read
        advice = f"Make this call with {parameter}=1." if is_joblib else "Make this call with one worker."
        return replace(read, advice=advice, verifiable=is_joblib)

    what = f"the workers of a {module.partition('.')[0].replace('concurrent', 'concurrent.futures')}.{name}, which race"
    advice = f"Pass {parameter}=1, or keep the tasks from sharing state and combine their results in a fixed order."
    # With one worker, joblib runs the tasks in this process, where they find other generators.
    reader = Reader("workers", what, advice, Stage.POOLS, describe, orders_tasks=not is_joblib)

    def choose(workers: Any) -> Any:
        many = none_is_many if workers is None else isinstance(workers, int) and workers != 1
        return 1 if many and (site := log.site(reader)) and site.held else workers

    replace_argument(getattr(sys.modules[module], name), "__init__", parameter, choose)
    if is_joblib:
        _note_joblib_threads(log, getattr(sys.modules[module], name), reader)


def _note_joblib_threads(log: Log, parallel: Any, reader: Reader) -> None:
    """The setting `threads` reaches joblib's threads, and not its processes."""
    noted = set()

    def create(original: Function, pool: Any, /, *args: Any, **named: Any) -> None:
        original(pool, *args, **named)
        threaded = pool.n_jobs not in (None, 1) and getattr(pool._backend, "uses_threads", False)
        if threaded and (site := log.site(reader)) and site not in noted:
            noted.add(site)
            site.amend(setting="threads")

    wrap(parallel, "__init__", create)


def _watch_as_completed(log: Log) -> None:
    futures: Any = sys.modules["concurrent.futures"]
    advice = "Loop over the futures themselves, in the order in which they were submitted."
    what = "as_completed(), the order in which tasks finish"
    reader = Reader("workers", what, advice, Stage.ORDER, _users_only, orders_tasks=True)

    def in_order(original: Function, given: Iterable[Any], timeout: float | None) -> Iterator[Any]:
        for future in dict.fromkeys(given):
            yield from original([future], timeout)

    def as_completed(original: Function, /, fs: Iterable[Any], timeout: float | None = None) -> Any:
        return in_order(original, fs, timeout) if (site := log.site(reader)) and site.held else original(fs, timeout)

    wrap(futures._base, "as_completed", as_completed)
    futures.as_completed = futures._base.as_completed


def _watch_imap_unordered(log: Log) -> None:
    what = "imap_unordered(), the order in which tasks finish"
    reader = Reader("workers", what, "Use imap() instead.", Stage.ORDER, _users_only, orders_tasks=True)

    def imap_unordered(original: Function, pool: Any, /, *args: Any, **named: Any) -> Any:
        held = (site := log.site(reader)) and site.held
        return pool.imap(*args, **named) if held else original(pool, *args, **named)

    wrap(sys.modules["multiprocessing.pool"].Pool, "imap_unordered", imap_unordered)


def _watch_threads(log: Log) -> None:
    advice = "Join each thread before the next one starts, or combine the threads' results in a fixed order."
    reader = Reader("workers", "threads that race", advice, Stage.THREADS, orders_tasks=True)

    def start(original: Function, thread: Any) -> None:
        if place := locate(Callers.ANY):
            thread._repro_audit_started_at = place.source
        site = log.site(reader, Callers.USER)
        original(thread)
        if site and site.held:
            thread.join(THREAD_SECONDS)

    wrap(threading.Thread, "start", start)


def _users_only(read: Read, place: Place) -> Read:
    """The advice for the user's own line cannot be followed inside a library."""
    if place.inner_source:
        return replace(read, advice="Sort what this call returns, or ask it to keep the order.", verifiable=False)
    return read
