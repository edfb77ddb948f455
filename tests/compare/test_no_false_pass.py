import msgspec
import numpy as np
import pytest

from repro_audit import diff
from repro_audit.compare import pair
from repro_audit.compare.results import Detail
from repro_audit.compare.tensors import compare_tensors, tensors_agree
from repro_audit.compare.tolerance import Tolerance
from repro_audit.floats import fpu
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.tensor import ArrayTensor, FileTensor

every_dtype = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
SHAPE = (7, 43)
WIDE = DTYPES["float64"]


def random_bits(rng, dtype, shape=SHAPE):
    top = 2 if dtype.kind == "bool" else 256
    return rng.integers(top, size=(*shape, dtype.itemsize), dtype=np.uint8).view(dtype.storage)[..., 0]


def flipped(values, index, bit):
    copy = values.copy()
    copy.reshape(-1).view(np.uint8)[index * values.itemsize + bit // 8] ^= 1 << bit % 8
    return copy


def layouts(values, dtype, folder):
    yield ArrayTensor(values, dtype)
    yield ArrayTensor(np.asfortranarray(values), dtype)
    yield ArrayTensor(values.repeat(2, axis=1)[:, ::2], dtype)
    (folder / "x").write_bytes(b"abc" + values.byteswap().tobytes())
    yield FileTensor(folder / "x", dtype, values.shape, offset=3, big_endian=True)


@every_dtype
def test_one_flipped_bit_is_found_at_its_index(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(pair, "BLOCK_ELEMENTS", 100)
    rng = np.random.default_rng(dtype.itemsize)
    edges = [0, 49, 50, 99, 100, 101, 299, 300]
    for bit in range(1 if dtype.kind == "bool" else 8 * dtype.itemsize):
        a = random_bits(rng, dtype)
        index = edges[bit // 2 % 8] if bit % 2 else int(rng.integers(a.size))
        for b in layouts(flipped(a, index, bit), dtype, tmp_path):
            found = compare_tensors("x", ArrayTensor(a, dtype), b, detail=Detail(hints=0), threads=1 + bit % 2)
            assert (found.verdict, found.mismatches, [row.index for row in found.rows]) == ("different", 1, [index])


def save(path, values):
    if path.suffix == ".raw":
        values.tofile(path)
    elif path.suffix == ".npy":
        np.save(path, np.asfortranarray(values))
    elif path.suffix == ".npz":
        np.savez_compressed(path, x=values.astype(">f4"))
    elif path.suffix == ".safetensors":
        pytest.importorskip("safetensors.numpy").save_file({"x": values}, path)
    elif path.suffix == ".pt":
        torch = pytest.importorskip("torch")
        torch.save({"x": torch.from_numpy(values).T.contiguous().T}, path)
    elif path.suffix == ".pb":
        path.write_bytes(pytest.importorskip("onnx.numpy_helper").from_array(values, "x").SerializeToString())
    else:
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.create_dataset("x", data=values, chunks=True)


@pytest.mark.parametrize("suffix", [".raw", ".npy", ".npz", ".safetensors", ".pt", ".pb", ".h5"])
def test_one_flipped_bit_in_a_file_is_found_beside_the_real_block_boundary(suffix, tmp_path):
    a = np.random.default_rng(0).standard_normal((3, pair.BLOCK_ELEMENTS // 3 + 5), np.float32)
    for index in (0, pair.BLOCK_ELEMENTS - 1, pair.BLOCK_ELEMENTS, a.size - 1):
        save(path := tmp_path / f"{index}{suffix}", flipped(a, index, 0))
        (found,) = diff(a, path).tensors
        assert (found.verdict, found.max_ulp, [row.index for row in found.rows]) == ("different", 1, [index])


@every_dtype
def test_the_quick_verdict_is_that_of_the_full_comparison(dtype, monkeypatch):
    monkeypatch.setattr(pair, "BLOCK_ELEMENTS", 100)
    rng, seen = np.random.default_rng(2), set()
    limits = [{}, {"max_ulp": 2, "int_tol": 2}, {"rtol": 0.1}, {"max_scale_ulp": 1}, {"allow_cast": True}]
    for trial in range(60):
        a = random_bits(rng, dtype) if trial % 3 else encode(rng.standard_normal(SHAPE) * 20, dtype)
        b = flipped(a, rng.integers(a.size), 0 if dtype.kind == "bool" or trial % 2 else rng.integers(8 * a.itemsize))
        other = ArrayTensor(b, dtype) if trial % 4 else ArrayTensor(encode(decode(b, dtype), WIDE), WIDE)
        sides = ArrayTensor(a, dtype), other, Tolerance(**limits[trial % 5])
        seen.add(agree := tensors_agree(*sides))
        assert agree == (compare_tensors("x", *sides).verdict != "different")
    assert seen == {True, False}


def outcome(a, b, dtype, threads):
    tolerance = Tolerance(max_ulp=1, max_scale_ulp=0.5, rtol=1e-3, int_tol=3)
    found = compare_tensors("x", ArrayTensor(a, dtype), ArrayTensor(b, dtype), tolerance, Detail(heat_maps=1), threads)
    exact = msgspec.structs.asdict(found) | {"samples": found.rows}
    return exact, [exact.pop(key) or 0 for key in ("rms_error", "rms_a", "rms_b", "cosine", "max_rel")]


@every_dtype
@pytest.mark.parametrize("data", ["bits", "normal", "subnormal"])
def test_results_do_not_depend_on_blocks_threads_or_flushing(dtype, data, monkeypatch):
    rng = np.random.default_rng(1)
    a = random_bits(rng, dtype)
    if data == "normal":
        a = encode(rng.standard_normal(SHAPE) * 20, dtype)
    elif data == "subnormal":
        a.view(np.uint8).reshape(-1, dtype.component.itemsize)[:, 1:] = 0
    b = a
    for index in rng.choice(a.size // 2, 80, replace=False):
        b = flipped(b, index, 0 if dtype.kind == "bool" else rng.integers(8 * dtype.itemsize if data == "bits" else 3))
    exact, approximate = outcome(a, b, dtype, 1)
    assert exact["mismatches"] == 80

    for block, threads, flush in ((6, 1, False), (43, 3, False), (128, 2, True), (1000, 1, True)):
        monkeypatch.setattr(pair, "BLOCK_ELEMENTS", block)
        flush = flush and fpu.can_set_flushing()
        if flush:
            fpu.set_flushing(True)
        try:
            again = outcome(a, b, dtype, threads)
            assert fpu.flushing() == flush
        finally:
            if flush:
                fpu.set_flushing(False)
        assert repr(again[0]) == repr(exact)
        assert again[1] == pytest.approx(approximate, rel=1e-5, abs=1e-320)


@pytest.mark.skipif(not fpu.can_set_flushing(), reason="cannot set flush-to-zero here")
def test_the_report_shows_subnormals_while_flushing_is_on():
    a, b = np.float32([1e-40, 1]), np.float32([0, 1])
    expected = str(diff(a, b, atol=1e-44)), diff(a, b, atol=1e-44).to_dict()
    fpu.set_flushing(True)
    try:
        flushed = str(diff(a, b, atol=1e-44)), diff(a, b, atol=1e-44).to_dict()
    finally:
        fpu.set_flushing(False)
    assert flushed == expected
    assert expected[0].startswith("DIFFERENT")
    assert "1e-40" in expected[0]
