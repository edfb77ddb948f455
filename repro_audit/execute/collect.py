"""Adds the files that a run wrote, and that `--collect` matches, to its capture."""

import glob
import os
from contextlib import nullcontext
from copy import replace
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.tensor_files import open_file
from repro_audit.protocol.manifest import Manifest
from repro_audit.storage.reading.comments import keep_valued_comments
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.writer import TensorWriter
from repro_audit.worker.outputs import Outputs


class Collector:
    """Make it just before the run, so that it knows which files were there already."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._before = {path: self._stamp(path) for pattern in spec.target.collect for path in self._files(pattern)}

    def added_to(self, manifest: Manifest, folder: Path) -> Manifest:
        # The ranks of one job share its files, which are named as the first rank's.
        prefix = "rank0." if "ranks" in manifest.environment else ""
        outputs = Outputs(folder, prefix, self._spec.settings, nullcontext)
        outputs.tensors, outputs.others = TensorWriter(folder, "tensors", manifest.tensors), dict(manifest.others)
        written = self._written()
        notes = list(manifest.notes)
        if stale := [path for path in sorted(self._before.keys() - written) if Path(self._spec.folder, path).exists()]:
            names = ", ".join(stale[:4]) + f" and {len(stale) - 4:,} more" * (len(stale) > 4)
            notes.append(f"--collect left out stale files, which this run did not write: {names}.")
        for path in written:
            found = open_file(os.path.relpath(os.path.join(self._spec.folder, path)), self._spec.target)
            keep_valued_comments(found)
            tensors = {path if found.bare else f"{path}:{name}": tensor for name, tensor in found.tensors.items()}
            outputs.add(Bundle(path, tensors, {f"{path}:{name}": text for name, text in found.others.items()}))
            notes += found.notes
        entries = list(outputs.tensors.entries.values())
        return replace(manifest, tensors=entries, others=outputs.others, notes=list(dict.fromkeys(notes)))

    def _written(self) -> list[str]:
        written: set[str] = set()
        for pattern in self._spec.target.collect:
            matches = self._files(pattern)
            # A file left by an earlier run would always agree with itself.
            fresh = [path for path in matches if self._stamp(path) != self._before.get(path)]
            if not fresh:
                stale = f" {len(matches)} that match were there before, and it did not touch them." if matches else ""
                raise AuditError(f"the workload wrote no file that matches --collect {pattern!r}.{stale}")
            written.update(fresh)
        return sorted(written)

    def _files(self, pattern: str) -> list[str]:
        paths = glob.glob(pattern, root_dir=self._spec.folder, recursive=True)
        return [os.path.normpath(path) for path in paths if Path(self._spec.folder, path).is_file()]

    def _stamp(self, path: str) -> tuple[int, int]:
        status = Path(self._spec.folder, path).stat()
        return status.st_ino, status.st_ctime_ns
