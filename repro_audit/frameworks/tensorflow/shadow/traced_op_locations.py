"""Notes the source of each op as a function is traced, since its definition does not keep it."""

import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.framework import func_graph

from repro_audit.frameworks.tensorflow.shadow.graphs import SOURCES
from repro_audit.frameworks.tensorflow.shadow.source_locations import MADE_AT, Source, source_here
from repro_audit.worker.session_interface import Host

_GRAPH_SOURCES = "_repro_audit_sources"


def watch_sources(after: Callable[[Any, str, Callable[..., None]], None], host: Host) -> None:
    """`after` installs a hook, as `intercept.after` does."""

    def watch_keras() -> None:
        after(sys.modules["keras"].Operation, "__init__", _made)
        after(sys.modules["keras.src.optimizers.base_optimizer"].BaseOptimizer, "__init__", _made)

    after(func_graph.FuncGraph, "_create_op_internal", _op_traced)
    after(atomic_function, "from_func_graph", _function_made)
    host.imports.after("keras", watch_keras)


def sources_of(graph: Any) -> dict[str, Source]:
    sources: dict[str, Source] = getattr(graph, _GRAPH_SOURCES, {})
    setattr(graph, _GRAPH_SOURCES, sources)
    return sources


def _made(returned: None, made: Any, *args: Any, **kwargs: Any) -> None:
    # Past Keras's own `__setattr__`, which would track the attribute.
    vars(made)[MADE_AT] = source_here().place.source


def _op_traced(operation: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
    sources_of(graph)[operation.name] = source_here()


def _function_made(function: Any, name: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
    SOURCES[tf.compat.as_str(function.name)] = sources_of(graph)
