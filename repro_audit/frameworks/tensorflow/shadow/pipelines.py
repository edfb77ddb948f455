"""What the functions of a tf.data pipeline compute, such as that of `Dataset.map`.

They run out of sight, so their results are inputs. Two things still tell a fault in them from other data. Each function
is also run op by op on the first few rows of its data, and those results become the inputs' past. And each input has a
digest of the functions that it came through.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from repro_audit.frameworks.tensorflow.shadow.graphs import Step, graph_of
from repro_audit.frameworks.tensorflow.shadow.op_metadata import Route
from repro_audit.frameworks.tensorflow.shadow.tensors import Tensors, array_of, shadow_of
from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.shadow import Call, Kind, Place
from repro_audit.worker.shadow.values import Unfollowed

Element = list[Any]
_PIPELINE = "_repro_audit_pipeline"
_ROWS = 4
_MAPS = ("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2")
_BATCHES = ("BatchDataset", "BatchDatasetV2", "ParallelBatchDataset")
_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


class Pipeline(NamedTuple):
    # Gives a few of its elements, with their shadows, or none.
    samples: Callable[[], list[Element]] = list
    # Set once a function of it computes.
    computed: Unfollowed | None = None


def computed_in(iterator: Any) -> Unfollowed | None:
    return getattr(iterator, _PIPELINE, Pipeline()).computed


class Pipelines:
    """`replay` runs a function op by op, given its name, its inputs and the user's line."""

    def __init__(self, tensors: Tensors, replay: Callable[[str, Element, Place], Element]) -> None:
        self._tensors = tensors
        self._replay = replay

    def op_ran(
        self, op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: list[Any], place: Place
    ) -> None:
        """`op` makes a dataset or an iterator."""
        sources = [getattr(x, _PIPELINE) for x in inputs if hasattr(x, _PIPELINE)]
        if op == "MakeIterator":
            setattr(inputs[1], _PIPELINE, getattr(inputs[0], _PIPELINE, Pipeline()))
            return
        if not outputs or outputs[0].dtype != tf.variant:
            return
        parts = [source.computed for source in sources if source.computed]
        samples = self._samples(op, inputs, attributes, sources, place)
        functions = [tf.compat.as_str(x.name) for x in attributes.values() if hasattr(x, "function_def")]
        if any(map(_computes, functions)):
            captured = [x for x in inputs if x.dtype != tf.variant][: len(attributes.get("Targuments", ()))]
            elements = self._mapped(functions[0], sources, captured, place) if op in _MAPS else []
            nodes = [shadow.node for element in elements for x in element if (shadow := shadow_of(x))]
            name = "Dataset.map" if op in _MAPS else f"tf.{op}"
            parts.append(Unfollowed(name, place, _digest(functions, captured), tuple(nodes)))
            samples = elements.copy
        setattr(outputs[0], _PIPELINE, Pipeline(samples, functools.reduce(_joined, parts) if parts else None))

    def _samples(
        self, op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], sources: list[Pipeline], place: Place
    ) -> Callable[[], list[Element]]:
        if op == "TensorSliceDataset":
            return lambda: [[self._row(x, at, place) for x in inputs] for at in range(min(len(inputs[0]), _ROWS))]
        if op == "TensorDataset":
            return lambda: [list(inputs)]
        if op == "RangeDataset":
            return lambda: [[tf.constant(at, attributes["output_types"][0])] for at in range(*map(int, inputs))[:_ROWS]]
        if op == "ZipDataset" and len(sources) == len(inputs):
            return lambda: [
                [x for part in parts for x in part] for parts in zip(*(x.samples() for x in sources), strict=False)
            ]
        if op in _BATCHES and sources:
            return lambda: [[self._stacked(rows, place) for rows in zip(*sources[0].samples(), strict=True)]]
        # These pass on the elements that they get, or some of them.
        keeps = op.startswith(("Shuffle", "Repeat", "Take", "Skip", "Cache", "Prefetch", "Options", "Shard", "Filter"))
        return sources[0].samples if keeps and sources else list

    def _mapped(self, function: str, sources: list[Pipeline], captured: Element, place: Place) -> list[Element]:
        if not sources or any(x.dtype == tf.resource for x in captured):
            return []
        try:
            elements = [self._replay(function, [*element, *captured], place) for element in sources[0].samples()]
        except Exception:  # a function may need a batch of the real size, or an op that cannot run twice
            return []
        return [element for element in elements if all(x is not None for x in element)]

    def _row(self, whole: Any, at: int, place: Place) -> Any:
        row = tf.gather(whole, at)
        if tracked := self._tensors.tracked(whole, place):
            shadow = np.array(tracked.value.shadow[at])
            self._tensors.record(Call("tf.data", Kind.MOVE, place), row, shadow, [tracked.node])
        return row

    def _stacked(self, rows: Sequence[Any], place: Place) -> Any:
        batch = tf.stack(rows)
        if known := list(filter(None, (self._tensors.tracked(row, place) for row in rows))):
            shadow = np.stack([value.shadow for value, _ in known])
            self._tensors.record(Call("tf.data", Kind.MOVE, place), batch, shadow, [node for _, node in known])
        return batch


def _joined(first: Unfollowed, second: Unfollowed) -> Unfollowed:
    digest = first.digest and second.digest and short_hex((first.digest + second.digest).encode())
    return second._replace(digest=digest, nodes=(*first.nodes, *second.nodes))


def _steps(function: str) -> Iterator[Step]:
    """With those of the functions that it calls."""
    for step in graph_of(function).steps:
        yield step
        called = [each.name for attr in step.node.attr.values() for each in (attr.func, *attr.list.func) if each.name]
        for name in called if step.plan else [step.node.op]:
            yield from _steps(name)


def _computes(function: str) -> bool:
    """Keras's own functions only pick rows, and cast them."""
    for step in _steps(function):
        if step.plan and step.plan.route not in (Route.ALIAS, Route.PASS) and step.node.op != "Const":
            by_user = step.source and step.source.place.source and not step.source.place.inner_source
            on_floats = "T" in step.attributes and type(step.attributes["T"]) is int and _is_float(step.attributes["T"])
            if by_user or step.node.op in _PYTHON or (on_floats and step.plan.kind is not Kind.MOVE):
                return True
    return False


def _is_float(dtype: int) -> bool:
    return bool(tf.as_dtype(dtype).is_floating)


def _digest(functions: list[str], captured: Element) -> str:
    """Empty if the same element can give other results: the functions call Python, draw, or read a variable."""
    parts: list[object] = []
    for step in (step for function in functions for step in _steps(function)):
        unseeded = step.attributes.get("seed") == step.attributes.get("seed2") == 0
        if step.node.op in _PYTHON or unseeded or (step.plan and step.plan.route is Route.VARIABLE):
            return ""
        attributes = sorted(step.node.attr.items())
        plain = [(name, str(x)) for name, x in attributes if not (name[0] == "_" or x.func.name or x.list.func)]
        parts.append((step.plan and step.node.op, step.inputs, plain))
    parts += [graph_of(function).outputs for function in functions]
    arrays = [array_of(x) for x in captured if x.dtype != tf.resource]
    parts += [x.tolist() if x.dtype == object else short_hex(x.tobytes()) for x in arrays]
    return short_hex(repr(parts).encode())
