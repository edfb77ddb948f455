"""`launcher=CMD`: a command that starts the workers, such as taskset or torchrun."""

from copy import replace

from repro_audit.audit.explain.sides.kind import Kind, Role
from repro_audit.profiles.secrets import Scrubber


def _shown(command: object) -> str:
    return Scrubber().arguments([str(command)])[0]


KIND = Kind(
    Role.PLACE,
    apply=lambda spec, key, value, _: replace(spec, launcher=str(value)),
    shown=lambda key, value: _shown(value),
    unset=lambda key, base: _shown(base.launcher) or "none",
)
