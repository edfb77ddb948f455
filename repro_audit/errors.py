"""The one error that users see, and helpers for writing its message."""

import importlib
import os
import sys
from collections.abc import Iterable
from typing import Any

# `uv tool install` and pipx each leave a receipt in a tool's own environment, which `pip install` does not reach.
_TOOL_INSTALLERS = {
    "uv-receipt.toml": 'uv pip install --python "$(uv tool dir)/repro-audit"',
    "pipx_metadata.json": "pipx inject repro-audit",
}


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
    install = tool_installer() or "pip install"
    return AuditError(f"{purpose} needs {package}, which is not installed.\nInstall it with: {install} {package}")


def tool_installer() -> str | None:
    """The command that adds a package to this process's environment, if that was made for repro-audit alone."""
    found = (command for receipt, command in _TOOL_INSTALLERS.items() if os.path.exists(f"{sys.prefix}/{receipt}"))
    return next(found, None)
