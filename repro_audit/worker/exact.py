"""`repro_audit.exact()`, and the error for an op that has no exact form."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.errors import UnsupportedError, not_installed
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.user_code import users_line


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
    """In this block and this thread, each torch op gives the same bits on every machine, or raises AuditError."""
    able = [spec for spec in FRAMEWORKS.values() if spec.has_exact_ops]
    if not (installed := [spec for spec in able if spec.is_installed()]):
        raise not_installed(able[0].package, "repro_audit.exact()")
    with ExitStack() as stack:
        for spec in installed:
            stack.enter_context(spec.load("exact.enable").block())
        yield
