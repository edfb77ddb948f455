"""`python=PATH`: another Python environment."""

from copy import replace

from repro_audit.audit.explain.sides.kind import Kind, Role

KIND = Kind(
    Role.PLACE,
    apply=lambda spec, key, value, _: replace(spec, python=str(value)),
    unset=lambda key, base: base.python or "the default environment",
)
