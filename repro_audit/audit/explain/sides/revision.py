"""`git=REV`: the project at another revision, in a temporary copy."""

import os
from copy import replace
from pathlib import Path

from repro_audit.audit.explain.git.checkout import check_out
from repro_audit.audit.explain.git.repository import SHORT, project_of, resolve
from repro_audit.audit.explain.sides.kind import Kind, Role
from repro_audit.errors import AuditError
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Target, Value

KEY = "git"


def _parse(key: str, text: str, target: Target) -> Settings:
    if target.is_suite:
        raise AuditError("git= needs a TARGET. The op suite is no part of your project.")
    return {key: resolve(project_of(target.path), text)}


def _apply(spec: RunSpec, key: str, value: Value, workspace: Path) -> RunSpec:
    target, commit = spec.target, str(value)
    checkout = check_out(project_of(target.path), commit, workspace)
    spec = replace(spec, checkout=checkout)
    os.makedirs(spec.folder, exist_ok=True)

    def in_copy(path: str) -> str:
        """A relative path stays as it is if it leads to the copy's file from the run's working folder."""
        moved = checkout.moved(path) if os.path.exists(path) else path
        return path if moved == os.path.normpath(os.path.join(spec.folder, path)) else moved

    if not target.runs_in_worker and os.sep in target.args[0]:
        checkout.refuse_if_not_rebuilt(target.args[0])
    path = in_copy(target.path)
    if os.path.exists(target.path) and not os.path.exists(os.path.join(spec.folder, path)):
        raise AuditError(f"there is no {target.path} in revision {commit[:SHORT]}.")
    return replace(spec, target=replace(target, path=path, args=tuple(map(in_copy, target.args))))


KIND = Kind(
    Role.PROGRAM,
    _apply,
    _parse,
    shown=lambda key, value: str(value)[:SHORT],
    unset=lambda key, base: "the working tree",
)
