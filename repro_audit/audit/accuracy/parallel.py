"""Runs the chunks of a measurement on all cores. NumPy releases the GIL while it computes."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from repro_audit.audit.accuracy.results import Tally
from repro_audit.audit.accuracy.tallies import merged
from repro_audit.execute.runs import core_count
from repro_audit.floats.formats import DType

# Past this many threads, they mostly queue for the GIL.
_MOST_THREADS = 16


def tally_in_chunks(
    measure: Callable[[int, int], Tally], size: int, dtype: DType, progress: Callable[[float], None]
) -> Tally:
    """Merges `measure(start, stop)` in order, so that the result does not depend on timing."""
    step = 1 << (15 if dtype.name == "float64" else 21)
    # One more than there are cores, since a thread may be waiting for the worker.
    threads = min(core_count() + 1, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)

    def tallies() -> Iterator[Tally]:
        running: deque[Future[Tally]] = deque()
        for start in range(0, size, step):
            running.append(pool.submit(measure, start, min(start + step, size)))
            if len(running) > 2 * threads:
                yield running.popleft().result()
                progress(start / size)
        yield from (future.result() for future in running)

    try:
        return merged(tallies())
    finally:
        # A thread that waits for a hung worker is freed only when the caller ends that worker.
        pool.shutdown(wait=False, cancel_futures=True)
