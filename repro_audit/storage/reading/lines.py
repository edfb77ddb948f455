"""The lines of a text file: decoding them, telling comments from rows, and naming them in messages."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from repro_audit.storage.reading.base import NotTensors
from repro_audit.storage.reading.comments import COMMENTS_NAME
from repro_audit.storage.reading.formats import head_of
from repro_audit.storage.tensor import Bundle

# These start with # but are rows: a spreadsheet's `#N/A` or `#DIV/0!`, a column titled `#`, and `#ff0000,0.5`.
_ROW_WITH_HASH = re.compile(r'#([A-Z/0]+[!?A](\W|$)|[,;|]|[^\s#].*[,;|\t][\s"]*[+-]?(\.?\d|nan|inf))')


class Line(NamedTuple):
    number: int
    text: str

    def __str__(self) -> str:
        return f"line {self.number:,}"

    @property
    def quoted(self) -> str:
        return repr(self.text.strip()[:40])


@contextmanager
def open_text(path: Path, limit: int) -> Iterator[TextIO]:
    """UTF-8, or UTF-16 with its byte-order mark. A byte of another encoding reads as its escape, such as `\\xe9`."""
    if path.stat().st_size > limit:
        raise NotTensors(f"{path} is larger than {limit >> 20:,} MiB, the limit for its format.\nSave it as .npy.")
    with open(path, encoding=json.detect_encoding(head_of(path)), errors="backslashreplace") as file:
        yield file


def is_comment(text: str) -> bool:
    """Excel's `sep=;` line counts as one, and so does the fence of a Markdown code block."""
    text = text.lstrip()
    return text.startswith(("sep=", "```")) or (text.startswith("#") and not _ROW_WITH_HASH.match(text))


class SkippedLines:
    """Collects the comments and titles of a file."""

    def __init__(self) -> None:
        self._lines: list[Line] = []

    def add(self, line: Line) -> None:
        # These two say how the file is written, and nothing of its content.
        if not line.text.lstrip().startswith(("sep=", "```")):
            self._lines.append(line)

    def report_in(self, bundle: Bundle) -> None:
        bundle.comments = {COMMENTS_NAME: [line.text.strip() for line in sorted(self._lines)]}


def ragged(path: Path, line: Line, width: int, model: Line, expected: int) -> NotTensors:
    return NotTensors(
        f"{path}, {line}: {line.quoted} has {width} {'column' if width == 1 else 'columns'}, "
        f"but {model} has {expected}.\n"
        "Make the rows equally long, quote cells that hold the separator, and start other lines with #."
    )
