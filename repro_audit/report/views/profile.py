"""Profiles: the list of built-in ones, and the settings of one."""

from typing import Any

from repro_audit.profiles.layers import Profile
from repro_audit.profiles.secrets import shown_settings
from repro_audit.profiles.settings import PROCESS, describe_values, meanings_of, setting_for, value_text
from repro_audit.profiles.table import TABLE
from repro_audit.profiles.variables import variables_of
from repro_audit.report.document import Block, Cell, Document, Heading, Table, Text
from repro_audit.report.text import count

_ROWS = 60


class ListView:
    def document(self, result: list[Profile], everything: bool) -> Document:
        blocks: list[Block] = [Table(["profile", "purpose"], [[each.name, each.description] for each in result])]
        if everything:
            rows = [[key, describe_values(key), row.summary] for key, row in TABLE.items()]
            blocks += [Heading("Settings"), Table(["key", "values", "meaning"], rows)]
        else:
            blocks.append(Text("`profile show NAME` gives one profile's settings, and --all lists every key.", "dim"))
        return Document("profile list", count(len(result), "built-in profile"), "plain", blocks)

    def data(self, result: list[Profile]) -> dict[str, Any]:
        return {
            "profiles": [_profile_data(profile) for profile in result],
            "keys": [
                {"key": key, "values": describe_values(key), "summary": row.summary} for key, row in TABLE.items()
            ],
        }


class ShowView:
    def document(self, result: Profile, everything: bool) -> Document:
        blocks: list[Block] = [Text(result.description)] if result.description else []
        rows: list[list[str | Cell]] = [
            [key, value_text(value), Cell(result.origins[key], "dim"), setting_for(key).summary]
            for key, value in shown_settings(result.settings).items()
        ]
        blocks.append(Table(["setting", "value", "from", "meaning"], rows, None if everything else _ROWS))
        if everything and rows:
            details = [[key, *detail] for key in result.settings for detail in _details(key, result)]
            blocks += [Heading("What each stands for"), Table(["setting", "in", ""], details)]
        elif rows:
            blocks.append(Text("--all shows what each stands for in each framework.", "dim"))
        return Document("profile show", f"{result.name}: {count(len(rows), 'setting')}", "plain", blocks)

    def data(self, result: Profile) -> dict[str, Any]:
        return _profile_data(result)


def _details(key: str, profile: Profile) -> list[tuple[str, str]]:
    texts = {PROCESS: setting_for(key).process} | {name: each.text for name, each in meanings_of(key).items()}
    details = [(name, text.replace("`", "")) for name, text in texts.items() if text]
    variables = variables_of(key, shown_settings(profile.settings) if key.startswith("env.") else profile.settings)
    changes = [f"unset {name}" if value is None else f"{name}={value}" for name, value in variables.items()]
    return [*details, ("environment", "; ".join(changes))] if changes else details


def _profile_data(profile: Profile) -> dict[str, Any]:
    settings = [
        {"key": key, "value": value, "origin": profile.origins[key], "summary": setting_for(key).summary}
        for key, value in shown_settings(profile.settings).items()
    ]
    return {"name": profile.name, "description": profile.description, "settings": settings}
