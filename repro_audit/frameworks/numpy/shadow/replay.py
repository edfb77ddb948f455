"""Repeats a library call on shadows, in such a way that the program cannot tell."""

from __future__ import annotations

import pickle
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TextIO

import numpy as np

from repro_audit.frameworks.numpy.shadow.callees import Callee
from repro_audit.frameworks.numpy.shadow.data_frames import is_table
from repro_audit.frameworks.numpy.shadow.operands import Operands
from repro_audit.frameworks.numpy.shadow.store import Store, extends_library, has_twins

# What a repeated call gives if it fails.
NO_SHADOW: Any = object()
# These write to their first argument.
MUTATORS = frozenset(
    {
        "sort",
        "partition",
        "fill",
        "put",
        "shuffle",
        "copyto",
        "place",
        "putmask",
        "fill_diagonal",
        "put_along_axis",
        "at",
    }
)


class Unrepeatable(BaseException):
    """The user's code, called by a repeated call, is about to do something that the program would notice."""


class Randomness:
    """Gives a repeated call the random numbers that the program's own call had, and leaves the generators as it did."""

    _local = threading.local()
    _hook: object = None

    def __init__(self, generators: list[Any]) -> None:
        self._generators = list({id(generator): generator for generator in generators}.values())
        if random := sys.modules.get("numpy.random"):
            self._generators.append(random.mtrand._rand)
            if random.bit_generator.randbits is not Randomness._hook:
                random.bit_generator.randbits = Randomness._hook = _recording(random.bit_generator.randbits)
        self._before = list(map(_state_of, self._generators))
        self._entropy: list[int] = []

    @contextmanager
    def recorded(self) -> Iterator[None]:
        with self._using(self._entropy):
            yield
        self._after = list(map(_state_of, self._generators))

    def used(self) -> list[bytes | int]:
        """The states from which the call drew."""
        before = list(map(pickle.dumps, self._before))
        return [state for state, after in zip(before, self._after, strict=True) if state != pickle.dumps(after)]

    @contextmanager
    def repeated(self) -> Iterator[None]:
        self._set(self._before)
        try:
            with self._using(iter(self._entropy)):
                yield
        finally:
            self._set(self._after)

    def _set(self, states: list[Any]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            if hasattr(generator, "set_state"):
                generator.set_state(state)
            else:
                generator.bit_generator.state = state

    @contextmanager
    def _using(self, entropy: list[int] | Iterator[int]) -> Iterator[None]:
        outer, self._local.entropy = getattr(self._local, "entropy", None), entropy
        try:
            yield
        finally:
            self._local.entropy = outer


def _recording(randbits: Callable[[int], int]) -> Callable[[int], int]:
    def draw(count: int) -> int:
        entropy = getattr(Randomness._local, "entropy", None)
        if isinstance(entropy, Iterator):
            return int(next(entropy, 0))
        bits = randbits(count)
        if entropy is not None:
            entropy.append(bits)
        return bits

    return draw


def _state_of(generator: Any) -> Any:
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.bit_generator.state


class _Silenced:
    """Drops what one thread prints."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._thread = threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def repeat(
    store: Store, operands: Operands, call: Callable[[], Any], randomness: Randomness | None, quiet: bool
) -> Any:
    """The shadow of a call's result. A `quiet` call neither warns nor prints."""
    thread = store.thread
    operands.fresh = weakref.WeakValueDictionary() if operands.calls_back else None
    outer, thread.replaying = thread.replaying, operands
    try:
        if quiet:
            return call()
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            if randomness:
                stack.enter_context(randomness.repeated())
                stack.enter_context(redirect_stdout(_Silenced(sys.stdout)))
            return call()
    except (Exception, Unrepeatable):  # a library may refuse float64, or these values, with any error
        return NO_SHADOW
    finally:
        thread.replaying = outer


def inner_operands(store: Store) -> Operands:
    """For an op of the user's code inside a repeated call. What the library passed in is a shadow already."""
    outer = store.thread.replaying
    assert outer is not None
    if outer.fresh is None:
        outer.fresh = weakref.WeakValueDictionary()
    operands = Operands(store)
    operands.fresh, operands.nodes = outer.fresh, outer.nodes
    return operands


def inner_op(
    store: Store, callee: Callee, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """An op of the user's code inside a repeated call. It runs on shadows only."""
    operands = inner_operands(store)
    if callee.name in MUTATORS or callee.name.startswith(("fit", "partial_fit")) or kwargs.get("inplace"):
        check_writable(store, args[0])
    if (out := dict(zip(callee.parameters, args, strict=False)).get("out", kwargs.get("out"))) is not None:
        check_writable(store, out)
    wide_args, wide_kwargs = operands.of_call(callee, args, kwargs)
    if not operands.repeatable or operands.generators:
        raise Unrepeatable
    result = function(*wide_args, **wide_kwargs)
    if isinstance(result, np.ndarray) and operands.fresh is not None:
        root = result.base if isinstance(result.base, np.ndarray) else result
        if not any(root is x or root is getattr(x, "base", None) for x in args if isinstance(x, np.ndarray)):
            operands.fresh[id(root)] = root
    return result


def check_writable(store: Store, target: Any) -> None:
    """Inside a repeated call, the user's code may only change what was made inside that call."""
    if isinstance(target, np.ndarray):
        root = target.base if isinstance(target.base, np.ndarray) else target
        allowed = id(root) in (inner_operands(store).fresh or ())
    elif has_twins(type(target)) or extends_library(type(target)):
        # The program's own call has changed a table's twin already.
        is_twin = is_table(type(target)) and any(target is twin.shadow for twin in list(store.twins.entries.values()))
        allowed = id(target) not in store.twins.entries and not is_twin
    else:
        allowed = isinstance(target, int | float | complex | np.generic | str | tuple)
    if not allowed:
        raise Unrepeatable
