import numpy as np
import pytest

from repro_audit.errors import AuditError
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.readers import ReadOptions, open_all, open_bundle
from repro_audit.storage.reading.options import parse_shape
from tests.storage.readers import savers
from tests.storage.readers.savers import contents, only

HALVES = np.arange(6, dtype="f2").reshape(2, 3)


def described(bundle):
    return only(bundle).dtype.name, only(bundle).shape


def test_the_manifest_comes_first_and_its_digest_is_checked(tmp_path):
    file = savers.capture(HALVES, tmp_path / "capture") + "/tensors/x.raw"
    assert described(open_bundle(file, ReadOptions(DTYPES["int8"]))) == ("float16", (2, 3))
    (HALVES + 1).tofile(file)
    with pytest.raises(AuditError, match="is damaged"):
        contents(file)


def test_then_the_flags_then_the_other_side_then_float32(tmp_path):
    raw, other = savers.raw(HALVES, tmp_path / "a"), savers.npy(HALVES, tmp_path / "b")
    assert described(open_all([raw, other], ReadOptions(DTYPES["int16"], (3, -1)))[0]) == ("int16", (3, 2))
    assert described(open_all([raw, other], ReadOptions(DTYPES["int16"]))[0]) == ("int16", (2, 3))
    liked = open_bundle(raw, like=open_bundle(other))
    assert described(liked) == ("float16", (2, 3)) and not liked.notes
    for bundle in open_all([raw, raw]):
        assert described(bundle) == ("float32", (3,))
        assert "flat little-endian float32 was assumed" in bundle.notes[0]


def test_big_endian(tmp_path):
    raw = savers.raw(np.array([1 + 2j, 3], ">c8"), tmp_path / "a")
    assert contents(raw, ReadOptions(DTYPES["complex64"], byte_order="big")) == {"output": [1 + 2j, 3]}


def test_a_flag_that_does_nothing_is_pointed_out(tmp_path):
    bundle = open_bundle(savers.npy(HALVES, tmp_path / "a"), ReadOptions(DTYPES["float32"]))
    assert described(bundle) == ("float16", (2, 3)) and "--dtype had no effect" in bundle.notes[0]


@pytest.mark.parametrize(
    ("size", "options", "beside", "message"),
    [
        (0, ReadOptions(), False, "is empty"),
        (402, ReadOptions(), False, r"402 bytes, which is not a whole number of float32 values(?s:.*)--dtype float16"),
        (8, ReadOptions(shape=(3,)), False, "holds 2 values, but --shape 3 needs 3"),
        (8, ReadOptions(shape=(0, -1)), False, "holds 2 values"),
        (10, ReadOptions(), True, "10 bytes, but the other side is 6 float16 values, or 12 bytes"),
        (24, ReadOptions(), True, "Its size fits --dtype float32"),
    ],
)
def test_a_size_that_does_not_fit(tmp_path, size, options, beside, message):
    specs = [savers.raw(np.zeros(size, "u1"), tmp_path / "a"), *[savers.npy(HALVES, tmp_path / "b")] * beside]
    with pytest.raises(AuditError, match=message):
        open_all(specs, options)


def test_shapes():
    assert {parse_shape(text) for text in ("2,3", "2x3", "(2, 3)", "[2 3]")} == {(2, 3)}
    assert parse_shape("()") == ()
    for text in ("", "a", "2,-2", "-1,-1", "1.5", "9" * 30):
        with pytest.raises(AuditError, match="is not a shape"):
            parse_shape(text)


def test_renamed_tensors_lend_their_dtype(tmp_path):
    (tmp_path / "dump").mkdir()
    savers.raw(HALVES, tmp_path / "dump/y")
    specs = [str(tmp_path / "dump"), savers.npz(HALVES, tmp_path / "b")]
    dump, _ = open_all(specs, rename=lambda name: name.replace("x", "y"))
    assert described(dump) == ("float16", (2, 3))
