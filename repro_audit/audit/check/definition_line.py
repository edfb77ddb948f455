"""The line that an annotation points to when no trace names a better one."""

import os
import re
from pathlib import Path

from repro_audit.audit.check.config import Audit, Config


def definition_line(config: Config, audit: Audit) -> str:
    """Where the target's function is defined; else the top of its script; else the audit's table."""
    path, _, function = (audit.keys.target or "").partition(":")
    module = path.replace(".", "/")
    for file in (path,) if path.endswith(".py") else (f"{module}.py", f"src/{module}.py") if function else ():
        if os.path.isfile(file):
            name = re.escape(function.rpartition(".")[2])
            return _line_in(os.path.relpath(file), rf"\s*(def|class)\s+{name}\b|{name}\s*=" if function else "")
    return _line_in(config.file.name, rf"\s*\[.*audits\.[\"']?{re.escape(audit.name)}[\"']?\s*\]")


def _line_in(file: str, pattern: str) -> str:
    lines = Path(file).read_text("utf-8-sig", "replace").split("\n")
    return f"{file}:{next((number for number, line in enumerate(lines, 1) if re.match(pattern, line)), 1)}"
