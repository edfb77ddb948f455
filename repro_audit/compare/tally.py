"""Adds up the readings of a tensor's blocks, in order."""

import numpy as np

from repro_audit.compare import histogram
from repro_audit.compare.argmax import ArgmaxCounter
from repro_audit.compare.kernel import Reading
from repro_audit.compare.moments import Moments
from repro_audit.compare.results import Sample, TensorDiff
from repro_audit.floats.formats import DType
from repro_audit.floats.tables import spacing
from repro_audit.storage.tensor import Array


class Tally:
    def __init__(self, rows: int) -> None:
        self.mismatches = self.failures = self.no_distance = self.other_nans = self.max_ulp = 0
        self.scale = self.scale_b = self.max_abs = self.max_rel = 0.0
        self.first: int | None = None
        self.furthest: int | None = None
        self.counts = np.zeros(histogram.CODES, np.int64)
        self.moments = Moments()
        self.argmax = ArgmaxCounter()
        self._latest: tuple[int, Array] | None = None
        self._rows = rows
        self._failing: list[Sample] = []
        self._passing: list[Sample] = []

    def add(self, reading: Reading, failing: Array | None) -> None:
        self.scale, self.scale_b = max(self.scale, reading.scale), max(self.scale_b, reading.scale_b)
        self.moments = self.moments.merged(reading.moments)
        self.argmax.add(*reading.argmax)
        if reading.distances is None or reading.counts is None:
            return
        start = reading.block.start
        if self.first is None:
            self.first = start + int(reading.unequal.argmax())
        self._latest = start, reading.unequal
        if reading.max_ulp > self.max_ulp:
            self.max_ulp, self.furthest = reading.max_ulp, start + int(reading.distances.argmax())
        self.max_abs, self.max_rel = max(self.max_abs, reading.max_abs), max(self.max_rel, reading.max_rel)

        failures = reading.mismatches if failing is reading.unequal else _count(failing)
        self._keep_rows(reading, failing, failures)
        no_distance = _count(reading.no_distance)
        self.counts += reading.counts
        self.counts[0] -= reading.unequal.size - reading.mismatches + no_distance
        self.mismatches += reading.mismatches
        self.failures += failures
        self.no_distance += no_distance
        self.other_nans += _count(reading.other_nans)

    def fill(self, result: TensorDiff, dtype: DType) -> None:
        """Write the figures into `result`."""
        result.mismatches, result.failures = self.mismatches, self.failures
        result.no_distance, result.other_nans = self.no_distance, self.other_nans
        result.signed_zeros = int(self.counts[0]) - self.other_nans
        result.first_mismatch, result.max_ulp_index = self.first, self.furthest
        if self._latest:
            result.last_mismatch = self._latest[0] + self._latest[1].tobytes().rindex(1)
        result.histogram = histogram.bins(self.counts, self.max_ulp)
        result.same_peak = self.scale == self.scale_b
        result.samples = self._samples()
        result.argmax_changed = self.argmax.changed
        _, result.rms_a, result.rms_b, result.rms_error, cosine = self.moments
        # Below float64's normal range, the weights of the blocks have too few digits.
        result.cosine = max(-1.0, min(1.0, round(cosine, 7))) if min(result.rms_a, result.rms_b) > 1e-308 else None

        matches = result.elements - self.mismatches
        result.median_ulp = histogram.percentile(result.histogram, 0.5, matches)
        result.p99_ulp = histogram.percentile(result.histogram, 0.99, matches)
        result.max_ulp, result.max_abs = self.max_ulp, self.max_abs
        result.max_rel = self.max_rel if dtype.inexact else None
        result.max_scale_ulp = self.max_abs / spacing(self.scale, dtype.component) if dtype.inexact else None
        if self.no_distance and not result.histogram:
            result.max_ulp = result.median_ulp = result.p99_ulp = None
            result.max_abs = result.max_rel = result.max_scale_ulp = result.rms_error = result.cosine = None

    def _keep_rows(self, reading: Reading, failing: Array | None, failures: int) -> None:
        if failing is not None and failures and self.failures < self._rows:
            self._failing.append(_sample(reading, failing, self._rows - self.failures, True))
        passed = self.mismatches - self.failures
        if failures < reading.mismatches and passed < self._rows:
            passing = reading.unequal if failing is None else reading.unequal & ~failing
            self._passing.append(_sample(reading, passing, self._rows - passed, False))

    def _samples(self) -> list[Sample]:
        samples, room = self._failing, self._rows - self.failures
        for sample in self._passing:
            if room > 0:
                samples.append(Sample(*(column[:room] for column in sample)))
                room -= sample.at.size
        if len(samples) < 2:
            return samples
        order = np.concatenate([sample.at for sample in samples]).argsort(kind="stable")
        return [Sample(*(np.concatenate(column)[order] for column in zip(*samples, strict=True)))]


def _count(mask: Array | None) -> int:
    return 0 if mask is None else int(np.count_nonzero(mask))


def _sample(reading: Reading, mask: Array, limit: int, failing: bool) -> Sample:
    assert reading.distances is not None
    block, at = reading.block, mask.nonzero()[0][:limit]
    measurable = np.ones(at.size, bool) if reading.no_distance is None else ~reading.no_distance[at]
    columns = block.stored_a[at], block.stored_b[at], reading.distances[at], measurable
    return Sample(at + block.start, *columns, np.full(at.size, failing))
