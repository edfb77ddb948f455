"""`input.NAME=FILE`: another file for one input of the function or the model."""

from copy import replace
from pathlib import Path

from repro_audit.audit.explain.sides.kind import Kind, Role
from repro_audit.errors import AuditError
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Value


def _name(key: str) -> str:
    return key.removeprefix("input.")


def _apply(spec: RunSpec, key: str, value: Value, workspace: Path) -> RunSpec:
    target = spec.target
    if not (_name(key) and value):
        raise AuditError(f"{key}={value}: write a name and a file, as in input.x=x.npy.")
    if target.is_script or not target.is_traceable:
        raise AuditError(f"{key}= is for a function or a model file. Give a script its file with args=.")
    return replace(spec, target=replace(target, inputs=target.inputs | {_name(key): str(value)}))


KIND = Kind(Role.PROGRAM, _apply, unset=lambda key, base: base.target.inputs.get(_name(key), "not given"))
