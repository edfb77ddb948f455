"""Helpers for tests that run workloads."""

import json
import os
import subprocess
import sysconfig
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np

from tests.conftest import PYTHON, ROOT, run_cli

CASES = ROOT / "tests" / "cases"
EXAMPLES = ROOT / "examples"
CPU = Path("/proc/cpuinfo").read_text()


def build_extension(source, library):
    command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)


def write(folder, source, name="work.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return name


class Captured(dict):
    """A capture's arrays, read with NumPy alone as the format's documentation says."""

    def __init__(self, folder):
        self.folder = folder
        self.manifest = json.loads((folder / "manifest.json").read_text())
        for entry in self.manifest["tensors"]:
            dtype = getattr(ml_dtypes, entry["dtype"], "uint8" if entry["dtype"] == "hifloat8" else entry["dtype"])
            if "file" in entry:
                self[entry["name"]] = np.fromfile(folder / entry["file"], dtype).reshape(entry["shape"])
        self.notes = " ".join(self.manifest["notes"])

    def status(self, key, framework):
        (row,) = (row for row in self.manifest["settings"] if (row["key"], row["framework"]) == (key, framework))
        return row["status"]


def capture(folder, *args, env=None):
    """One run. A KEY=VALUE that is no flag's value is a setting."""
    words = []
    for word in map(str, args):
        is_value = words and words[-1].startswith("-") and words[-1] != "--trace"
        words += ["--set", word] if "=" in word and not is_value else [word]
    done = run_cli("run", "--repeat", "1", "--json", "-", *words, cwd=folder, env=env)
    assert done.code == 0, done
    return Captured(folder / done.json["capture"])


def same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def plain_python(source, env=None, cwd=None):
    """What `source` prints in a process that repro-audit has no part in."""
    command = [PYTHON, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, env={**os.environ, **(env or {})}, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def case_digest(case, env=None, before=""):
    """The outputs of one of the cases under raw switches."""
    source = f"""
import hashlib, numpy
{before}
import {case}
outputs = {case}.main().values()
print(hashlib.sha1(b"".join(numpy.asarray(x.float() if hasattr(x, "float") else x).tobytes() for x in outputs)).hexdigest())
"""
    return plain_python(source, {"PYTHONDONTWRITEBYTECODE": "1", **(env or {})}, CASES)


def function(folder, source):
    """The target for the `main` of a workload with this source."""
    return write(folder, source) + ":main"
