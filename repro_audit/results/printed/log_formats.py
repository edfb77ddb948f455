"""Reads a script's `logging` formats, whose times and ids stand in a line as bare numbers."""

import ast
import re
from collections.abc import Iterator

from repro_audit.results.selection import Reason

_FIELD = re.compile(r"%\((\w+)\)[-+ #0]*\d*(?:\.\d+)?[sdf]")
_VOLATILE = {
    "relativeCreated": Reason.DURATION,
    "created": Reason.TIMESTAMP,
    "msecs": Reason.TIMESTAMP,
    "process": Reason.PROCESS,
    "thread": Reason.PROCESS,
    "lineno": Reason.LOCATION,
}
_OTHERS = {"asctime": r"[\d:/.,TZ -]{5,30}?", "levelname": "[A-Z]+"}


def log_formats(tree: ast.Module) -> Iterator[tuple[re.Pattern[str], list[Reason]]]:
    """For each format, a pattern for what precedes the message, and why each of its groups is not a result."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "%(message)s" in node.value:
            parts = _FIELD.split(node.value.partition("%(message)s")[0])
            texts, fields = parts[::2], parts[1::2]
            reasons = [_VOLATILE[field] for field in fields if field in _VOLATILE]
            # A format such as "%(process)d %(message)s" would also fit a printed row of results.
            if reasons and (len(fields) > 2 or "levelname" in fields or "".join(texts).strip()):
                groups = (r"(\d++(?:\.\d++)?)" if name in _VOLATILE else _OTHERS.get(name, r"\S+?") for name in fields)
                pieces = (rf" *{group} *{re.escape(text)}" for group, text in zip(groups, texts[1:], strict=True))
                is_numbers = all(field in _VOLATILE for field in fields) and not "".join(texts).strip()
                yield re.compile(re.escape(texts[0]) + "".join(pieces) + r" *[^\W\d]" * is_numbers), reasons
