"""`device=NAME`: the CPU or a GPU."""

import re
from copy import replace

from repro_audit.audit.explain.sides.kind import Kind, Role
from repro_audit.errors import AuditError
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Target


def _parse(key: str, text: str, target: Target) -> Settings:
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,4})?", text):
        raise AuditError(f"device takes cpu, cuda or cuda:N, not {text!r}.")
    return {key: text}


KIND = Kind(
    Role.PLACE,
    apply=lambda spec, key, value, _: replace(spec, device=str(value)),
    parse=_parse,
    unset=lambda key, base: base.device or "not set",
)
