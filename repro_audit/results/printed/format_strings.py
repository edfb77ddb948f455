"""Finds a script's format strings in its output, wherever they were built and however they were printed.

In `say(" | ".join([f"wait {wait:.2f} s", ...]))` no `print` shows what the line looks like, but the f-string does.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_VALUE = r"([-+]?\d[\d.,]*(?<![.,])(?:e[-+]?\d+)?)"
# Fewer letters than this could stand in any line.
_FEWEST_LETTERS = 3


class Phrase[T](NamedTuple):
    pattern: re.Pattern[str]
    # What is known of each value, and the longest word of the fixed text.
    values: tuple[T, ...]
    clue: str

    def find(self, line: str) -> Iterator[tuple[int, int, T]]:
        for match in self.pattern.finditer(line) if self.clue in line else ():
            spans = (match.span(index) for index in range(1, len(self.values) + 1))
            yield from ((*span, value) for span, value in zip(spans, self.values, strict=True) if span[0] >= 0)


def phrase_of[T](texts: Sequence[str], values: Sequence[T]) -> Phrase[T] | None:
    """`texts` stand before, between and after the values. Only the values that are numbers are found."""
    words = " ".join(texts).split()
    if not values or sum(map(str.isalpha, "".join(words))) < _FEWEST_LETTERS:
        return None
    fixed = [r"\s*+".join(map(re.escape, text.split())) for text in texts]
    pattern = "".join(rf"\s*+(?>{_VALUE}|[^\W\d]\w{{0,60}})\s*+{text}" for text in fixed[1:])
    return Phrase(re.compile(rf"(?<![\w.]){fixed[0]}{pattern}"), tuple(values), max(words, key=len))
