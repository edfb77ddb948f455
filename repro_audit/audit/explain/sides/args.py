"""`args="--batch --no-cache"`: a script's or a program's arguments, in the place of those after `--`."""

import shlex
from collections.abc import Sequence
from copy import replace
from pathlib import Path

from repro_audit.audit.explain.sides.kind import Kind, Role
from repro_audit.errors import AuditError
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import HIDDEN, Scrubber
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Target, Value


def own_arguments(target: Target) -> tuple[str, ...]:
    """With --exec, the first of a target's `args` is the program."""
    return target.args if target.runs_in_worker else target.args[1:]


def shown_arguments(words: Sequence[str]) -> str:
    return shlex.join(Scrubber(words).arguments(words)).replace(f"'{HIDDEN}'", HIDDEN) or "no arguments"


def _parse(key: str, text: str, target: Target) -> Settings:
    try:
        return {key: shlex.join(shlex.split(text))}
    except ValueError as error:
        raise AuditError(f"args= cannot be split as a shell would split it: {str(error).lower()}.") from None


def _apply(spec: RunSpec, key: str, value: Value, workspace: Path) -> RunSpec:
    target = spec.target
    if not target.is_users_code:
        raise AuditError(f"args= is for a script or a program, and {target} takes no arguments.")
    program = target.args[: len(target.args) - len(own_arguments(target))]
    return replace(spec, target=replace(target, args=(*program, *shlex.split(str(value)))))


KIND = Kind(
    Role.PROGRAM,
    _apply,
    _parse,
    shown=lambda key, value: shown_arguments(shlex.split(str(value))),
    unset=lambda key, base: shown_arguments(own_arguments(base.target)),
)
