"""The environment variables behind each setting. Libraries read them once, so they are set before a process starts."""

from collections.abc import Iterable, Mapping

from repro_audit.interface.setting import Choice, Variables
from repro_audit.profiles.settings import Settings, meanings_of, named, setting_for
from repro_audit.registry import FRAMEWORKS

# Variables that hold a list of flags, with their separators. Ours are added to the user's.
FLAG_LISTS = {"GLIBC_TUNABLES": ":"} | {name: sep for f in FRAMEWORKS.values() for name, sep in f.flag_lists.items()}


def variables_of(key: str, settings: Settings, frameworks: Iterable[str] = FRAMEWORKS) -> Variables:
    """The variables that one of the settings stands for, in these frameworks and for the whole process."""
    choice, meanings = Choice(key, settings), meanings_of(key)
    variables = dict(setting_for(key).variables(choice))
    for name in frameworks:
        for variable, value in meanings[name].variables(choice).items() if name in meanings else ():
            variables[variable] = _combined(variable, variables.get(variable), value)
    return variables


def environment_for(
    settings: Settings, inherited: Mapping[str, str], frameworks: Iterable[str] = FRAMEWORKS
) -> Variables:
    """The changes to make to `inherited`. A variable given as `env.NAME` wins, or starts its list of flags."""
    given: Variables = {name: str(value) for name, value in named(settings, "env").items()}
    changes = dict(given)
    for key in settings:
        for name, value in variables_of(key, settings, frameworks).items():
            if name in FLAG_LISTS or name not in given:
                changes[name] = _combined(name, changes.get(name, inherited.get(name)), value)
    return changes


def variables_hold(
    key: str, settings: Settings, environment: Mapping[str, str], frameworks: Iterable[str] = FRAMEWORKS
) -> bool:
    """Whether `environment` still has what the setting put there."""
    return all(
        str(value) in environment.get(name, "") if name in FLAG_LISTS else environment.get(name) == value
        for name, value in variables_of(key, settings, frameworks).items()
    )


def _combined(name: str, before: str | None, value: str | None) -> str | None:
    if name not in FLAG_LISTS or not before or value is None:
        return value
    return before if value in before else f"{before}{FLAG_LISTS[name]}{value}"
