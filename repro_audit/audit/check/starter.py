"""`check --init`: the starter file."""

import re
from pathlib import Path

import tomli_w

from repro_audit.audit.check.config import FILE, find_config
from repro_audit.errors import AuditError
from repro_audit.execute.targets import build_target

_HEAD = """\
# `repro-audit check --update` writes a baseline for each audit, to commit. `repro-audit check` compares with them.
# Paths are relative to this file.
"""
_SUITE = """
# NumPy's part of the built-in op suite. It fails when an upgrade moves NumPy's own results.
[audits.numpy]
frameworks = ["numpy"]
profile = "deterministic"

# An audit of your own:
# [audits.model]
# target = "model.py:predict"     # a function, a script, or a model file
"""
_PROFILE = 'profile = "deterministic"       # "portable" gives every x86-64 machine the same bits\n'
_OPTIONS = """\
# inputs = { x = "data/x.npy" }   # keyword arguments, as NumPy arrays
# max_ulp = 2                     # with no tolerance, only the same bits pass
# allow_rounding = true           # or: pass another CPU or a reordered sum, and fail a bug
# leave_out = "*.log"             # what a script prints and writes is its result; `keep` and `leave_out` overrule
"""


def write_starter(folder: Path, targets: tuple[str, ...]) -> Path:
    """With an audit for each target, or else for NumPy's op suite."""
    if (existing := find_config(folder)) and existing.parent == folder:
        raise AuditError(f"{existing.name} already lists this project's audits. Add to it instead.")
    tables: dict[str, str] = {}
    for text in targets:
        target = build_target(text)
        name = re.sub(r"[^a-z0-9_]", "_", (target.function or Path(target.path).stem).lower())[:90]
        while name in tables:
            name += f"_{len(tables) + 1}"
        tables[name] = f"\n[audits.{name}]\n{tomli_w.dumps({'target': text})}{_PROFILE}"
    with open(folder / FILE, "x", encoding="utf-8") as file:
        file.write(_HEAD + ("".join(tables.values()) or f"{_SUITE}# {_PROFILE}") + _OPTIONS)
    return folder / FILE
