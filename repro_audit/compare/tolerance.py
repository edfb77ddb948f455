"""What a user allows: limits, the names they apply to, and which names are compared. It does not import NumPy."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct

from repro_audit.errors import AuditError, suggest
from repro_audit.storage.config import read_toml

MAX_DEPTH = 100
_WHOLE = ("max_ulp", "int_tol")


class Tolerance(Struct, frozen=True, omit_defaults=True):
    """An element passes if any given limit holds. With none given, only the same bits pass."""

    max_ulp: int | None = None
    atol: float | None = None
    rtol: float | None = None
    max_scale_ulp: float | None = None
    int_tol: int | None = None
    allow_cast: bool = False

    def __post_init__(self) -> None:
        for key, value in self.given().items():
            if key == "allow_cast":
                valid, expected = isinstance(value, bool), "true or false"
            else:
                kind, expected = (int, "a whole") if key in _WHOLE else (int | float, "a finite")
                valid = isinstance(value, kind) and not isinstance(value, bool) and 0 <= value <= sys.float_info.max
                expected += " number, 0 or more"
            if not valid:
                raise AuditError(f"the tolerance {key} must be {expected}, not {repr(value)[:60]}.")

    def given(self) -> dict[str, Any]:
        fields = zip(self.__struct_fields__, self.__struct_defaults__, strict=True)
        return {key: getattr(self, key) for key, unset in fields if getattr(self, key) is not unset}

    @property
    def exact(self) -> bool:
        return self == EXACT

    def flags(self) -> str:
        """This tolerance as command-line options."""
        options = {f"--{key.replace('_', '-')}": value for key, value in self.given().items()}
        return " ".join(flag if value is True else f"{flag} {value}" for flag, value in options.items())

    def as_keys(self) -> str:
        """This tolerance as an audit's keys."""
        return ", ".join(f"{key} = {str(value).lower()}" for key, value in self.given().items())

    def with_keys(self, table: Mapping[str, Any], where: str) -> Tolerance:
        """A copy with the keys of a user's table set. `where` names the table in errors."""
        keys: dict[str, Any] = {}
        for spelling, value in table.items():
            key = str(spelling).replace("-", "_")
            if key not in self.__struct_fields__:
                raise AuditError(f"{where}: unknown tolerance {spelling!r}. {suggest(key, self.__struct_fields__)}")
            if key in keys:
                raise AuditError(f"{where}: {key} is given twice. Remove one.")
            keys[key] = value
        try:
            return Tolerance(**(self.given() | keys))
        except AuditError as error:
            raise AuditError(f"{where}: {error}") from None


EXACT = Tolerance()


class Rules(Struct, frozen=True):
    default: Tolerance = EXACT
    # (glob, tolerance). The last one that matches a name is used in place of the default.
    by_name: tuple[tuple[str, Tolerance], ...] = ()
    only: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    # (old, new)
    rename: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        for old, new in self.rename:
            if not old:
                raise AuditError(f"the rename ={new} has nothing before the =. Write it as OLD=NEW.")
            if new.count("*") > old.count("*"):
                raise AuditError(f"the rename {old}={new} has more stars after the = than before it.")

    @classmethod
    def from_dict(cls, table: Mapping[str, Any], where: str, flags: Tolerance = EXACT) -> Rules:
        """Read a tolerances table: plain keys are the default, under `flags`, and each sub-table is a glob's own."""
        default = EXACT.with_keys(_plain(table), where).with_keys(flags.given(), where)
        inherited = Tolerance(allow_cast=default.allow_cast)
        tables = _globs(table, where)
        return cls(default, tuple((glob, inherited.with_keys(keys, f'{where}, ["{glob}"]')) for glob, keys in tables))

    @classmethod
    def from_file(cls, path: Path, flags: Tolerance = EXACT) -> Rules:
        return cls.from_dict(read_toml(path), str(path), flags)

    def naming(self, only: Iterable[str], ignore: Iterable[str], rename: Iterable[tuple[str, str]] = ()) -> Rules:
        """These tolerances, for the names that are selected and paired so."""
        return Rules(self.default, self.by_name, tuple(only), tuple(ignore), tuple(rename))

    def rule_for(self, *names: str) -> tuple[str | None, Tolerance]:
        """The glob that decides for a tensor known by these names, if one does, and the tolerance."""
        for glob, tolerance in reversed(self.by_name):
            if matches(glob, *names):
                return glob, tolerance
        return None, self.default

    def selects(self, *names: str) -> bool:
        if self.only and not any(matches(glob, *names) for glob in self.only):
            return False
        return not any(matches(glob, *names) for glob in self.ignore)


NO_RULES = Rules()


def matches(glob: str, *names: str) -> bool:
    # A name such as "x[0]" is its own glob too.
    return any(name == glob or fnmatchcase(name, glob) for name in names)


def _plain(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if not isinstance(value, Mapping)}


def _globs(table: Mapping[str, Any], where: str, path: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """TOML reads an unquoted [hidden.0] as one table inside another, so nested tables are joined with dots."""
    if len(path) > MAX_DEPTH:
        raise AuditError(f"{where}: tables are nested more than {MAX_DEPTH} deep. Put the name in quotes.")
    for key, value in table.items():
        if isinstance(value, Mapping):
            if _plain(value) or not value:
                yield ".".join((*path, str(key))), _plain(value)
            yield from _globs(value, where, (*path, str(key)))
