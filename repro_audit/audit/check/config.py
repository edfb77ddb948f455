"""Finds and reads `repro-audit.toml`, or `[tool.repro-audit]` in `pyproject.toml`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from repro_audit.compare.tolerance import EXACT, Rules, Tolerance
from repro_audit.errors import AuditError, suggest
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.targets import build_target
from repro_audit.floats.formats import dtype_named
from repro_audit.profiles.layers import checked_table, consistent, layered
from repro_audit.profiles.settings import Settings
from repro_audit.storage.config import read_toml
from repro_audit.storage.reading.options import ReadOptions, parse_shape

FILE = "repro-audit.toml"
PYPROJECT = "pyproject.toml"
BASELINES = "repro-baselines"
# An audit's name is also its folder's, so it has to be valid on any file system.
NAME = re.compile(r"[A-Za-z0-9_]([A-Za-z0-9_.-]{0,98}[A-Za-z0-9_])?")

Word = Annotated[str, Meta(pattern=r"^[^\x00]*\Z", max_length=4096)]
Text = Annotated[str, Meta(pattern=r"^[^\x00]+\Z", max_length=4096)]
Texts = Text | tuple[Text, ...]


class _Project(Struct, kw_only=True):
    baselines: Text = BASELINES
    artifacts: Text = "captures/check"
    audits: dict[str, Any] = {}


class Keys(Struct, kw_only=True, frozen=True):
    """One audit's table as it was typed, less the tolerance limits. docs/ci.md describes each key."""

    target: Text | None = None
    exec: tuple[Word, ...] = ()
    args: tuple[Word, ...] = ()
    inputs: dict[Text, Text] = {}
    dims: dict[Text, Annotated[int, Meta(ge=1)]] = {}
    collect: Texts = ()
    keep: Texts = ()
    leave_out: Texts = ()
    frameworks: Texts = ()
    ops: Texts = ()
    dtype: Text | None = None
    shape: tuple[int, ...] | None = None
    byte_order: Literal["little", "big"] = "little"
    profile: Texts = "default"
    set: dict[str, Any] = {}
    tolerances: Text | dict[str, Any] = {}
    only: Texts = ()
    ignore: Texts = ()
    repeat: Annotated[int, Meta(ge=1, le=1000)] = 2
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    device: Annotated[str, Meta(pattern=r"^(cpu|cuda(:[0-9]{1,4})?)?\Z")] = ""
    python: Word = ""
    launcher: Word = ""
    cpu: Word = ""
    trace: bool | None = None
    values: bool = False
    any_class: bool = False
    allow_rounding: bool = False


class Policy(Struct, frozen=True):
    """What is compared, how closely, and what a baseline holds."""

    rules: Rules
    values: bool = False
    # None: a trace is kept if it is small.
    trace: bool | None = False
    any_class: bool = False
    allow_rounding: bool = False

    def needs_values(self, name: str) -> bool:
        return self.values or not self.rules.rule_for(name)[1].exact


class Audit(Struct, frozen=True):
    name: str
    keys: Keys
    settings: Settings
    policy: Policy

    def spec(self, overrides: Mapping[str, Any]) -> RunSpec:
        """Call this from the project's folder. `overrides` are RunSpec's fields, and count where they are set."""
        keys = self.keys
        target = build_target(
            keys.target,
            program=bool(keys.exec),
            args=keys.exec + keys.args,
            inputs=keys.inputs,
            dims=keys.dims,
            collect=_several(keys.collect),
            keep=_several(keys.keep),
            leave_out=_several(keys.leave_out),
            frameworks=_several(keys.frameworks),
            ops=_several(keys.ops),
            read=_read_options(keys),
        )
        where = {name: getattr(keys, name) for name in ("device", "timeout", "python", "launcher", "cpu")}
        where |= {name: value for name, value in overrides.items() if value}
        return RunSpec(target=target, settings=self.settings, profiles=_several(keys.profile), **where)


class Config(Struct, frozen=True):
    file: Path
    # Relative to `root`, unless they were given as absolute.
    baselines: Path
    artifacts: Path
    audits: dict[str, Audit]

    @property
    def root(self) -> Path:
        return self.file.parent

    def allowing_rounding(self) -> Config:
        """For --allow-rounding. Baselines stay in their classes' folders, where `check` without the flag looks."""
        audits = {
            name: replace(audit, policy=replace(audit.policy, allow_rounding=True))
            for name, audit in self.audits.items()
        }
        return replace(self, audits=audits)

    def chosen(self, names: Sequence[str]) -> list[Audit]:
        for name in names:
            if name not in self.audits:
                raise AuditError(f"{self.file.name} has no audit named {name!r}. {suggest(name, self.audits)}")
        return [audit for name, audit in self.audits.items() if name in names or not names]


def find_config(start: Path) -> Path | None:
    """The nearest one, at or above `start`, within its git repository."""
    for folder in (start, *start.parents):
        found = [folder / FILE] if (folder / FILE).is_file() else []
        if (folder / PYPROJECT).is_file() and _tool_table(read_toml(folder / PYPROJECT)) is not None:
            found.append(folder / PYPROJECT)
        if len(found) > 1:
            raise AuditError(f"{folder} has both {FILE} and [tool.repro-audit] in {PYPROJECT}. Keep one of them.")
        if found or (folder / ".git").exists():
            return found[0] if found else None
    return None


def load_config(file: Path | None) -> Config:
    file = file or find_config(Path.cwd())
    if file is None:
        raise AuditError(
            f"there is no {FILE}, and no [tool.repro-audit] in a {PYPROJECT}, here or in a folder above.\n"
            "Write a starter file with: repro-audit check --init"
        )
    table, prefix = read_toml(file), ""
    if file.name == PYPROJECT or _tool_table(table) is not None:
        table, prefix = _tool_table(table) or {}, "tool.repro-audit."
    label, file = os.path.relpath(file), Path(os.path.abspath(file))
    with _naming(label):
        project = _converted(table, _Project, prefix.rstrip("."))
        if not project.audits:
            raise AuditError(f"it lists no audit, so there is nothing to check. Add an [{prefix}audits.NAME] table.")
        _check_names(list(project.audits), f"{prefix}audits")
        audits = {
            name: _audit(name, keys, f"{prefix}audits.{name}", file.parent) for name, keys in project.audits.items()
        }
    return Config(file, Path(project.baselines), Path(project.artifacts), audits)


def _tool_table(table: Mapping[str, Any]) -> Any:
    tools = table.get("tool")
    return tools.get("repro-audit") if isinstance(tools, dict) else None


def _check_names(names: list[str], where: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not NAME.fullmatch(name):
            raise AuditError(f"{where}: {name[:120]!r} cannot name an audit. Use up to 100 letters, digits, _, - and .")
        if seen.setdefault(name.lower(), name) != name:
            raise AuditError(f"{where}: {seen[name.lower()]} and {name} would share a folder. Rename one of them.")


def _audit(name: str, table: Any, where: str, root: Path) -> Audit:
    keys = _converted(table, Keys, where, also=Tolerance.__struct_fields__)
    if sum(map(bool, (keys.target, keys.exec, keys.frameworks or keys.ops))) != 1:
        raise AuditError(f"{where}: give one of target, exec, or (for the op suite) frameworks and ops.")
    with _naming(f"{where}.profile"):
        settings = layered(_several(keys.profile), folder=root)
    with _naming(f"{where}.set"):
        settings = consistent(settings | checked_table(keys.set))
    with _naming(where):
        _read_options(keys)
    given = {key: value for key, value in table.items() if key.replace("-", "_") in Tolerance.__struct_fields__}
    limits = EXACT.with_keys(given, where)
    if isinstance(keys.tolerances, str):
        with _naming(f"{where}.tolerances"):
            rules = Rules.from_file(root / keys.tolerances, limits)
    else:
        rules = Rules.from_dict(keys.tolerances, f"{where}.tolerances", limits)
    rules = rules.naming(_several(keys.only), _several(keys.ignore))
    # A baseline that allows rounding holds on every machine, so it is the only one.
    policy = Policy(rules, keys.values, keys.trace, keys.any_class or keys.allow_rounding, keys.allow_rounding)
    return Audit(name, keys, settings, policy)


def _converted[Table: Struct](table: Any, kind: type[Table], where: str, also: Sequence[str] = ()) -> Table:
    """Converts one key at a time, so that an error can name the key. The keys in `also` are left to the caller."""
    if not isinstance(table, dict):
        raise AuditError(f"{where} has to be a table of keys.")
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    values: dict[str, Any] = {}
    for spelling, value in table.items():
        key, path = spelling.replace("-", "_"), f"{where}.{spelling[:120]}".lstrip(".")
        if key in also:
            continue
        if key not in types:
            raise AuditError(f"unknown key {path}. {suggest(key[:120], (*types, *also))}")
        if key in values:
            raise AuditError(f"{path} is given twice. Remove one.")
        try:
            values[key] = msgspec.convert(value, types[key])
        except msgspec.ValidationError as error:
            reason = str(error).replace("`object", "`table").replace("| object", "| table").replace(" | null", "")
            reason = "Expected cpu, cuda or cuda:N" if key == "device" else reason
            raise AuditError(f"{path} cannot be {repr(value)[:60]}. {reason}.") from None
    return kind(**values)


def _read_options(keys: Keys) -> ReadOptions:
    dtype = None if keys.dtype is None else dtype_named(keys.dtype)
    return ReadOptions(dtype, None if keys.shape is None else parse_shape(str(list(keys.shape))), keys.byte_order)


def _several(texts: str | tuple[str, ...]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else texts


@contextmanager
def _naming(where: str) -> Iterator[None]:
    try:
        yield
    except AuditError as error:
        raise AuditError(f"{where}: {error}") from None
    except OSError as error:
        raise AuditError(f"{where}: {error.filename}: {error.strerror}.") from None
