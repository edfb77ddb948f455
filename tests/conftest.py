import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")


class Finished:
    def __init__(self, process):
        self.code, self.out, self.err = process.returncode, process.stdout, process.stderr

    def __repr__(self):
        return f"exit {self.code}\n{self.out}\n{self.err}"

    @property
    def json(self):
        assert self.code in (0, 1), self
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))

    def refused(self, *phrases):
        """Assert exit 2 with a message, not our traceback, that holds each phrase."""
        assert self.code == 2, self
        assert "repro-audit itself failed" not in self.err, self
        for phrase in phrases:
            assert phrase in self.err, self


def run_cli(*args, cwd, env=None):
    command = [sys.executable, "-m", "repro_audit", *map(str, args)]
    environment = {**os.environ, "COLUMNS": "120", **(env or {})}
    return Finished(subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900))


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a process of its own, in an empty folder."""
    return lambda *args, cwd=tmp_path, env=None: run_cli(*args, cwd=cwd, env=env)


@pytest.fixture
def public():
    """Other projects' sample files, which are kept beside the checkout and never in it."""
    folder = ROOT.parent / "shared" / "public"
    if not folder.is_dir():
        pytest.skip("the public sample files are not here")
    return folder
