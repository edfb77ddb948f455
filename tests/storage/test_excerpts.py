import numpy as np
import pytest

from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.excerpts import EXCERPTS, MAX_VALUES, positions, read_excerpts, write_excerpts
from repro_audit.storage.tensor import ArrayTensor


def stored(folder, **tensors):
    write_excerpts(folder, tensors)
    return read_excerpts(folder, tensors)


@pytest.mark.parametrize("dtype", [each for each in DTYPES.values() if each.kind != "bool"], ids=lambda each: each.name)
def test_a_small_tensor_of_any_bits_but_nan_reads_back_whole(tmp_path, dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(256 * dtype.itemsize), dtype.storage)
    values = values[~np.isnan(decode(values, dtype))]
    assert stored(tmp_path, x=ArrayTensor(values, dtype))["x"].values.tobytes() == values.tobytes()


@pytest.mark.parametrize("values", [np.array([True, False]), np.float32([-0.0, np.inf, 1e-45]), np.float64([])])
def test_special_values_read_back(tmp_path, values):
    tensor = ArrayTensor(values, DTYPES[values.dtype.name])
    assert stored(tmp_path, x=tensor)["x"].values.tobytes() == values.tobytes()


@pytest.mark.parametrize("scale", [1, 1e300, 1e-300])
def test_statistics_are_of_the_finite_elements_of_every_chunk(tmp_path, scale):
    finite = np.random.default_rng(0).normal(3, size=1_200_000)
    values = np.append(finite * scale, [np.nan, np.inf])
    excerpt = stored(tmp_path, x=ArrayTensor(values, DTYPES["float64"]))["x"]
    found = excerpt.statistics
    expected = [finite.min(), finite.max(), finite.mean(), np.sqrt(np.mean(finite**2))]
    assert [each / scale for each in (found.min, found.max, found.mean, found.rms)] == pytest.approx(expected, rel=1e-9)
    assert np.array_equal(excerpt.values, values[positions(values.size, 32)])
    assert (tmp_path / EXCERPTS).stat().st_size < 1000


def test_a_sample_has_both_ends_and_is_not_one_column():
    at = positions(64 * 64, 32)
    assert (at[0], at[-1], len(set(at))) == (0, 4095, 32) and len(set(at % 64)) > 16
    assert positions(5, 5).tolist() == [0, 1, 2, 3, 4]


def test_many_tensors_share_one_budget(tmp_path):
    tensor = ArrayTensor(np.linspace(0, 1, 200), DTYPES["float64"])
    excerpts = stored(tmp_path, **{str(number): tensor for number in range(1000)})
    assert 1000 <= sum(excerpt.values.size for excerpt in excerpts.values()) <= MAX_VALUES


@pytest.mark.parametrize("line", ["<<<<<<< HEAD", '{"name":"x","values":"1 two"}', '{"name":"x","values":"1 2 3"}'])
def test_damage_is_named(tmp_path, line):
    (tmp_path / EXCERPTS).write_text(line)
    with pytest.raises(AuditError, match="is damaged"):
        read_excerpts(tmp_path, {"x": ArrayTensor(np.ones(2), DTYPES["float64"])})
