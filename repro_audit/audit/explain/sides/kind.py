"""What each kind of side has to provide."""

from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Target, Value


class Role(Enum):
    # It can be given to both sides, as a fix.
    SETTING = auto()
    # It says where the program runs. Settings may make two places agree.
    PLACE = auto()
    # It changes the program or its data, so no setting is a fix for it.
    PROGRAM = auto()


class Kind(NamedTuple):
    role: Role
    # Makes a run use a key's value. The path is a folder that lasts as long as the runs do.
    apply: Callable[[RunSpec, str, Value, Path], RunSpec]
    # Checks the KEY=TEXT that the user wrote for a target, and gives the choices that it stands for.
    parse: Callable[[str, str, Target], Settings] = lambda key, text, target: {key: text}
    # A key's value as a report may show it.
    shown: Callable[[str, Value], Value] = lambda key, value: value
    # What a side that leaves the key out has instead, in words.
    unset: Callable[[str, RunSpec], str] = lambda key, base: "not set"
