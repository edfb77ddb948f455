"""Decides whether a run honoured its settings well enough to count."""

import itertools
from copy import replace

from repro_audit.errors import UnsupportedError, suggest
from repro_audit.profiles.settings import PROCESS, setting_for, value_text
from repro_audit.protocol.manifest import SettingReport
from repro_audit.registry import BASE, FRAMEWORKS


def judge_settings(reports: list[SettingReport]) -> tuple[list[SettingReport], list[str]]:
    """The reports to store, and notes on the settings that did not fully hold."""
    from_ascend = {row.key.removeprefix("ascend.") for row in reports if row.key.startswith("ascend.")}
    reports = [
        replace(row, status="not-applicable", detail="a pass of Ascend's compiler")
        if row.status == "unsupported" and row.key.startswith("passes.") and row.key in from_ascend
        else row
        for row in reports
    ]
    notes, refusals, foreign = [], [], []
    for key, group in itertools.groupby(reports, lambda row: row.key):
        rows = list(group)
        # The framework that is always loaded speaks for the workload only where no other framework does.
        rows = [row for row in rows if row.framework != BASE.name or len(rows) == 1 or row.status != "unsupported"]
        setting = f"{key}={value_text(rows[0].value)}"
        failed = [row for row in rows if row.status == "unsupported"]
        is_binding = setting_for(key).binding and rows[0].value != setting_for(key).neutral
        if is_binding and (failed or not any(row.status == "emulated" for row in rows)):
            refusals.append(f"{setting} is unsupported{_reasons(failed or rows)}.")
        elif failed and all(row.status in ("unsupported", "not-applicable") for row in rows):
            refusals.append(f"{setting} is unsupported{_reasons(failed)}.{_pass_hint(key, rows)}")
        elif failed and not key.startswith("passes."):
            notes.append(f"{setting} is unsupported{_reasons(failed)}.")
        if partial := [row for row in rows if row.status == "emulated" and row.detail]:
            notes.append(f"{setting} held only in part{_reasons(partial)}.")
        if key in from_ascend and all(row.status == "not-applicable" for row in rows):
            foreign.append(key.removeprefix("passes."))
        if overridden := [row for row in rows if row.status == "overridden" and key != "seed"]:
            notes.append(f"The workload overrode {setting}{_reasons(overridden)}.")
    if refusals:
        raise UnsupportedError("\n".join(refusals))
    if foreign:
        notes.append(f"No framework in use has these passes of Ascend's, so they did nothing: {', '.join(foreign)}.")
    return reports, notes


def _reasons(rows: list[SettingReport]) -> str:
    return ", and".join(
        ("" if row.framework == PROCESS else f" in {row.framework}") + f": {row.detail}" for row in rows
    )


def _pass_hint(key: str, rows: list[SettingReport]) -> str:
    known = [name for row in rows if row.framework in FRAMEWORKS for name in FRAMEWORKS[row.framework].passes]
    return f" {suggest(key.removeprefix('passes.'), known)}" if key.startswith("passes.") and known else ""
