"""Sorts a block's outputs into correct, misrounded, flushed and wrong special values."""

import math
from collections.abc import Sequence

import numpy as np

from repro_audit.audit.accuracy.references import Reference
from repro_audit.audit.accuracy.results import Sample, Tally
from repro_audit.audit.accuracy.rounding_errors import differ, judge
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DType
from repro_audit.floats.tables import spacing
from repro_audit.storage.tensor import Array

NO_ERROR = -1.0


class Block:
    """`inputs` are the float64 values of the format `given`, and `outputs` is a storage array of `dtype`."""

    def __init__(
        self, reference: Reference, inputs: Sequence[Array], given: DType, outputs: Array, dtype: DType
    ) -> None:
        self._reference, self._inputs, self._given, self._dtype = reference, inputs, given, dtype
        self._exact, correct, self.errors = judge(reference, inputs, outputs, dtype)
        self._output, self._correct = decode(outputs, dtype), decode(correct, dtype)
        self._finite = np.isfinite(self._output) & np.isfinite(self._correct)
        self.tally = tally = Tally(outputs.size, int(np.count_nonzero(self._finite)))
        wrong = differ(correct, outputs)
        if tally.measured < tally.inputs:
            wrong &= ~(np.isnan(self._output) & np.isnan(self._correct))
            np.putmask(self.errors, ~self._finite, NO_ERROR)
        if wrong.any():
            self._count_wrong(np.flatnonzero(wrong))
        if tally.measured:
            worst = int(self.errors.argmax())
            tally.max_error, tally.worst = float(self.errors[worst]), self._sample(worst)

    def _sample(self, place: int) -> Sample:
        inputs = tuple(float(x[place]) for x in self._inputs)
        return Sample(inputs, float(self._output[place]), float(self._correct[place]))

    def _count_wrong(self, places: Array) -> None:
        output, correct, finite = self._output[places], self._correct[places], self._finite[places]
        flushed = (output == 0) & (correct != 0) & (np.abs(correct) <= _smallest_normal(self._dtype))
        # Within one ULP, agreeing with the result for zero is only a coincidence.
        far = ~finite | (self.errors[places] > 1)
        flushed[far] |= self._took_subnormals_as_zero(places[far])
        special = ~finite | (self._exact[places] == 0) | ((output == 0) & (correct == 0))
        for x in self._inputs:
            special |= ~np.isfinite(x[places])
        special &= ~flushed
        apart, tally = flushed | special, self.tally
        self.errors[places[apart]] = NO_ERROR
        tally.measured -= int(np.count_nonzero(apart & finite))
        tally.flushed, tally.special = int(np.count_nonzero(flushed)), int(np.count_nonzero(special))
        tally.misrounded = places.size - tally.flushed - tally.special
        tally.first_flushed = self._sample(places[flushed.argmax()]) if tally.flushed else None
        tally.first_special = self._sample(places[special.argmax()]) if tally.special else None

    def _took_subnormals_as_zero(self, places: Array) -> Array:
        inputs = np.array([x[places] for x in self._inputs])
        subnormal = (np.abs(inputs) < _smallest_normal(self._given)) & (inputs != 0)
        affected: Array = np.asarray(subnormal.any(0))
        if affected.any():
            zeroed = np.where(subnormal, inputs * 0, inputs)[:, affected]
            result = decode(encode(self._reference.wide(*zeroed), self._dtype), self._dtype)
            seen = self._output[places[affected]]
            affected[np.flatnonzero(affected)] = (seen == result) | (np.isnan(seen) & np.isnan(result))
        return affected


def _smallest_normal(dtype: DType) -> float:
    if dtype.encoding == "tapered":
        return 2.0**-15
    return math.ldexp(spacing(0, dtype), dtype.mantissa_bits)
