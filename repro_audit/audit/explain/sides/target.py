"""`target=TARGET`: another function, script or model file, such as a port, an export or a rewrite."""

from copy import replace
from pathlib import Path

from repro_audit.audit.explain.sides.kind import Kind, Role
from repro_audit.errors import AuditError
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.targets import build_target
from repro_audit.protocol.manifest import Target, Value


def _apply(spec: RunSpec, key: str, value: Value, workspace: Path) -> RunSpec:
    """The other target gets the same inputs and arguments, as far as its kind takes them."""
    given, other = spec.target, build_target(str(value))
    if not given.is_traceable:
        raise AuditError(f"target={value} takes the place of a TARGET, and this command has none.")
    if other.is_script and given.inputs:
        raise AuditError(f"target={value} is a script, which cannot be given --input. Write {value}:FUNCTION.")
    target = replace(given, kind=other.kind, path=other.path, function=other.function)
    return replace(spec, target=target if other.is_users_code else replace(target, args=()))


def _unset(key: str, base: RunSpec) -> str:
    return str(Target(base.target.kind, base.target.path, base.target.function))


KIND = Kind(Role.PROGRAM, _apply, unset=_unset)
