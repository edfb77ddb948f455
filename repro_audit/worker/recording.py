"""`repro_audit.record`. It costs nothing outside an audit, so calls can stay in production code."""

import os
import sys

from repro_audit.errors import AuditError


def record(name: str, value: object) -> None:
    """Capture a tensor, or a nest of them, as it is now. A name's second use is stored as `name#2`, and so on."""
    if "REPRO_AUDIT_RUN" not in os.environ:
        return
    session = getattr(sys.modules.get("repro_audit.worker.session"), "_current", None)
    if session is None or session.pid != os.getpid():
        from repro_audit.worker.child_output import fail_run

        message = (
            f"record({name!r}, ...) was called in a child process, where it would be lost.\n"
            "Record in the main process, write files for --collect, or start the ranks with --launcher torchrun."
        )
        fail_run(message)
        raise AuditError(message)
    session.outputs.record(str(name), value)
