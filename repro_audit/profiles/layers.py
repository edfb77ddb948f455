"""Loads profiles, and layers them with single settings."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from repro_audit.errors import AuditError, suggest
from repro_audit.profiles.settings import ISA_KEYS, Settings, checked, conflicting, setting_for, settings_text
from repro_audit.profiles.table import TABLE
from repro_audit.profiles.vendors.ascend_files import naming, read_ascend_file
from repro_audit.profiles.vendors.ascend_options import UB_ALL, check_together, table_entry
from repro_audit.protocol.manifest import Value
from repro_audit.storage.config import read_toml

_PACKAGE = Path(__file__).parent.parent
# A wheel carries configs/ inside the package, and a checkout has it beside the package.
BUILT_IN = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
MAX_EXTENDS = 32


class Profile(NamedTuple):
    name: str
    description: str
    settings: Settings
    # The profile, file or flag that each value came from.
    origins: dict[str, str]


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_profile(name: str, folder: Path = Path()) -> Profile:
    """The built-in profile of that name, or else the file, which is looked for in `folder`."""
    return _load(name, folder, (), {})


def layered(profiles: Iterable[str], assignments: Iterable[str] = (), folder: Path = Path()) -> Settings:
    """Each profile over the one before, then each KEY=VALUE over those."""
    return layered_profile(profiles, assignments, folder).settings


def layered_profile(profiles: Iterable[str], assignments: Iterable[str] = (), folder: Path = Path()) -> Profile:
    """As `layered`, with a name for the whole and the origin of each value."""
    layers = [load_profile(name, folder) for name in profiles]
    layers += [_layer("--set", "", parse_assignment(assignment)) for assignment in assignments]
    name = " + ".join(name for name, _ in itertools.groupby(layer.name for layer in layers))
    profile = _stacked(name, layers[0].description if len(layers) == 1 else "", layers)
    consistent(profile.settings)
    return profile


def consistent(settings: Settings) -> Settings:
    for key in settings:
        for other in conflicting(key, settings):
            pair = " and ".join(settings_text({name: settings[name]}) for name in (key, other))
            raise AuditError(f"{pair} cannot be combined. Turn one off, as in --set {other}=false.")
    check_together(settings)
    return settings


def parse_assignment(assignment: str) -> Settings:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise AuditError(f"{assignment!r} is not a setting. Write KEY=VALUE, as in threads=1.")
    return checked_table({key.strip(): value})


def checked_table(table: Mapping[str, Any]) -> Settings:
    """One layer, flat and validated, with `isa` spelt out. A specific `isa_*` key wins over it."""
    settings: Settings = {}
    for key, value in itertools.starmap(_entry, _flat(table)):
        if settings.setdefault(key, value) != value:
            raise AuditError(f"{key} is given twice, with different values.")
    if "isa" in settings:
        return dict.fromkeys(ISA_KEYS, settings.pop("isa")) | settings
    return settings


def profile_text(settings: Settings, description: str = "") -> str:
    """A profile file that loads as `settings`."""
    import tomli_w

    table: dict[str, Any] = {"description": description} if description else {}
    for key, value in settings.items():
        family, dot, name = key.partition(".")
        (table.setdefault(family, {}) if dot else table)[name or key] = value
    return tomli_w.dumps(table)


def _load(name: str, folder: Path, chain: tuple[Path, ...], loaded: dict[Path, Profile]) -> Profile:
    """`loaded` has each file read once, however many others extend it."""
    path = _locate(name, folder)
    # A link's `extends` start from the link's own folder, so two links to one file are two profiles.
    identity = path.parent.resolve() / path.name
    if identity in chain or len(chain) > MAX_EXTENDS:
        raise AuditError(f"{path} extends itself, or through more than {MAX_EXTENDS} files.")
    if identity not in loaded:
        description, parents, own = _read(path)
        with naming(path):
            layers = [_load(parent, path.parent, (*chain, identity), loaded) for parent in parents]
        origin = name if path.parent == BUILT_IN else str(path)
        loaded[identity] = _stacked(name, description, [*layers, _layer(origin, description, own)])
    return loaded[identity]


def _read(path: Path) -> tuple[str, list[str], Settings]:
    """One file's description, the profiles that it extends, and its own settings."""
    if path.suffix.lower() in (".cfg", ".json"):
        description, settings = read_ascend_file(path)
        return description, [], settings
    table = read_toml(path)
    description, parents = table.pop("description", ""), table.pop("extends", [])
    parents = [parents] if isinstance(parents, str) else parents
    with naming(path):
        if not isinstance(parents, list) or not all(isinstance(text, str) for text in (description, *parents)):
            raise AuditError("description takes text, and extends takes a profile or a list of them.")
        for key in table:
            if key.lower() in ("extend", "extends", "description"):
                raise AuditError(f"unknown key {key!r}. {suggest(key, ('extends', 'description'))}")
        return description, parents, checked_table(table)


def _layer(name: str, description: str, settings: Settings) -> Profile:
    return Profile(name, description, settings, dict.fromkeys(settings, name))


def _stacked(name: str, description: str, layers: list[Profile]) -> Profile:
    settings: Settings = {}
    origins: dict[str, str] = {}
    for layer in layers:
        if "fusion" in layer.settings:
            # It stands for both of Ascend's groups, so it replaces what an earlier layer said about one.
            settings.pop(UB_ALL, None)
        settings |= layer.settings
        origins |= layer.origins
    return Profile(name, description, settings, {key: origins[key] for key in settings})


def _entry(key: str, value: object) -> tuple[str, Value]:
    setting_for(key)
    if key.startswith("ascend."):
        return table_entry(key.removeprefix("ascend."), value)
    return key, checked(key, value)


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        # An empty table that is not one of the families is a misspelt key.
        if isinstance(value, dict) and (value or prefix or f"{key}.NAME" in TABLE) and prefix.count(".") < 4:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _locate(name: str, folder: Path) -> Path:
    if name in built_in_names():
        return BUILT_IN / f"{name}.toml"
    if os.path.isfile(folder / name):
        return folder / name
    if "=" in name:
        key = name.partition("=")[0]
        raise AuditError(f"{key}=... is a setting, not a profile. Pass it as --set {key}=VALUE.")
    if os.path.isfile(folder / f"{name}.toml"):
        raise AuditError(f"unknown profile {name!r}. For the file, write {name}.toml.")
    if Path(name).suffix or "/" in name:
        raise AuditError(f"there is no profile file {folder / name}.")
    raise AuditError(f"unknown profile {name!r}. {suggest(name, built_in_names())}")
