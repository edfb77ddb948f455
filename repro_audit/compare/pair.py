"""Two tensors of one size, read side by side in blocks and in one format."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.protocol.digests import new_hasher
from repro_audit.storage.tensor import Array, Tensor

# Large enough that NumPy's time hides Python's, and small enough to stay in cache.
BLOCK_ELEMENTS = 1 << 18
# More threads than this only wait for the interpreter's lock.
THREADS = min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

T = TypeVar("T")
R = TypeVar("R")


class Block(NamedTuple):
    start: int
    # In the pair's format.
    a: Array
    b: Array
    stored_a: Array
    stored_b: Array
    # Where a cast could not keep one side's value, so that the two cannot be said to agree.
    lost: Array | None = None

    def unequal(self) -> Array:
        """Where the bits differ."""
        width = min(self.a.itemsize, 8)
        mask: Array = self.a.view(f"u{width}") != self.b.view(f"u{width}")
        if width < self.a.itemsize:
            mask = mask[0::2] | mask[1::2]
        return mask if self.lost is None else mask | self.lost


class Pair:
    def __init__(self, a: Tensor, b: Tensor, threads: int | None = None) -> None:
        self.a, self.b = a, b
        self.size = a.size
        self.dtype = common_format(a.dtype, b.dtype)
        self.threads = threads or THREADS
        self.step = BLOCK_ELEMENTS // (1 + max(a.dtype.itemsize, b.dtype.itemsize) // 16)

    @functools.cached_property
    def first(self) -> Block:
        """The first block, which is all of a small tensor, so that several passes read it once."""
        return self.read(0, min(self.step, self.size))

    def read(self, start: int, stop: int) -> Block:
        a, b = self.a.read(start, stop), self.b.read(start, stop)
        if self.a.dtype == self.b.dtype:
            return Block(start, a, b, a, b)
        (cast_a, lost_a), (cast_b, lost_b) = _cast(a, self.a.dtype, self.dtype), _cast(b, self.b.dtype, self.dtype)
        return Block(start, cast_a, cast_b, a, b, lost_a | lost_b)

    def scan(self, work: Callable[[Block], R], *, verify: bool = False) -> Iterator[R]:
        """The result of `work` for each block, in order. With `verify`, reaching the end checks stored digests."""

        def task(start: int) -> tuple[Block, R]:
            block = self.read(start, min(start + self.step, self.size)) if start else self.first
            return block, work(block)

        hash_a, hash_b = (new_hasher() if verify and side.stored_digest else None for side in (self.a, self.b))
        starts = range(0, self.size, self.step)
        if len(starts) > 1:
            _keep_freed_memory()
        for block, result in in_order(task, starts, min(self.threads, len(starts))):
            for hasher, stored in ((hash_a, block.stored_a), (hash_b, block.stored_b)):
                if hasher:
                    hasher.update(stored.data)
            yield result
        for hasher, side in ((hash_a, self.a), (hash_b, self.b)):
            if hasher:
                side.verify(hasher.hexdigest())


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on threads, which run only a few items ahead. They inherit the caller's flush-to-zero mode."""
    if threads <= 1:
        yield from map(work, items)
        return

    from concurrent.futures import Future, ThreadPoolExecutor

    _keep_freed_memory()
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads, initializer=lambda: np.seterr(all="ignore"))
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def common_format(a: DType, b: DType) -> DType:
    """The narrower of two float formats. Integers stay integers, in a format that holds both where there is one."""
    if a == b:
        return a
    if a.inexact and b.inexact:
        narrower = min(a.component, b.component, key=lambda dtype: (dtype.itemsize, dtype.mantissa_bits, dtype.name))
        if "complex" in (a.kind, b.kind):
            return DTYPES["complex128" if narrower.itemsize == 8 else "complex64"]
        return narrower
    if a.inexact or b.inexact:
        return b if a.inexact else a
    both = DTYPES[np.promote_types(a.storage, b.storage).name]
    return DTYPES["int64"] if both.inexact else both


def _cast(stored: Array, source: DType, target: DType) -> tuple[Array, Array]:
    """The values in `target`, and where that lost them: by overflow for a float, by any change for an integer."""
    if source == target:
        return stored, np.zeros(stored.size, bool)
    values = decode(stored, source)
    cast = encode(values, target)
    if target.inexact:
        rounded = decode(cast, target)
        return cast, (np.isfinite(values) != np.isfinite(rounded)) | (np.isnan(values) != np.isnan(rounded))
    if not source.inexact:
        return cast, cast.astype(values.dtype) != values
    # The largest int64, converted back, equals the 2^63 that was clamped to it.
    return cast, (cast != values) | (values.real >= (2.0**63 if target.kind == "int" else 2.0**64))


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands freed blocks back to the kernel, to fault them in again, until it has seen a larger one freed."""
    np.empty(30 << 20, np.uint8)
