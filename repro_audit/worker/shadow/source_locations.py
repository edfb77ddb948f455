"""Reads the stack: the user's line, the library's line, and the variables that held an op's arguments."""

import functools
import inspect
import linecache
import math
import re
import sys
from types import FrameType

from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.shadow import Arguments, Place
from repro_audit.worker.user_code import is_plumbing, is_users, shown

_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*(?![\w.]*\s*[(=](?!=))")
# The real file of each source. A revision runs in a copy of the project, under the project's own paths.
_lines: dict[str, tuple[str, int]] = {}


def place_here(wrappers: tuple[str, ...] = ()) -> Place:
    """The current lines. Files whose path starts with one of `wrappers` only pass ops on, and are no inner source."""
    inner = ""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        filename = frame.f_code.co_filename
        if is_users(filename):
            return Place(line_of(frame), inner)
        if not (inner or is_plumbing(filename) or filename.startswith(wrappers)):
            inner = line_of(frame)
        frame = frame.f_back
    return Place("", inner)


def line_of(frame: FrameType) -> str:
    return source_of(frame.f_code.co_filename, frame.f_lineno)


@functools.cache
def source_of(filename: str, line: int) -> str:
    source = f"{shown(filename)}:{line}"
    _lines[source] = filename, line
    return source


@functools.cache
def text_of(source: str) -> str:
    """A digest of the code at file:line, which finds the same line in another file or revision."""
    code = linecache.getline(*_lines[source]) if source in _lines else source
    return short_hex(code.partition("#")[0].strip().encode(errors="replace"))[:8]


def variables_of(arguments: Arguments, place: Place) -> dict[str, str]:
    """For each float argument, the variable on the running line that has its value: `x + self.eps` gives `eps`."""
    wanted = {abs(value): (name, value) for name, value in arguments if isinstance(value, float)}
    found: dict[str, str] = {}
    for variable, value in floats_on_line(place).items() if wanted else ():
        if abs(value) in wanted:
            name, argument = wanted[abs(value)]
            found.setdefault(name, "-" * (value != argument) + variable)
    return found


def floats_on_line(place: Place) -> dict[str, float]:
    """The variables on the running line that hold finite floats."""
    found: dict[str, float] = {}
    line = place.inner_source or place.source
    frame: FrameType | None = sys._getframe(1) if line else None
    while frame is not None and line_of(frame) != line:
        frame = frame.f_back
    for path in _names_on(frame.f_code.co_filename, frame.f_lineno) if frame else ():
        assert frame
        value = frame.f_locals.get(path[0], frame.f_globals.get(path[0]))
        for attribute in path[1:]:
            # Without running properties, which could have effects.
            value = inspect.getattr_static(value, attribute, None)
        if type(value) is float and math.isfinite(value):
            found.setdefault(path[-1], value)
    return found


@functools.lru_cache(maxsize=4096)
def _names_on(filename: str, line: int) -> list[list[str]]:
    return [name.split(".") for name in _NAME.findall(linecache.getline(filename, line).partition("#")[0])]
