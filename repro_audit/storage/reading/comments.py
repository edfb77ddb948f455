"""Decides whether the comments and titles of text files are compared. One such as `# rmse=0.31` is a result."""

import re

from repro_audit.storage.reading.base import put_texts
from repro_audit.storage.tensor import Bundle

COMMENTS_NAME = "(comments)"
HOLDS_A_VALUE = re.compile(r"\d\.\d|[=:(]\s*[+-]?(\d+(e[+-]?\d+)?|nan|inf)\W*$", re.IGNORECASE)

_MOMENT = (
    r"(?:(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{4})(?:(?:[T ,]+| at )\d\d?:\d\d[\d:.,]*+(?:Z|[-+][\d:]++)?)?|"
    r"[a-z]{3} [a-z]{3} +\d\d? \d\d:\d\d:\d\d(?: [a-z]{3,4})? \d{4})"
)
# A date says when the file was saved if it starts the line or follows one of these words. Any other may be a result.
_SAVED_AT = re.compile(
    rf"(^\W*+|\b(?:creat|generat|sav|export|produc|updat|writt)(?:ed|en)\b.{{0,80}}?|^\W*+(?:date|time\w*|run)\W+){_MOMENT}",
    re.IGNORECASE,
)


def compare_comments(sides: list[Bundle]) -> None:
    """They become an entry if each side has some, or if each side is text and one has a value in them."""
    noted: list[list[tuple[str, str]]] = [[] for _ in sides]
    for name in dict.fromkeys(name for side in sides for name, lines in side.comments.items() if lines):
        found = [_undated(side.comments[name]) for side in sides if name in side.comments]
        is_compared = len(found) == len(sides) and (all(found) or any(map(_hold_a_value, found)))
        for side, notes in zip(sides, noted, strict=True):
            if is_compared:
                put_texts(side, name, _undated(side.comments[name]))
            elif lines := side.comments.get(name):
                notes += [(name.removesuffix(COMMENTS_NAME), line) for line in lines]
    for side, notes in zip(sides, noted, strict=True):
        if notes:
            (file, line), more = notes[0], f", and {len(notes) - 1:,} more" * (len(notes) > 1)
            side.notes.append(
                f"{side.label}: titles and comments are not compared, since the other side has none: "
                f"{file}{line[:40]!r}{more}."
            )


def keep_valued_comments(bundle: Bundle) -> None:
    """For a file that is stored in a capture, before there is another side."""
    for name, lines in bundle.comments.items():
        if _hold_a_value(undated := _undated(lines)):
            put_texts(bundle, name, undated)


def _undated(lines: list[str]) -> list[str]:
    """Their words, without the time of saving, and the separators with which a spreadsheet pads a title."""
    texts = (" ".join(line.strip('#,;|" \t').split()) for line in lines)
    return [_SAVED_AT.sub(r"\1<date>", text) for text in texts if text]


def _hold_a_value(lines: list[str]) -> bool:
    return any(map(HOLDS_A_VALUE.search, lines))
