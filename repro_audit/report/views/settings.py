"""What became of each setting in each framework."""

from collections.abc import Sequence
from typing import Any

from repro_audit.profiles.settings import PROCESS, value_text
from repro_audit.protocol.manifest import SettingReport, Status
from repro_audit.protocol.records import fields_of
from repro_audit.report.document import Cell, Table, Tone

_TONES: dict[Status, Tone] = {
    "applied": "good",
    "emulated": "good",
    "not-applicable": "dim",
    "overridden": "warn",
    "unsupported": "bad",
}


def settings_table(reports: Sequence[SettingReport], everything: bool = False) -> Table:
    """A row for each setting, saying where it held. With `everything`, one for each framework, with the reason."""
    if everything:
        return Table(
            ["setting", "in", "status", ""],
            [[_setting(row), row.framework, Cell(row.status, _TONES[row.status]), row.detail] for row in reports],
        )
    by_setting: dict[str, list[SettingReport]] = {}
    for row in reports:
        by_setting.setdefault(_setting(row), []).append(row)
    return Table(["setting", "status"], [[name, _summary(rows)] for name, rows in by_setting.items()], limit=24)


def settings_data(reports: Sequence[SettingReport]) -> list[dict[str, Any]]:
    return [fields_of(row, defaults=True) for row in reports]


def _setting(row: SettingReport) -> str:
    return f"{row.key}={value_text(row.value)}"


def _summary(rows: list[SettingReport]) -> Cell:
    phrases, tone = [], _TONES["not-applicable"]
    for status in ("applied", "emulated", "overridden", "unsupported"):
        if found := [row for row in rows if row.status == status]:
            frameworks = ", ".join(row.framework for row in found if row.framework != PROCESS)
            phrases.append(f"{status} in {frameworks}" if frameworks else status)
            tone = _TONES[status] if tone == "dim" else "plain"
    reason = next((f": {row.detail}" for row in reversed(rows) if row.detail), "")
    return Cell("; ".join(phrases) or f"not-applicable{reason}", tone)
