"""Reads Ascend's two JSON files as settings: fusion_switch.cfg, and an object of `ge.*` options."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from repro_audit.errors import AuditError, suggest
from repro_audit.profiles.settings import Settings, scalar_text
from repro_audit.profiles.vendors.ascend_options import (
    ALL_LEVELS,
    FUSION_FILE,
    GRAPH,
    GROUPS,
    LEVELS,
    UB,
    UB_ALL,
    one_of,
    option_entry,
)
from repro_audit.storage.config import read_json

ALL = "ALL"


def read_ascend_file(path: Path) -> tuple[str, Settings]:
    """What kind of file it is, and its settings. The contents decide, not the name."""
    content = read_json(path)
    with naming(path):
        table = _object(content, "the file")
        if any(key.lower() == "switch" or key in GROUPS for key in table):
            return "Ascend fusion switches", _switches(table)
        table = _without_levels(table)
        if table and not any(key.startswith("ge.") for key in table):
            raise AuditError('it holds neither "Switch" nor ge.* options. A profile of your own is a TOML file.')
        settings = dict(option_entry(option, value) for option, value in table.items() if option != FUSION_FILE)
        if FUSION_FILE in table:
            settings |= _linked_switches(table[FUSION_FILE], path.parent)
    return "Ascend ge.* options", settings


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """An error in this block says which file it is about."""
    try:
        yield
    except AuditError as error:
        raise AuditError(f"{path}: {error}") from None


def _without_levels(table: dict[str, Any]) -> dict[str, Any]:
    """Options may stand alone, or be grouped by the level that they are passed at."""
    options = {name: value for name, value in table.items() if name not in ALL_LEVELS}
    for level in filter(table.__contains__, ALL_LEVELS):
        for name, value in _object(table[level], f'"{level}"').items():
            if level not in (levels := LEVELS.get(name, ALL_LEVELS)):
                raise AuditError(f"{name} has no effect at the {level} level. Move it to {' or '.join(levels)}.")
            if options.setdefault(name, value) != value:
                raise AuditError(f"{name} is given at two levels, with different values. A profile holds one.")
    return options


def _linked_switches(value: object, folder: Path) -> Settings:
    name = scalar_text(FUSION_FILE, value, "a file's path")
    if not re.fullmatch(r"[A-Za-z0-9_./-]+", name):
        raise AuditError(f"{FUSION_FILE} takes a path of letters, digits, '_', '-' and '.', not {name!r}.")
    path = folder / name
    if not os.path.isfile(path):
        raise AuditError(f"{FUSION_FILE} names {path}, which is not there. A relative path starts at this file.")
    content = read_json(path)
    with naming(path):
        return _switches(_object(content, "the file"))


def _switches(table: dict[str, Any]) -> Settings:
    if list(table) != ["Switch"]:
        raise AuditError('a fusion switch file holds "Switch" and nothing else: {"Switch": {"GraphFusion": {...}}}.')
    every: dict[str, str] = {}
    passes: Settings = {}
    for group, entries in _object(table["Switch"], '"Switch"').items():
        if group not in GROUPS:
            raise AuditError(f"unknown group {group!r}. {suggest(group, GROUPS)}")
        for name, value in _object(entries, f'"{group}"').items():
            _check_pass_name(name, passes)
            state = one_of(name, value, ("on", "off"))
            if name == ALL:
                every[group] = state
            else:
                passes |= {f"passes.{name}": state == "on", f"ascend.passes.{name}": group}
    settings: Settings = {"fusion": every[GRAPH] == "on"} if GRAPH in every else {}
    if every.get(UB) != every.get(GRAPH):
        settings[UB_ALL] = every.get(UB, "default")
    return settings | passes


def _check_pass_name(name: str, passes: Settings) -> None:
    if name != ALL and name.upper() == ALL:
        raise AuditError(f'{name!r} is not the switch for every pass. Write "{ALL}".')
    if not re.fullmatch(r"[A-Za-z0-9_.:-]+", name):
        raise AuditError(f"{name!r} is not the name of a pass, which has no spaces, as in SoftmaxFusionPass.")
    if f"passes.{name}" in passes:
        raise AuditError(f"{name} is in both {GRAPH} and {UB}. Keep it in the group that it belongs to.")


def _object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise AuditError(f'{what} has to be a JSON object, as in {{"name": "value"}}.')
    return value
