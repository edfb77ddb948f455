"""What all targets share: their life cycle, and collecting the files that they write."""

from __future__ import annotations

import glob
import os
from typing import TYPE_CHECKING

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.storage.tensor import Bundle
from repro_audit.worker.status import SettingStatus

if TYPE_CHECKING:
    from repro_audit.worker.session import Session


class Workload:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.target = session.job.target
        self._start_folder = os.getcwd()
        self._before = {path: _stamp(path) for pattern in self.target.collect for path in _files(pattern)}
        for key in ("batch_split", "layout"):
            status = "not-applicable" if session.settings.get(key) == "contiguous" else "unsupported"
            session.statuses[key] = SettingStatus(status, "there is no --input to feed")  # type: ignore[arg-type]

    def run(self) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Called after the settings have been read back."""
        # The ranks of one job share its files.
        if self.session.rank.number == 0:
            os.chdir(self._start_folder)
            self._collect()

    def open(self, spec: str, headerless: DType | None = None) -> Bundle:
        """Read a file. One that states no dtype has that of `--dtype`, or else `headerless`."""
        from repro_audit.storage.readers import ReadOptions, format_name, open_bundle
        from repro_audit.storage.reading import formats

        options = ReadOptions(DTYPES.get(self.target.dtype, headerless), self.target.shape, self.target.byte_order)
        with self.session.suspend_hooks():
            if format_name(spec, options) not in (formats.RAW.kind, formats.TEXT.kind):
                options = ReadOptions(DTYPES.get(self.target.dtype))
            bundle = open_bundle(spec, options._replace(note_if_unused=False))
        self.session.notes += bundle.notes
        return bundle

    def _collect(self) -> None:
        written: set[str] = set()
        for pattern in self.target.collect:
            matches = _files(pattern)
            # A file left by an earlier run would always agree with itself.
            fresh = [path for path in matches if _stamp(path) != self._before.get(path)]
            if not fresh:
                stale = f" {len(matches)} that match were there before, and it did not touch them." if matches else ""
                raise AuditError(f"the workload wrote no file that matches --collect {pattern!r}.{stale}")
            written.update(fresh)
        for path in sorted(written):
            found = self.open(path)
            tensors = {path if found.bare else f"{path}:{name}": tensor for name, tensor in found.tensors.items()}
            others = {f"{path}:{name}": text for name, text in found.others.items()}
            self.session.outputs.add(Bundle(path, tensors, others))


def _files(pattern: str) -> list[str]:
    return [os.path.normpath(path) for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)]


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_ctime_ns
