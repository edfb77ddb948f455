"""Writes the value graph as it grows, so that the worker's memory does not."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.protocol import shadow as records
from repro_audit.protocol.records import to_json
from repro_audit.protocol.shadow import NODE, Call, Kind, StoredCall
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow import measure
from repro_audit.worker.shadow.integer_sources import integer_sources
from repro_audit.worker.shadow.source_locations import floats_on_line, text_of, variables_of
from repro_audit.worker.shadow.values import Value

MAX_NODES = 100_000
_REMEMBERED_CALLS = 20_000
_EARLY_CALLS = 256
_SAMPLED = (Kind.INPUT, Kind.DRAW, Kind.COMPUTE, Kind.LOST, Kind.DETAIL)


class GraphWriter:
    def __init__(self, folder: Path) -> None:
        self.count = 0
        names = (records.CALLS, records.NODES, records.EDGES, records.SAMPLES)
        self._calls, self._nodes, self._edges, self._samples = self.files = [(folder / n).open("wb") for n in names]
        self._known: dict[object, int] = {}
        self._call_count = 0

    def write(self, call: Call, value: Value | Array | None, inputs: list[int], step: int, detail: float) -> int:
        """`value` is a bare shadow for a result that has no rounding of its own: a view, or a fused op's detail."""
        shadow = value.shadow if isinstance(value, Value) else value
        sketch, order, error, fingerprint = measure.NO_SKETCH, math.nan, math.nan, 0
        if isinstance(value, Value) and value.shadow.size == 1 and value.dtype.name in ("float32", "float64"):
            sketch, order, error, fingerprint = measure.of_one_float(value, call.kind in _SAMPLED)
        elif shadow is not None and shadow.size:
            with np.errstate(all="ignore"):
                probed = measure.probe(shadow)
                order = measure.order_of(probed)
                if isinstance(value, Value):
                    error, fingerprint = measure.error_of(value, probed), measure.fingerprint_of(value.actual)
                    detail = math.inf if measure.overflows(value) else detail
                if isinstance(value, Value) or call.kind is Kind.DETAIL:
                    sketch = measure.sketch(shadow, self._samples_wanted() if call.kind in _SAMPLED else 0)
        dtype = value.dtype.name if isinstance(value, Value) else ""
        number = self._number_of(call, dtype, () if shadow is None else shadow.shape)
        sizes = len(inputs), len(sketch.samples), sketch.window
        sums = sketch.total, sketch.squares, order
        self._nodes.write(NODE.pack(number, step, *sizes, fingerprint, *sums, error, detail))
        self._edges.write(struct.pack(f"<{len(inputs)}i", *inputs))
        self._samples.write(sketch.samples.data)
        self.count += 1
        return self.count - 1

    def _samples_wanted(self) -> int:
        return 256 if self.count < 4_000 else 64 if self.count < 30_000 else 32

    def _number_of(self, call: Call, dtype: str, shape: tuple[int, ...]) -> int:
        key = call, dtype, shape
        if (number := self._known.get(key)) is None:
            if len(self._known) == _REMEMBERED_CALLS:
                self._known.clear()
            number = self._known[key] = self._call_count
            self._call_count += 1
            arguments = {name: _storable(argument) for name, argument in call.arguments}
            variables = dict(call.variables) or variables_of(call.arguments, call.place)
            stored = StoredCall(call.op, call.kind, *call.place, arguments, variables, call.label, dtype, shape)
            if not variables and any(type(argument) is float for argument in arguments.values()):
                stored.line_floats = floats_on_line(call.place)
            # A loop over single elements makes a new call for each.
            if arguments and (shape or number < _EARLY_CALLS):
                stored.integer_sources = integer_sources(call.place.source)
            stored.text = text_of(call.place.source)
            self._calls.write(to_json(stored) + b"\n")
        return number


def _storable(argument: Any) -> Any:
    """JSON has no Inf, NaN or complex number."""
    if isinstance(argument, tuple):
        return [_storable(member) for member in argument]
    if isinstance(argument, complex) or (isinstance(argument, float) and not math.isfinite(argument)):
        return str(argument)
    return argument
