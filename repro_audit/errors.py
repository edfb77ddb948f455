"""The one error that users see, and helpers for writing its message."""

import importlib
from collections.abc import Iterable
from typing import Any


class AuditError(Exception):
    """Trouble, as opposed to a difference. The message names the input, the reason and the fix."""

    def __init__(self, message: str, brief: str = "") -> None:
        super().__init__(message)
        # The reason in one line, for a row of a table.
        self.brief = brief or message.partition("\n")[0]


class UnsupportedError(AuditError):
    """A setting cannot act on this workload or this machine."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error: the choices nearest to `word`, or else all of them."""
    import difflib

    known = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower(), known, n=3):
        return f"Did you mean {' or '.join(known[match] for match in near)}?"
    shown = list(known.values())
    return f"Choose from: {', '.join(shown[:40])}{', ...' if len(shown) > 40 else ''}."


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """Import an optional library, or say what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise
        raise not_installed(package or module.partition(".")[0], purpose) from None


def not_installed(package: str, purpose: str) -> AuditError:
    return AuditError(f"{purpose} needs {package}, which is not installed.\nInstall it with: pip install {package}")
