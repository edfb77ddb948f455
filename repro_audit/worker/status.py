"""What became of a setting."""

from typing import NamedTuple

from repro_audit.protocol.manifest import Status


class Finding(NamedTuple):
    status: Status
    detail: str = ""


APPLIED = Finding("applied")
NOT_APPLICABLE = Finding("not-applicable")
VARIABLE_CHANGED = Finding("overridden", "its environment variable was changed")


def read_as(holds: bool, seen: object, otherwise: Status = "overridden") -> Finding:
    """`applied` if the value that was read back is the right one."""
    return APPLIED if holds else Finding(otherwise, f"it reads back as {seen}")
