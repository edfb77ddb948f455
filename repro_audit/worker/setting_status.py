"""What became of a setting."""

from typing import NamedTuple

from repro_audit.protocol.manifest import Status


class SettingStatus(NamedTuple):
    status: Status
    detail: str = ""


APPLIED = SettingStatus("applied")
NOT_APPLICABLE = SettingStatus("not-applicable")
VARIABLE_CHANGED = SettingStatus("overridden", "its environment variable was changed")


def read_as(holds: bool, seen: object, otherwise: Status = "overridden") -> SettingStatus:
    """`applied` if the value that was read back is the right one."""
    return APPLIED if holds else SettingStatus(otherwise, f"it reads back as {seen}")
