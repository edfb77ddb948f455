"""Which Python a worker runs in."""

import os
import shutil
import sys
from pathlib import Path

from repro_audit.errors import AuditError, tool_installer


def audited_python(given: str) -> str:
    """The interpreter that `--python` or REPRO_AUDIT_PYTHON names, or else that of the user's own environment."""
    python = given or os.environ.get("REPRO_AUDIT_PYTHON") or _default_environment()
    found = shutil.which(os.path.join(python, "bin", "python") if os.path.isdir(python) else python)
    if found is None:
        raise AuditError(f"there is no Python at {python}. Give the interpreter, or its virtual environment's folder.")
    # Not resolved: a virtual environment's Python is a link to one that does not see its packages.
    return sys.executable if _is_own(found) else os.path.abspath(found)


def is_own(given: str) -> bool:
    """Whether the audited environment is the one that repro-audit is installed in."""
    return audited_python(given) == sys.executable


def shown_environment() -> str:
    """The default environment's folder. Captures are shared, so this leaves out the user's home."""
    folder = Path(audited_python("")).parents[1]
    for start, shown in ((Path.cwd(), Path()), (Path.home(), Path("~"))):
        if folder.is_relative_to(start):
            return str(shown / folder.relative_to(start))
    return str(folder)


def _default_environment() -> str:
    candidates = [os.environ.get("VIRTUAL_ENV")]
    # A tool's own environment has none of the user's libraries. Any other is the one that the user chose to run.
    if tool_installer():
        conda = os.environ.get("CONDA_PREFIX")
        candidates += [".venv", conda] if os.environ.get("CONDA_DEFAULT_ENV") == "base" else [conda, ".venv"]
    return next((folder for folder in candidates if folder and Path(folder, "bin", "python").exists()), sys.executable)


def _is_own(python: str) -> bool:
    same_folder = os.path.samefile(os.path.dirname(os.path.abspath(python)), os.path.dirname(sys.executable))
    return same_folder and os.path.samefile(python, sys.executable)
