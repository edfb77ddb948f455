"""What a report says, apart from its format. Views build a Document, and each renderer writes one out.

Every string here is plain text from anywhere, file and tensor names included: escaping is the renderer's job.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

Tone = Literal["plain", "good", "bad", "warn", "dim"]


class Heading(Struct):
    text: str


class Text(Struct):
    text: str
    tone: Tone = "plain"


class Code(Struct):
    """Lines to copy, which are never wrapped."""

    text: str


class Cell(Struct, gc=False):
    text: str
    tone: Tone = "plain"
    # What a sortable table sorts this cell by, where its text would sort wrongly.
    order: float | None = None


class LazyRows(Sequence[Sequence[str | Cell]]):
    """The rows of a long table. `between(start, stop)` makes them when they are asked for."""

    def __init__(self, count: int, between: Callable[[int, int], Sequence[Sequence[str | Cell]]]) -> None:
        self._numbers, self._between = range(count), between

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, which: Any) -> Any:
        chosen = self._numbers[which]
        if isinstance(chosen, int):
            return self._between(chosen, chosen + 1)[0]
        assert chosen.step == 1
        return self._between(chosen.start, chosen.stop)


class Table(Struct):
    # A title that starts with ">" makes its column right-aligned. All titles empty: no header row.
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    # The terminal and Markdown show this many rows, then how many are left out and `more`, the way to see them.
    limit: int | None = None
    more: str = "--all shows them"

    @property
    def titles(self) -> list[str]:
        return [title.removeprefix(">") for title in self.columns]

    @property
    def right_aligned(self) -> list[bool]:
        return [title.startswith(">") for title in self.columns]

    def cells(self, limit: int | None) -> list[list[Cell]]:
        """The first rows, each with one Cell per column."""
        return [
            [Cell(cell) if isinstance(cell, str) else cell for cell in row]
            + [Cell("")] * (len(self.columns) - len(row))
            for row in self.rows[:limit]
        ]


class Bars(Struct):
    title: str
    counts: Sequence[tuple[str, int]]


class HeatMap(Struct):
    """HTML only. Each cell is a share from 0 to 1."""

    title: str
    cells: Sequence[Sequence[float]]
    x_label: str = ""
    y_label: str = ""


class Plot(Struct):
    """HTML only. Points of (x, y), with labelled positions on the x axis."""

    title: str
    points: Sequence[tuple[float, float]]
    x_label: str = ""
    y_label: str = ""
    x_ticks: Sequence[tuple[float, str]] = ()


class Details(Struct):
    """HTML only: a section that starts folded."""

    summary: str
    blocks: Sequence[Block]


Block = Heading | Text | Code | Table | Bars | HeatMap | Plot | Details


class Case(Struct):
    """One JUnit test case."""

    name: str
    outcome: Literal["passed", "failed", "error", "skipped"]
    message: str = ""
    # file:line, where the cause is known.
    source: str = ""


class Document(Struct):
    command: str
    # The first line of the report, such as "DIFFERENT: 46 of 100 elements".
    verdict: str
    tone: Tone
    blocks: Sequence[Block] = ()
    cases: Sequence[Case] = ()


Result = TypeVar("Result", contravariant=True)


class View(Protocol[Result]):
    """A module of `report.views`."""

    def document(self, result: Result, everything: bool) -> Document: ...

    def data(self, result: Result) -> dict[str, Any]: ...
