"""`cpu=MODEL`: a CPU that QEMU emulates."""

from copy import replace

from repro_audit.audit.explain.sides.kind import Kind, Role

KIND = Kind(
    Role.PLACE,
    apply=lambda spec, key, value, _: replace(spec, cpu=str(value)),
    unset=lambda key, base: base.cpu or "this machine's",
)
