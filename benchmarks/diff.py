"""Times `repro-audit diff`, as a whole process, beside other tools. Prints Markdown rows.

python benchmarks/diff.py [rivals] [formats] [dtypes] [small] [rows] [huge]
"""

import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from repro_audit.floats.convert import encode
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.manifest import FORMAT, Manifest, Target
from repro_audit.storage.capture import write_manifest
from repro_audit.storage.tensor import ArrayTensor, FileTensor
from repro_audit.storage.writer import TensorWriter

DIFF = [Path(sys.executable).with_name("repro-audit"), "diff"]
SIZE, TILE = 512 << 20, 8 << 20
NUMPY = "import sys, numpy as n; n.testing.assert_array_max_ulp(*(n.fromfile(p, 'f4') for p in sys.argv[1:]), maxulp=0)"


def row(label, command, runs=3):
    """The best wall time of `runs`, and the peak memory where GNU time is installed."""
    meter = [program, "-f", "%M"] if (program := shutil.which("time")) else []
    seconds = []
    # Writing the new files back to disk would compete for the cores.
    os.sync()
    for _ in range(runs):
        start = time.perf_counter()
        done = subprocess.run([*meter, *map(str, command)], capture_output=True, text=True)
        seconds.append(time.perf_counter() - start)
        assert done.returncode in (0, 1), done.stderr
    memory = f"{int(done.stderr.split()[-1]) * 1024 / 1e6:,.0f} MB" if meter else "-"
    print(f"| {label} | {min(seconds):.2f} s | {memory} |", flush=True)


def tiles(dtype):
    """A reference, a copy, one in which 7 of 8 elements are up to 4 ULP off, and one with noise of 1e-4."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal(TILE // dtype.itemsize)
    a, bits = encode(values, dtype), f"i{dtype.itemsize}"
    near = (a.view(bits) + rng.integers(-3, 5, a.size, bits)).view(a.dtype)
    return {"a": a, "identical": a, "87% differ": near, "noise": encode(values + rng.normal(0, 1e-4, a.size), dtype)}


def capture(folder, tensors):
    writer = TensorWriter(folder, "tensors")
    entries = [writer.add(name, tensor) for name, tensor in tensors.items()]
    write_manifest(folder, Manifest(format=FORMAT, tool="benchmark", target=Target("function"), tensors=entries))
    return folder


def write(path, tile, size):
    count = size // tile.itemsize
    if path.suffix == ".h5":
        import h5py

        with h5py.File(path, "w") as file:
            file["x"] = np.tile(tile, size // TILE)
        return path
    with open(path, "wb") as file:
        if path.suffix == ".npy":
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count,)})
        elif path.suffix == ".safetensors":
            header = json.dumps({"x": {"dtype": "F32", "shape": [count], "data_offsets": [0, size]}}).ljust(120)
            file.write(struct.pack("<Q", len(header)) + header.encode())
        for _ in range(size // TILE):
            file.write(tile.data)
    if path.suffix == ".capture":
        return capture(path.with_suffix(""), {"x": FileTensor(path, DTYPES["float32"], (count,))})
    return path


def pairs(label, command, suffix, kinds=("identical", "87% differ"), dtype="float32", size=SIZE, runs=3):
    data = tiles(DTYPES[dtype])
    with tempfile.TemporaryDirectory() as folder:
        a = write(Path(folder, f"a{suffix}"), data["a"], size)
        for kind in kinds:
            with tempfile.TemporaryDirectory() as other:
                row(f"{label}, {kind}", [*command, a, write(Path(other, f"b{suffix}"), data[kind], size)], runs)


def rivals():
    pairs("h5diff", ["h5diff"], ".h5")
    pairs("NumPy's assert", [sys.executable, "-c", NUMPY], ".raw", runs=1)


def formats():
    pairs(".raw", DIFF, ".raw", ("identical", "87% differ", "noise"))
    for suffix in (".npy", ".safetensors", ".capture"):
        pairs(suffix, DIFF, suffix)


def dtypes():
    for dtype in ("float16", "bfloat16", "float64"):
        pairs(dtype, [*DIFF, "--dtype", dtype], ".raw", ["87% differ"], dtype)


def small():
    examples = Path(__file__).parent.parent / "examples"
    row("import numpy", [sys.executable, "-c", "import numpy"], 5)
    row("100 square roots", [*DIFF, examples / "amd.raw", examples / "intel.raw"], 5)
    data, dtype = tiles(DTYPES["float32"]), DTYPES["float32"]
    with tempfile.TemporaryDirectory() as folder:
        sides = {
            kind: capture(
                Path(folder, kind), {str(i): ArrayTensor(data[kind][200 * i :][:200], dtype) for i in range(10_000)}
            )
            for kind in ("a", "identical", "87% differ")
        }
        for kind in ("identical", "87% differ"):
            row(f"10,000 tensors of 200 values, {kind}", [*DIFF, sides["a"], sides[kind]], 2)


def rows():
    data = tiles(DTYPES["float32"])
    with tempfile.TemporaryDirectory() as folder:
        a, b = (write(Path(folder, f"{kind}.npy"), data[kind], TILE) for kind in ("a", "87% differ"))
        row("50 rows, `--json`", [*DIFF, a, b, "--json", Path(folder, "few.json")], 1)
        row("a million rows, `--all --json`", [*DIFF, a, b, "--all", "--json", Path(folder, "all.json")], 1)


def huge():
    pairs("5 GiB .raw", DIFF, ".raw", ["87% differ"], size=10 * SIZE, runs=2)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (rivals, formats, dtypes, small, rows, huge)}
    for name in sys.argv[1:] or sections:
        sections[name]()
