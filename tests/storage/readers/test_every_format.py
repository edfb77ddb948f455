import itertools
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit.cli.main import exit_code
from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.readers import ReadOptions, open_all, open_bundle
from repro_audit.storage.reading import spool, tiling
from repro_audit.storage.tensor import ArrayTensor
from tests.storage.readers import savers
from tests.storage.readers.savers import contents, only


def sample(dtype, shape=(3, 4, 5)):
    random = np.random.default_rng(0)
    if dtype == "bool":
        return random.random(shape) < 0.5
    if np.dtype(dtype).kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = random.normal(size=shape).astype(dtype)
    values.flat[:4] = [-0.0, np.inf, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max]
    return values


def holds(tensor, array):
    return (tensor.dtype.name, tensor.shape, tensor.load().tobytes()) == (
        array.dtype.name,
        array.shape,
        array.tobytes(),
    )


def test_one_tensor_is_identical_across_all_pairs_of_formats(tmp_path):
    array = sample("float32", (6, 10))
    specs = {save: save(array, tmp_path / save.__name__) for save in savers.TYPED + savers.UNTYPED}
    for a, b in itertools.permutations(specs, 2):
        # Nothing in two text files says that they are float32.
        options = ReadOptions(DTYPES["float32"] if {a, b} == {savers.csv, savers.json_lists} else None)
        for bundle in open_all([specs[a], specs[b]], options):
            assert holds(only(bundle), array), (a.__name__, b.__name__)
            assert not bundle.others


@pytest.mark.parametrize("save", savers.TYPED + savers.UNTYPED)
def test_each_dtype_keeps_its_bits(tmp_path, save):
    for dtype in ("float64", "float16", "int64", "uint64", "int8", "bool"):
        array = sample(dtype)
        other = savers.npy(array, tmp_path / "other")
        assert holds(only(open_all([save(array, tmp_path / dtype), other])[0]), array), dtype


@pytest.mark.parametrize("save", savers.TYPED + savers.UNTYPED)
def test_diff_finds_one_flipped_bit_at_its_index(tmp_path, capsys, save):
    array = sample("float32", (6, 10))
    reference = savers.npy(array, tmp_path / "reference")
    assert exit_code(["diff", reference, save(array, tmp_path / "same")]) == 0
    array.view("u4").flat[37] ^= 1
    capsys.readouterr()
    assert exit_code(["diff", reference, save(array, tmp_path / "flipped"), "--json", "-"]) == 1
    (tensor,) = json.loads(capsys.readouterr().out)["tensors"]
    assert [(row["index"], row["ulp"]) for row in tensor["rows"]] == [(37, 1)]


@pytest.mark.parametrize("save", [savers.npy, savers.npz, savers.torch, savers.onnx_tensor, savers.hdf5])
@pytest.mark.parametrize("array", [np.array(1.5, "f4"), np.zeros((0, 3), "f4"), np.array([1 + 2j, -3j], "c8")])
def test_scalars_empty_and_complex_tensors(tmp_path, save, array):
    assert holds(only(open_bundle(save(array, tmp_path / "x"))), array)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("save", [savers.npy, savers.npz, savers.npz_compressed_fortran])
def test_formats_that_numpy_lacks_need_a_dtype(tmp_path, dtype, save):
    array = np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, dtype))
    spec = save(array, tmp_path / "x")
    with pytest.raises(AuditError, match=r"does not say of which format.\nPass --dtype"):
        open_bundle(spec)
    assert holds(only(open_bundle(spec, ReadOptions(DTYPES[dtype]))), array)
    assert holds(only(open_all([spec, savers.capture(array, tmp_path / "capture") + ":x"])[0]), array)


@pytest.mark.parametrize("save", [save for save in savers.TYPED if save is not savers.capture])
def test_damage_is_a_clear_error_or_is_read(tmp_path, save):
    """Any exception but AuditError fails this. HDF5's own C code is not ours to fuzz, so it is only cut short."""
    spec = save(sample("float32"), tmp_path / "x")
    path = Path(f"{spec}.index" if save is savers.tf_checkpoint else spec.removesuffix(":x"))
    sound, random = path.read_bytes(), np.random.default_rng(1)
    for length in (0, 1, 9, len(sound) // 2, len(sound) - 9):
        path.write_bytes(sound[:length])
        if save is not savers.torch_legacy_bin or length > 9:  # a few bytes of a .bin file are headerless data
            with pytest.raises(AuditError, match="x"):
                contents(spec)
    for _ in range(0 if "hdf5" in save.__name__ else 60):
        damaged = bytearray(sound)
        damaged[random.integers(len(sound))] = random.integers(256)
        path.write_bytes(damaged)
        with suppress(AuditError):
            contents(spec)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 7), min_size=2, max_size=5), st.integers(4, 600), st.data())
def test_any_box_size_gives_c_order(shape, box_bytes, data):
    array = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    chunk = tuple(data.draw(st.integers(1, length)) for length in shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "TILE_BYTES", box_bytes)
        patch.setattr(spool, "IN_MEMORY_BYTES", 64)
        stored = ArrayTensor(array.ravel("F").reshape(shape), DTYPES["int32"])
        assert holds(spool.from_fortran(stored), array)
        pieces = tiling.pieces(array.shape, tiling.chunk_extents(array.shape, 4, chunk), array.__getitem__)
        assert holds(spool.SpooledTensor(DTYPES["int32"], array.shape, lambda: pieces, "x"), array)


def test_many_compressed_tensors_can_be_read_again_in_any_order(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", **{str(n): np.arange(n, n + 5) for n in range(30)})
    tensors = open_bundle(str(tmp_path / "x.npz")).tensors
    for n in [*range(30), *range(30)]:
        assert tensors[str(n)].read(1, 3).tolist() == [n + 1, n + 2]


PEAK = """
import sys
from repro_audit.storage.readers import open_bundle
for spec in sys.argv[1:]:
    print(*(tensor.digest() for tensor in open_bundle(spec).tensors.values()))
print(*{"ml_dtypes", "duckdb", "torch", "tensorflow", "rich"} & set(sys.modules))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0] if sys.platform == "linux" else 0)
"""


def read_in_new_process(*specs):
    result = subprocess.run([sys.executable, "-c", PEAK, *specs], capture_output=True, text=True, check=True)
    *digests, imported, peak = result.stdout.splitlines()
    return set(digests), imported, int(peak) << 10, result.stderr


def test_common_formats_import_nothing_heavy(tmp_path):
    formats = (savers.raw, savers.npy, savers.npz, savers.safetensors, savers.csv, savers.torch)
    assert read_in_new_process(*(save(sample("float32"), tmp_path / "x") for save in formats))[1] == ""


@pytest.mark.slow
def test_tensorflow_loads_silently(tmp_path):
    _, imported, _, noise = read_in_new_process(savers.tf_checkpoint(sample("float32"), tmp_path / "x"))
    assert "tensorflow" in imported and noise == ""


@pytest.mark.slow
def test_memory_is_less_than_the_file(tmp_path):
    array = np.repeat(np.arange(65_000, dtype="f4"), 1000).reshape(6500, 10_000)
    specs = [
        *(save(array, tmp_path / save.__name__) for save in (savers.npy_big_endian_fortran, savers.safetensors)),
        savers.npz_compressed_fortran(array, tmp_path / "z"),
        savers.hdf5(array, tmp_path / "h", chunks=(500, 300), compression="lzf"),
    ]
    digests, _, peak, _ = read_in_new_process(*specs)
    assert digests == {ArrayTensor(array, DTYPES["float32"]).digest()}
    assert peak < array.nbytes * 0.8
