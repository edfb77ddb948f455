"""What all targets share: their life cycle."""

from __future__ import annotations

from typing import TYPE_CHECKING

from repro_audit.worker.status import SettingStatus

if TYPE_CHECKING:
    from repro_audit.worker.session import Session


class Workload:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.target = session.job.target
        for key in ("batch_split", "layout"):
            status = "not-applicable" if session.settings.get(key) == "contiguous" else "unsupported"
            session.statuses[key] = SettingStatus(status, "there is no --input to feed")  # type: ignore[arg-type]

    def run(self) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Called after the settings have been read back."""
