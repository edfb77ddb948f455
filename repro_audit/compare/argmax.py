"""Counts the rows, along the last axis, whose largest element moved. A row may span many blocks."""

from typing import Any, NamedTuple

import numpy as np

from repro_audit.storage.tensor import Array


class Peak(NamedTuple):
    at: int
    value: Any

    def against(self, later: Peak) -> Peak:
        # As in np.argmax, the first NaN wins, and so does the first of equals.
        return self if self.value != self.value or self.value >= later.value else later


class Piece(NamedTuple):
    """The part of one row that lies in one block."""

    row: int
    a: Peak
    b: Peak


def survey_rows(start: int, a: Array, b: Array, width: int) -> tuple[int, list[Piece]]:
    """How many whole rows of a block changed, and the peaks of the rows that its ends cut."""
    head = min(-start % width, a.size)
    tail = a.size - (a.size - head) % width
    changed = 0
    if head < tail and a is not b:
        tops = [values[head:tail].reshape(-1, width).argmax(axis=1) for values in (a, b)]
        changed = int(np.count_nonzero(tops[0] != tops[1]))
    cuts = [(low, high) for low, high in ((0, head), (tail, a.size)) if low < high]
    return changed, [
        Piece((start + low) // width, _peak(a[low:high], start + low), _peak(b[low:high], start + low))
        for low, high in cuts
    ]


class ArgmaxCounter:
    """Takes the surveys of the blocks in order."""

    def __init__(self) -> None:
        self._changed = 0
        self._open: Piece | None = None

    def add(self, changed: int, pieces: list[Piece]) -> None:
        self._changed += changed
        for piece in pieces:
            if self._open and self._open.row == piece.row:
                self._open = Piece(piece.row, self._open.a.against(piece.a), self._open.b.against(piece.b))
            else:
                self._changed, self._open = self.changed, piece

    @property
    def changed(self) -> int:
        return self._changed + (self._open is not None and self._open.a.at != self._open.b.at)


def _peak(values: Array, start: int) -> Peak:
    at = int(values.argmax())
    return Peak(start + at, values[at])
