"""Tells the user's own code from libraries and from repro-audit."""

import functools
import os
import sys
import sysconfig
from types import FrameType

from repro_audit.registry import FRAMEWORKS

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
# The module name of a target file whose own name is taken, or is no identifier.
ALIAS = "__workload__"

# The target's own file or package, which is the user's code even where it is installed.
_adopted: list[str] = []
# A temporary copy of the project, and the folder that its files are shown in.
_copies: dict[str, str] = {}


def adopt(path: str) -> None:
    if not (path + os.sep).startswith(_OURS):
        _adopted.append(path)
        is_users.cache_clear()


def show_as(copy: str, project: str) -> None:
    _copies[copy + os.sep] = project + os.sep


def is_plumbing(filename: str) -> bool:
    return filename.startswith((_OURS, "<frozen ")) or filename.endswith(("/runpy.py", "/importlib/__init__.py"))


@functools.cache
def is_users(filename: str) -> bool:
    if filename.startswith(tuple(_adopted)):
        return True
    generated = (part for spec in FRAMEWORKS.values() for part in spec.generated_paths)
    libraries = ("/site-packages/", "/dist-packages/", *generated)
    return not (
        filename.startswith((_OURS, _STANDARD_LIBRARY, "<"))
        or any(part in filename for part in libraries)
        or not os.path.isfile(filename)
    )


@functools.cache
def shown(filename: str, start: str = os.getcwd()) -> str:
    """A path that an editor started in the project can open."""
    path = os.path.normpath(os.path.join(start, filename))
    for copy, project in _copies.items():
        path, start = path.replace(copy, project), os.path.join(start, "").replace(copy, project)
    return os.path.relpath(path, start) if path.startswith(start.rstrip(os.sep) + os.sep) else path


def users_line() -> str:
    """file:line of the innermost call in the user's code, or nothing."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            return f"{shown(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
