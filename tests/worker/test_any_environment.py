"""A worker in the oldest environment that is supported, which has nothing of ours."""

import ast
import json
import os
import tomllib

import numpy as np
import pytest
import xxhash

from tests.conftest import ROOT
from tests.environments import environment, files_in
from tests.support import capture, write

OLD_NUMPY = "1.26.4"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """It has to be unchanged after all the tests that use it."""
    folder = environment(tmp_path_factory.mktemp("old") / "venv", "3.11", f"numpy=={OLD_NUMPY}")
    before = files_in(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder.parent / "cache"))
        yield folder
    assert files_in(folder) == before
    assert os.environ.get("PYTHONDONTWRITEBYTECODE") or list((folder.parent / "cache").rglob("numpy/*/*311.pyc"))


def worker_files():
    """Those that ruff holds to Python 3.11."""
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
    files = set()
    for pattern in patterns:
        start, _, rest = pattern.partition("{")
        choices, _, end = rest.partition("}")
        for choice in choices.split(","):
            files |= {path for path in ROOT.glob(start + choice + end) if path.suffix == ".py"}
    return {path for path in files if path.is_relative_to(ROOT / "repro_audit")}


def test_the_workers_code_imports_only_its_own_kind():
    files, tools = worker_files(), {"msgspec", "click", "rich", "gmpy2", "tomli_w", "threadpoolctl"}
    strays = []
    for path in files - {ROOT / "repro_audit/__init__.py"}:
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
            if isinstance(node, ast.ImportFrom):
                names = [node.module, *(f"{node.module}.{name}" for name in names)]
            for name in names:
                module = ROOT / f"{name.replace('.', '/')}.py"
                if name.partition(".")[0] in tools or (
                    name.startswith("repro_audit.") and module.exists() and module not in files
                ):
                    strays.append((path.name, name))
    assert len(files) > 50 and strays == []


def test_the_workers_code_loads_on_3_11(old, tmp_path):
    """A file that imports a framework can only be compiled here."""
    source = f"""
        import importlib, pathlib
        def main():
            loaded = 0
            for file in {sorted(str(path.relative_to(ROOT)) for path in worker_files())!r}:
                compile(pathlib.Path({str(ROOT)!r}, file).read_text(), file, "exec")
                try:
                    importlib.import_module(file[:-3].replace("/", ".").removesuffix(".__init__"))
                    loaded += 1
                except ModuleNotFoundError as error:
                    assert "/frameworks/" in file and not error.name.startswith("repro_audit"), (file, error)
            return loaded
    """
    assert capture(tmp_path, write(tmp_path, source) + ":main", "--python", old)["output"] > 50


@pytest.mark.medium
def test_an_upgrade_of_numpy_is_explained(old, tmp_path, cli):
    source = """
        import numpy as np
        def main():
            total = 0.0
            for price in np.arange(1, 1001, dtype=np.float32) / np.float32(7):
                total += price
            return {"total": total}
    """
    done = cli("explain", write(tmp_path, source) + ":main", "-a", f"python={old}", "--json", "found.json")
    assert done.code == 1, done
    found = json.loads((tmp_path / "found.json").read_text())
    assert (done.code, found["causes"], found["fix"]) == (1, ["python"], None)
    assert (found["tensors"][0]["dtype_a"], found["tensors"][0]["dtype_b"]) == ("float64", "float32")
    assert found["origins"][0]["source"] == "work.py:6"
    assert all(word in done.out for word in ("version.numpy", OLD_NUMPY, "float64", "float32"))


def test_a_script_records_there_and_sees_none_of_our_libraries(old, tmp_path):
    source = """
        import importlib.util, multiprocessing, subprocess, sys
        import numpy as np, repro_audit
        if __name__ == "__main__":
            ours = ("xxhash", "msgspec", "threadpoolctl", "click", "rich")
            repro_audit.record("visible", [name in sys.modules or bool(importlib.util.find_spec(name)) for name in ours])
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                repro_audit.record("large", pool.apply(np.arange, (100_000.0,)))
            subprocess.run([sys.executable, "-B", "-c", "import repro_audit; repro_audit.record"], check=True)
            np.save("written.npy", np.float32([1, 2]))
    """
    got = capture(tmp_path, write(tmp_path, source), "--collect", "*.npy", "threads=1", env={"VIRTUAL_ENV": str(old)})
    assert got.manifest["environment"]["version.numpy"] == OLD_NUMPY and "venv. --python chooses another" in got.notes
    assert [bool(got[f"visible.{index}"]) for index in range(5)] == [False] * 5
    assert got["written.npy"].tolist() == [1, 2] and got.status("threads", "numpy") == "applied"
    (large,) = (entry for entry in got.manifest["tensors"] if entry["name"] == "large")
    assert large["digest"] == xxhash.xxh3_128_hexdigest(np.arange(100_000.0).tobytes())


def test_inputs_of_any_format_reach_it(old, tmp_path):
    np.savez_compressed(tmp_path / "packed.npz", x=np.arange(3, dtype=">f4"))
    (tmp_path / "y.txt").write_text("1.5\n2.5\n3.5\n")
    target = write(tmp_path, "def main(x, y): return x + y") + ":main"
    got = capture(tmp_path, target, "--input", "packed.npz", "--input", "y=y.txt", "--python", old)
    assert got["output"].tolist() == [1.5, 3.5, 5.5]


@pytest.mark.medium
def test_the_suite_has_the_same_inputs_there(old, tmp_path):
    there, here = (
        capture(tmp_path, "--framework", "numpy", "--ops", "sqrt", *more) for more in (["--python", old], [])
    )
    assert there.manifest["inputs"] == here.manifest["inputs"] != []


def test_what_needs_the_tool_says_so(old, tmp_path, cli):
    target = write(tmp_path, "import repro_audit\ndef main(): repro_audit.assert_close(1.0, 1.0)") + ":main"
    cli("run", target, "--python", old).refused("needs repro-audit installed in this environment")


def test_an_environment_without_numpy(tmp_path, cli):
    empty = environment(tmp_path / "empty", "3.11")
    cli("run", "--python", empty, env={"PYTHONPATH": ""}).refused("needs NumPy 1.26 or later, and it has none")
