"""Which of a run's variables a fork server has to start with. A fork sets the others itself, so runs share servers."""

from collections.abc import Collection
from copy import replace

from repro_audit.execute.command import worker_environment
from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.variables import environment_for

# It is read when a GPU is first used, and no server has started one.
_READ_LATE = {"CUBLAS_WORKSPACE_CONFIG"}


def server_environment(spec: RunSpec, first: RunSpec, frameworks: Collection[str]) -> dict[str, str]:
    """The run's own, but for the variables that settings have for frameworks which the program does not import.

    Those are as in the program's `first` run on every server. So if some library does read one at import, and that
    moves the bits, the fork of the other side fails to give that side's bits, and forks are not used.
    """
    settings = spec.settings, first.settings
    early = {name for each in settings for name in environment_for(each, {}, frameworks)} - _READ_LATE
    late = {name for each in settings for name in environment_for(each, {})} - early
    own, firsts = (worker_environment(replace(each, poison=0)) for each in (spec, first))
    return {name: own[name] for name in own.keys() - late} | {name: firsts[name] for name in firsts.keys() & late}
