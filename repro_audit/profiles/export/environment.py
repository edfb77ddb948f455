"""A profile's environment variables, as Python and as shell."""

import itertools
import os
import re
import shlex
from typing import NamedTuple

from repro_audit.profiles.export.comments import comment
from repro_audit.profiles.secrets import shown_settings
from repro_audit.profiles.settings import Settings, named
from repro_audit.profiles.variables import FLAG_LISTS, environment_for
from repro_audit.registry import BASE, FRAMEWORKS

# Python and the C library have read these before a script's first line runs.
_READ_AT_START = ("PYTHON", "GLIBC_TUNABLES", "LD_", "MALLOC_")

_TOO_LATE = """\
if "numpy" in sys.modules and os.environ != _inherited:
    warnings.warn("NumPy was imported before these settings, so some of them have no effect.")"""
_RESTART = """\
# Python and the C library read these before the first line runs, so a script starts itself again, once.
elif _late := [name for name in {names!r} if os.environ[name] != _inherited.get(name)]:
    if __name__ == "__main__" and os.name == "posix" and os.path.isfile(globals().get("__file__", "")):
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    warnings.warn(f"{{', '.join(_late)}} had no effect. Set it before Python starts.")"""


class Change(NamedTuple):
    name: str
    # None removes the variable.
    value: str | None
    # If there is one, the value is added to what the variable holds already.
    separator: str = ""
    secret: bool = False


def changes_for(settings: Settings, framework: str | None = None) -> list[Change]:
    """What a worker's parent does to the environment, less what only other frameworks read."""
    given, shown = named(settings, "env"), named(shown_settings(settings), "env")
    frameworks = (BASE.name, framework) if framework else tuple(FRAMEWORKS)
    secrets = [name for name in given if shown[name] != given[name]]
    public = {key: value for key, value in settings.items() if not (key.startswith("env.") and key[4:] in secrets)}
    return [Change(name, None, secret=True) for name in secrets] + [
        Change(name, value, "" if name in given and name not in secrets else FLAG_LISTS.get(name, ""))
        for name, value in environment_for(public, {}, frameworks).items()
    ]


def as_python(changes: list[Change]) -> list[str]:
    """Statements that go before every other import. Running them twice changes nothing more."""
    lines = [line for change in changes for line in _python(change)]
    if all(change.secret for change in changes):
        return lines
    lines = ["import os", "import sys", "import warnings", "", "_inherited = dict(os.environ)", *lines]
    lines += _TOO_LATE.split("\n")
    if early := [change.name for change in changes if change.name.startswith(_READ_AT_START) and not change.secret]:
        lines += _RESTART.format(names=early).split("\n")
    return lines


def as_shell(changes: list[Change]) -> list[str]:
    return [line for change in changes if is_shell_name(change.name) for line in _shell(change)]


def is_shell_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


def _python(change: Change) -> list[str]:
    name, value, separator, secret = change
    if secret:
        return _passed_through(name)
    if value is None:
        return [f"os.environ.pop({name!r}, None)"]
    if not separator:
        return [f"os.environ[{name!r}] = {value!r}"]
    return [
        f"_flags = {value!r}",
        f"if _flags not in os.environ.get({name!r}, ''):",
        f"    os.environ[{name!r}] = {separator!r}.join(filter(None, [os.environ.get({name!r}), _flags]))",
    ]


def _shell(change: Change) -> list[str]:
    name, value, separator, secret = change
    if secret:
        return [*_passed_through(name), f"export {name}"]
    if value is None:
        return [f"unset {name}"]
    before = f'"${{{name}:+${name}{separator}}}"' if separator else ""
    return [f"export {name}={before}{_quoted(value)}"]


def _passed_through(name: str) -> list[str]:
    return comment(f"{name} holds a secret, so its value is taken from your environment.")


def _quoted(value: str) -> str:
    """One POSIX shell word. Control characters are spelt out, except newlines, which `$(...)` would drop."""
    parts = []
    for plain, characters in itertools.groupby(value, lambda character: character.isprintable() or character == "\n"):
        text = "".join(characters)
        octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(text))
        parts.append(shlex.quote(text) if plain else f"\"$(printf '{octal}')\"")
    return "".join(parts) or "''"
