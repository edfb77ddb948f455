"""`KEY=VALUE`: any setting of a profile."""

from copy import replace

from repro_audit.audit.explain.sides.kind import Kind, Role
from repro_audit.profiles.layers import parse_assignment
from repro_audit.profiles.secrets import shown_settings

KIND = Kind(
    Role.SETTING,
    apply=lambda spec, key, value, _: replace(spec, settings=spec.settings | {key: value}),
    parse=lambda key, text, target: parse_assignment(f"{key}={text}"),
    shown=lambda key, value: shown_settings({key: value})[key],
)
