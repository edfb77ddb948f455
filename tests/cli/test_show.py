import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import xxhash

from repro_audit.audit.show import describe
from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import SettingReport
from repro_audit.storage.capture import read_manifest, write_manifest
from repro_audit.storage.readers import ReadOptions
from tests.storage.readers import savers

X = np.array([[0.1, np.nan, -2.5], [np.inf, -np.inf, 7]], "f4")


def test_one_tensor_with_its_values(cli, tmp_path):
    file = savers.npy(X, tmp_path / "x")
    digest = xxhash.xxh3_128_hexdigest(X.tobytes())
    result = cli("show", file, "--json", "-").json
    assert result["values"][1:] == ["nan", -2.5, "inf", "-inf", 7]
    assert result["tensors"] == [
        {"name": "output", "dtype": "float32", "shape": [2, 3], "elements": 6}
        | {"min": -2.5, "max": 7, "nan": 1, "inf": 2, "digest": digest}
    ]
    lines = [line.split() for line in cli("show", file).out.splitlines()]
    assert ["0", "0.1"] in lines and ["digest", digest] in lines


def test_read_options(cli, tmp_path):
    file = savers.raw(np.array([1.5, -3]).astype(ml_dtypes.bfloat16).view("u2").byteswap(), tmp_path / "x")
    result = cli("show", file, "--dtype", "bf16", "--shape", "2x1", "--byte-order", "big", "--json", "-").json
    assert (result["values"], result["tensors"][0]["shape"]) == ([1.5, -3], [2, 1])
    cli("show", file, "--dtype", "float17").refused("Did you mean")


def test_many_tensors_fit_a_screen_until_all_are_asked_for(cli, tmp_path):
    np.savez(tmp_path / "x.npz", **{f"t{number}": X for number in range(300)})
    short = cli("show", "x.npz", env={"COLUMNS": "80"}).out.splitlines()
    assert len(short) < 30 and max(map(len, short)) <= 80 and "280 more (--all" in short[-1]
    assert "t299 " in cli("show", "x.npz", "--all").out


def test_a_capture_is_described_and_verified(cli, tmp_path):
    savers.capture(X, tmp_path)
    manifest = read_manifest(tmp_path)
    manifest.profiles, manifest.environment, manifest.notes = ("tf32",), {"cpu.model": "Z80"}, ["a remark"]
    manifest.settings = [SettingReport("threads", 2, "torch", "overridden")]
    write_manifest(tmp_path, manifest)
    out = cli("show", ".").out
    assert all(text in out for text in ("op suite", "tf32", "threads=2", "overridden in torch", "Z80", "a remark"))
    X.T.tofile(tmp_path / "tensors/x.raw")
    cli("show", ".").refused("x.raw is damaged")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_as_a_git_textconv_only_the_changed_tensor_shows(tmp_path):
    def git(*args):
        textconv = f"diff.tensor.textconv='{sys.executable}' -m repro_audit show --all"
        return subprocess.check_output(["git", "-c", textconv, *args], cwd=tmp_path, text=True)

    git("init", "-q")
    (tmp_path / ".gitattributes").write_text("*.npz diff=tensor\n")
    np.savez(tmp_path / "x.npz", same=X, moved=np.array([0, 1, 2.0]))
    git("add", ".")
    np.savez(tmp_path / "x.npz", same=X, moved=np.array([0, np.nextafter(1, 2), 2]))
    changed = [line.split()[0] for line in git("diff", "--no-color").splitlines()[4:] if line[0] in "+-"]
    assert changed == ["-moved", "+moved"]


def test_the_values_of_a_trace_are_verified(cli, tmp_path):
    (tmp_path / "w.py").write_text("import numpy as np\ndef f():\n    x = np.arange(9.)\n    return x + 1\n")
    cli("run", "w.py:f", "--trace-values", "--repeat", "1", "-o", "c")
    values = tmp_path / "c/trace-values.raw"
    sound = values.read_bytes()
    assert describe(str(tmp_path / "c"), ReadOptions()).kind == "capture"
    for damage in (lambda: values.write_bytes(sound[:-1] + b"\1"), lambda: values.write_bytes(b""), values.unlink):
        damage()
        with pytest.raises(AuditError, match=r"trace-values\.raw is missing or damaged"):
            describe(str(tmp_path / "c"), ReadOptions())
