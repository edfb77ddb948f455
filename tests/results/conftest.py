import os
import platform
import textwrap
import time

import pytest

from repro_audit.profiles.secrets import Scrubber
from repro_audit.protocol.job import CHILDREN, DRAWN_IDS, STREAMS
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.results.gather import Observed, gather
from repro_audit.results.printed.source import Source
from repro_audit.results.written.watcher import FileWatcher
from repro_audit.storage.capture import open_entries


class Seen:
    def __init__(self, gathered, folder):
        self.manifest, self.has_result = gathered
        self.left_out = self.manifest.left_out
        tensors = open_entries(folder, [entry for entry in self.manifest.tensors if entry.file])
        self.values = {name: tensor.load().tolist() for name, tensor in tensors.items()}
        self.bits = {entry.name: entry.digest for entry in self.manifest.tensors} | self.manifest.others

    @property
    def numbers(self):
        return [x for values in self.values.values() for x in (values if isinstance(values, list) else [values])]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def observe(tmp_path, project, monkeypatch):
    """Reads printed text, and the files that `action` writes under the real watcher, without starting a worker."""
    captures = tmp_path / "captures"
    monkeypatch.setattr("repro_audit.results.gather.last_pid", lambda: 43299)

    def observe(stdout="", *, action=None, source="", children="", stderr="", scan=False, seconds=0, ids="", **flags):
        captures.mkdir(exist_ok=True)
        folder = captures / str(len(os.listdir(captures)))
        folder.mkdir()
        texts = {"stdout": stdout, "stderr": stderr, f"{CHILDREN}-{STREAMS[0]}": children, f"{CHILDREN}-stderr": ""}
        for name, text in (texts | {DRAWN_IDS: ids}).items():
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        if scan:
            # File times advance in ticks of a few milliseconds.
            time.sleep(0.02)
        watcher = FileWatcher(str(captures), str(project), scan)
        watcher.started -= seconds
        if action:
            with watcher.watching(action):
                if watcher.is_blind and not scan:
                    pytest.skip("this kernel cannot report the files that a process writes")
        manifest = Manifest(format=1, tool="test", target=Target("script", "script.py", **flags), tensors=[])
        manifest.environment = {"version.lib": "2.16.0+cpu", "version.other": "2.17.1", "env.OMP_NUM_THREADS": "37"}
        manifest.environment["version.python"] = platform.python_version()
        observed = Observed(folder, watcher, 43210, 1)
        return Seen(gather(observed, manifest, folder, {}, Scrubber(), Source(script if source else None)), folder)

    return observe
