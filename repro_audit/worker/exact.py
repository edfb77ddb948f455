"""`repro_audit.exact()`, the error for an op that has no exact form, and the note on what it cannot reach."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, ModuleType

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.errors import UnsupportedError, not_installed
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.user_code import is_users, users_line

_OWN_ARITHMETIC = frozenset({"PIL", "cv2", "librosa", "numba", "scipy", "skimage", "sklearn"})


class Refused(NoExactForm, UnsupportedError):
    """An op with no exact form. Its native kernel must not run instead."""

    def __init__(self, op: str, reason: str = "") -> None:
        line = users_line()
        super().__init__(
            f"{op}{f' at {line}' if line else ''} has no exact form{f': {reason}' if reason else ''}.\n"
            "Write it with other ops, or use the profile portable, which runs the native kernels."
        )


@contextmanager
def exact() -> Iterator[None]:
    """In this block and what it starts, each torch op gives the same bits on every machine, or raises AuditError."""
    able = [spec for spec in FRAMEWORKS.values() if spec.has_exact_ops]
    if not (installed := [spec for spec in able if spec.is_installed()]):
        raise not_installed(able[0].package, "repro_audit.exact()")
    with ExitStack() as stack:
        for spec in installed:
            stack.enter_context(spec.load("exact.enable").block())
        yield


def unseen_libraries() -> list[str]:
    """A note for each library with arithmetic of its own that the user's modules have imported."""
    names = set()
    for module in list(sys.modules.values()):
        members = object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}
        if is_users(members.get("__file__") or ""):
            for value in list(members.values()):
                if issubclass(type(value), ModuleType):
                    names.add(value.__name__.partition(".")[0])
                elif issubclass(type(value), (type, FunctionType)):
                    names.add(str(value.__module__).partition(".")[0])
    return [
        f"Exact arithmetic does not reach into {name}, so what that library computes may depend on the machine."
        for name in sorted(names & _OWN_ARITHMETIC)
    ]
