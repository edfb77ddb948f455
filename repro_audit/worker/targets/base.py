"""What all targets share: their life cycle."""

from __future__ import annotations

import gc
import io
from contextlib import suppress
from typing import TYPE_CHECKING

from repro_audit.worker.child_output import print_whole_lines
from repro_audit.worker.setting_status import SettingStatus

if TYPE_CHECKING:
    from repro_audit.worker.session import Session


class Workload:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.target = session.job.target
        if session.job.observed:
            print_whole_lines()
        for key in ("batch_split", "layout"):
            status = "not-applicable" if session.settings.get(key) == "contiguous" else "unsupported"
            session.statuses[key] = SettingStatus(status, "there is no --input to feed")  # type: ignore[arg-type]

    def run(self) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Called after the settings have been read back. A worker exits without closing files, so flush them."""
        if self.target.collect or self.session.job.observed:
            files = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
            for file in [item for item in gc.get_objects() if type(item) in files]:
                # It may be closed or detached, or a pipe that nobody reads.
                with suppress(ValueError, BrokenPipeError):
                    file.flush()
