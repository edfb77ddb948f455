"""The two places that all of JAX's computations pass: where a jaxpr is lowered for XLA, and where it is run.

An eager op is a jitted function of one primitive, and `grad` and `vmap` have been applied before either place is
reached, so these see every op that really runs. JAX has no public hook for them.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
from jax._src import pjit
from jax._src.interpreters import pxla
from jax.extend.core import JaxprEqn


class Computation(NamedTuple):
    """A jaxpr that is about to run as one XLA executable."""

    name: str
    jaxpr: Any
    arguments: Sequence[Any]
    # It may be called only once, since it may use up its arguments.
    run: Callable[[], list[Any]]
    compiler_options: dict[str, Any]
    donates: bool


Watcher = Callable[[Computation], list[Any]]


class _Local(threading.local):
    # The ops that run now are ours, or belong to a computation that is being watched already.
    unwatched = False
    # The jitted function that is being called is never called by the workload.
    private = False


_local = _Local()
_watchers: list[Watcher] = []


@contextmanager
def unwatched() -> Iterator[None]:
    before, _local.unwatched = _local.unwatched, True
    try:
        yield
    finally:
        _local.unwatched = before


def is_unwatched() -> bool:
    return _local.unwatched


def is_private() -> bool:
    return _local.private


def before_lowering(rewrite: Callable[[Any], Any]) -> None:
    """XLA is given `rewrite(jaxpr)` in place of each jaxpr."""
    lower = pxla.lower_sharding_computation
    pxla.lower_sharding_computation = lambda jaxpr, *args, **kwargs: lower(rewrite(jaxpr), *args, **kwargs)


def watch(watcher: Watcher) -> None:
    """Have `watcher` run each of the workload's computations, and return their results."""
    if not _watchers:
        _watch_jitted_functions()
        _watch_compiled_functions()
    _watchers.append(watcher)


def run_alone(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The results of one op, from the same kernel as in eager execution."""
    params = tuple(equation.params.items())
    try:
        function = _jitted(equation.primitive, params)
    except TypeError:  # a parameter that cannot be hashed
        function = _jitted.__wrapped__(equation.primitive, params)
    with equation.ctx.manager:
        return call_private(function, operands)


def call_private(function: Callable[..., list[Any]], operands: Sequence[Any]) -> list[Any]:
    """Call a jitted function of our own, at full speed, even where the workload has turned jit off."""
    _local.private = True
    try:
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False), jax.transfer_guard("allow"):
            return function(*operands)
    finally:
        _local.private = False


def bind(primitive: Any, params: dict[str, Any], operands: Sequence[Any]) -> list[Any]:
    results = primitive.bind(*operands, **primitive.get_bind_params(params))
    return list(results) if primitive.multiple_results else [results]


@functools.lru_cache(maxsize=4096)
def _jitted(primitive: Any, params: tuple[tuple[str, Any], ...]) -> Any:
    return jax.jit(lambda *operands: bind(primitive, dict(params), operands))


def _watched(computation: Computation) -> list[Any]:
    for watcher in _watchers:
        computation = computation._replace(run=functools.partial(watcher, computation))
    with unwatched():
        return computation.run()


def _watch_jitted_functions() -> None:
    compile_and_run, fast_path = pjit._pjit_call_impl_python, pjit._get_fastpath_data

    def watched(*args: Any, **params: Any) -> Any:
        if _local.unwatched:
            return compile_and_run(*args, **params)
        rest: list[Any] = []

        def run() -> list[Any]:
            results, *rest[:] = compile_and_run(*args, **params)
            return list(results)

        results = _watched(
            Computation(
                params["name"],
                params["jaxpr"],
                args,
                run,
                dict(params["compiler_options_kvs"]),
                any(params["donated_invars"]),
            )
        )
        return results, *rest

    pjit._pjit_call_impl_python = watched
    # With this data, later calls of a function go from C++ straight to its executable.
    pjit._get_fastpath_data = lambda *args, **kwargs: fast_path(*args, **kwargs) if _local.private else None


def _watch_compiled_functions() -> None:
    """Those that were compiled ahead of time, by `jax.jit(f).lower(x).compile()`."""
    traced: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    lower, compile_, call = jax.stages.Traced.lower, jax.stages.Lowered.compile, jax.stages.Compiled.__call__

    def lower_and_remember(self: Any, *args: Any, **kwargs: Any) -> Any:
        lowered = lower(self, *args, **kwargs)
        traced[lowered] = self.fun_name, self.jaxpr
        return lowered

    def compile_and_remember(self: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = compile_(self, *args, **kwargs)
        traced[compiled] = traced.get(self)
        return compiled

    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = jax.tree.leaves((args, kwargs))
        name, jaxpr = traced.get(self) or ("", None)
        # JAX has the better message for arguments that do not fit.
        if _local.unwatched or not jaxpr or [jax.typeof(x).shape for x in given] != [a.shape for a in jaxpr.in_avals]:
            return call(self, *args, **kwargs)
        computation = Computation(name, jaxpr, given, lambda: jax.tree.leaves(call(self, *args, **kwargs)), {}, True)
        return jax.tree.unflatten(self.out_tree, _watched(computation))

    jax.stages.Traced.lower, jax.stages.Lowered.compile = lower_and_remember, compile_and_remember
    jax.stages.Compiled.__call__ = watched
