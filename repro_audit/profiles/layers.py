"""Loads profiles, and layers them with single settings."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from repro_audit.errors import AuditError, suggest
from repro_audit.profiles.settings import ISA_KEYS, Settings, checked
from repro_audit.storage.config import read_toml

_PACKAGE = Path(__file__).parent.parent
# A wheel carries configs/ inside the package, and a checkout has it beside the package.
BUILT_IN = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
MAX_EXTENDS = 32


class Profile(NamedTuple):
    name: str
    description: str
    settings: Settings


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_profile(name: str, folder: Path = Path(), _chain: tuple[Path, ...] = ()) -> Profile:
    """The built-in profile of that name, or else the file, which is looked for in `folder`."""
    path = _locate(name, folder)
    if path.resolve() in _chain or len(_chain) > MAX_EXTENDS:
        raise AuditError(f"{path} extends itself, or through more than {MAX_EXTENDS} files.")
    table = read_toml(path)
    description, parents = table.pop("description", ""), table.pop("extends", [])
    parents = [parents] if isinstance(parents, str) else parents
    try:
        if not isinstance(parents, list) or not all(isinstance(text, str) for text in (description, *parents)):
            raise AuditError("description takes text, and extends takes a profile or a list of them.")
        own = checked_table(table)
    except AuditError as error:
        raise AuditError(f"{path}: {error}") from None
    settings: Settings = {}
    for parent in dict.fromkeys(parents):
        settings |= load_profile(parent, path.parent, (*_chain, path.resolve())).settings
    return Profile(name, description, settings | own)


def layered(profiles: Iterable[str], assignments: Iterable[str] = (), folder: Path = Path()) -> Settings:
    """Each profile over the one before, then each KEY=VALUE over those."""
    settings: Settings = {}
    for name in profiles:
        settings |= load_profile(name, folder).settings
    for assignment in assignments:
        settings |= parse_assignment(assignment)
    return consistent(settings)


def consistent(settings: Settings) -> Settings:
    if settings.get("approx_sqrt") and settings.get("exact_sqrt"):
        raise AuditError("approx_sqrt and exact_sqrt are both true. Turn one off, as in --set exact_sqrt=false.")
    return settings


def parse_assignment(assignment: str) -> Settings:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise AuditError(f"{assignment!r} is not a setting. Write KEY=VALUE, as in threads=1.")
    return checked_table({key.strip(): value})


def checked_table(table: Mapping[str, Any]) -> Settings:
    """One layer, flat and validated, with `isa` spelt out. A specific `isa_*` key wins over it."""
    settings = {key: checked(key, value) for key, value in _flat(table)}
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


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict) and prefix.count(".") < 4:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _locate(name: str, folder: Path) -> Path:
    if name in built_in_names():
        return BUILT_IN / f"{name}.toml"
    if (folder / name).is_file():
        return folder / name
    if "=" in name:
        raise AuditError(f"{name!r} is a setting, not a profile. Pass it as --set {name}.")
    if Path(name).suffix or "/" in name:
        raise AuditError(f"there is no profile file {folder / name}.")
    raise AuditError(f"unknown profile {name!r}. {suggest(name, built_in_names())}")
