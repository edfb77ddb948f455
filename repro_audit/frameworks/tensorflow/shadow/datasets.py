"""Values that pass through tf.data, whose pipelines run out of sight."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from repro_audit.floats.formats import DTYPES
from repro_audit.frameworks.tensorflow.shadow.pipelines import computed_in
from repro_audit.frameworks.tensorflow.shadow.tensors import Tensors, array_of, bits_of, is_inexact, run_op
from repro_audit.protocol.shadow import Call, Kind, Place
from repro_audit.storage.tensor import Array

NEXT_OPS = ("IteratorGetNext", "IteratorGetNextSync", "IteratorGetNextAsOptional")
_MOST_ROWS = 1 << 20
_NUMERIC = ("float", "bfloat", "int", "uint")


class Rows:
    """Finds the rows of a batch among the tensors that datasets were made from, in any order and batch size."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        # By the hash of a row's bits: the whole tensor's shadow, the row's number, and the tensor's node.
        self._rows: dict[int, tuple[Array, int, int]] = {}

    def remember(self, tensor: Any, place: Place) -> None:
        tracked = self._tensors.tracked(tensor, place) if is_inexact(tensor.dtype) and tensor._rank() else None
        if tracked is None or len(tracked.value.actual) > _MOST_ROWS:
            return
        if len(self._rows) > _MOST_ROWS:
            self._rows.clear()
        value, node = tracked
        self._rows.update((hash(row.tobytes()), (value.shadow, at, node)) for at, row in enumerate(value.actual))

    def arrived(self, tensor: Any, iterator: Any, place: Place) -> None:
        """Give an iterator's result its shadow."""
        if not tensor.dtype.name.startswith(_NUMERIC):
            return
        actual = bits_of(tensor)
        for rows in (actual[None], np.atleast_1d(actual)) if is_inexact(tensor.dtype) and actual.size else ():
            found = [known for row in rows if (known := self._rows.get(hash(row.tobytes())))]
            if len(found) == len(rows) and sum(whole[at].size for whole, at, _ in found) == actual.size:
                shadow = np.concatenate([np.ravel(whole[at]) for whole, at, _ in found]).reshape(actual.shape)
                # Which rows these are is an input too, so that another order is `data`.
                numbers = np.array([at for _, at, _ in found], np.int64)
                order = self._tensors.recorder.enter(numbers, DTYPES["int64"], place, "the rows of a batch").node
                nodes = [*sorted({node for *_, node in found}), order]
                self._tensors.record(Call("tf.data", Kind.MOVE, place), tensor, shadow, nodes)
                return
        self._tensors.enter(tensor, place, computed_in(iterator))


class Taken:
    """The elements that a replay took from an iterator. The program's own call gets an iterator over the same ones."""

    def __init__(self, iterator: Any, attributes: Mapping[str, Any]) -> None:
        self._iterator = iterator
        self._types, self._shapes = attributes["output_types"], attributes["output_shapes"]
        self._attrs = "output_types", self._types, "output_shapes", self._shapes
        self._elements: list[Sequence[Any]] = []

    def take(self) -> list[Any] | None:
        """None at the end."""
        element = self._next()
        if element is not None:
            self._elements.append(element)
        return element

    def again(self, then_the_rest: bool) -> Any:
        """`then_the_rest` is for a replay that stopped early, and so may have taken too few."""
        one = "Toutput_types", self._types, "output_shapes", self._shapes
        parts = [run_op("TensorDataset", 1, element, one)[0] for element in self._elements]
        if then_the_rest or not parts:
            specs = tuple(map(tf.TensorSpec, self._shapes, self._types))
            # It owns the Python function, so it has to live as long as the iterator.
            self._rest = tf.data.Dataset.from_generator(self._remaining, output_signature=specs)
            parts.append(self._rest._variant_tensor)
        while len(parts) > 1:
            pairs = (parts[at : at + 2] for at in range(0, len(parts), 2))
            parts = [run_op("ConcatenateDataset", 1, pair, self._attrs)[0] if pair[1:] else pair[0] for pair in pairs]
        (iterator,) = run_op("AnonymousIteratorV3", 1, [], self._attrs)
        (dataset,) = run_op("OptionsDataset", 1, parts, ("serialized_options", _as_written(), *self._attrs))
        run_op("MakeIterator", 0, [dataset, iterator], ())
        return iterator

    def _next(self) -> list[Any] | None:
        try:
            return run_op("IteratorGetNext", len(self._types), [self._iterator], self._attrs)
        except tf.errors.OutOfRangeError:
            return None

    def _remaining(self) -> Iterator[tuple[Any, ...]]:
        while (element := self._next()) is not None:
            yield tuple(x if x.dtype == tf.variant else array_of(x) for x in element)


@functools.cache
def _as_written() -> bytes:
    """By default tf.data adds a prefetch, which would take elements that the program has not asked for yet."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    return bytes(options._to_proto().SerializeToString())
