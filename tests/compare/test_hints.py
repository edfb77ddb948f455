import ml_dtypes
import numpy as np
import pytest

from repro_audit import diff

RNG = np.random.default_rng(0)
X = RNG.standard_normal((37, 301), np.float32)
OTHER = RNG.standard_normal(X.shape, np.float32)
CUBE = RNG.standard_normal((2, 5, 6, 7), np.float32)
TINY = np.where(OTHER > 1, X * np.float32(1e-40), X)


def nudged(values, steps=2):
    bits = values.view(f"i{values.itemsize}")
    return (bits + np.random.default_rng(1).integers(-steps, steps + 1, bits.shape, bits.dtype)).view(values.dtype)


def edited(values, where, new):
    copy = values.copy()
    copy[where] = new
    return copy


def through(values, dtype):
    return values.astype(dtype).astype(values.dtype)


def tf32(values):
    return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def hints(a, b, **options):
    found = diff(a, b, **options).to_dict()["hints"]
    return {hint["kind"]: f"{hint['claim']}: {hint['evidence']}" for hint in found}


FIRES = {
    "noise": ("rounding-noise", "typical mismatch is", X, nudged(X)),
    "flush in b": ("flushed-subnormals", "B flushes", TINY, np.where(OTHER > 1, X * 0, X)),
    "flush in a, with noise": ("flushed-subnormals", "A flushes", np.where(OTHER > 1, X * 0, nudged(X)), TINY),
    "zeros": ("all-zero", "B is all zeros", X, X * 0),
    "zeros before training": ("all-zero", "A is all zeros", np.zeros(X.shape, "f2"), np.float16(X / 1000)),
    "noise beside a mask": ("rounding-noise", "typical mismatch is", edited(X, 0, -1e9), nudged(edited(X, 0, -1e9))),
    "saturation": ("saturation", "B saturates", np.float16([1, np.inf, -np.inf]), np.float16([1, 65504, -65504])),
    "half saturation": ("saturation", "A saturates", np.float32([1, 65504]), np.float32([1, np.inf])),
    "tf32": ("lower-precision", "B is A rounded to TF32", X * 1e6, tf32(X * 1e6)),
    "bfloat16": ("lower-precision", "A is B rounded to bfloat16", through(X, ml_dtypes.bfloat16), X),
    "float16": ("lower-precision", "B is A rounded to float16:", X / 100, through(X / 100, np.float16)),
    "ten bits": ("lower-precision", "rounded to float16 or TF32", X + 9, tf32(X + 9)),
    "computed": ("lower-precision", "computed or rounded in bf", X, through(X + OTHER / 100, ml_dtypes.bfloat16)),
    "float32": ("lower-precision", "rounded to float32", X / np.float64([3]), X / np.float32(3) + np.float64([0])),
    "tail": ("vector-tail", "last 3 of 1,003", X.ravel()[:1003], edited(X.ravel()[:1003], slice(1000, None), 7)),
    "row": ("one-slice", "one row differs: all 301 mismatches are in [5, :]", X, edited(X, 5, OTHER[0])),
    "column": ("one-slice", "[:, 9]", X, edited(X, (slice(None), 9), OTHER[:, 0])),
    "channel": ("one-slice", "[:, 3, :, :]", CUBE, edited(CUBE, (slice(None), 3), 0)),
    "permuted": ("permuted", "same 11,137 values", X, RNG.permutation(X.ravel()).reshape(X.shape)),
    "integers permuted": ("permuted", "same 5 values", np.arange(5), np.arange(5)[::-1]),
    "square": ("transposed", "(1, 0)", X[:, :37], X[:, :37].T),
    "flat": ("transposed", "37x301", X.ravel(), X.T.ravel()),
    "other shape": ("transposed", "(0, 2, 3, 1)", CUBE, CUBE.transpose(0, 2, 3, 1)),
    "reshaped": ("reshaped", "identical", X, X.reshape(301, 37)),
    "bytes": ("byte-order", "bytes reversed", X, X.byteswap()),
    "scale": ("constant-scale", "B = A * 255", X, X * 255),
    "sign": ("constant-scale", "B = A * -1", X, -X),
    "offset": ("constant-offset", "B = A - 0.5", X, X - 0.5),
    "integer offset": ("constant-offset", "B = A + 1", np.arange(20), np.arange(20) + 1),
}
SILENT = {
    "unrelated": (X, OTHER),
    "small but real": (X, X + OTHER / 1000),
    "hidden by one huge value": (edited(X, (0, 0), 1e12), edited(OTHER, (0, 0), 1e12)),
    "normal values zeroed": (X, np.where(OTHER > 1, X * 0, X)),
    "some subnormals kept": (TINY, np.where(OTHER > 1.5, OTHER * 0, TINY)),
    "inf against an ordinary value": (X, edited(X, (3, 3), np.inf)),
    "whole numbers": (X * 10, np.rint(X * 10)),
    "one value not rounded": (X, edited(tf32(X), (-1, -1), X[-1, -1])),
    "unrelated bfloat16": (X, through(OTHER, ml_dtypes.bfloat16)),
    "the tail and one more": (X.ravel()[:1003], edited(X.ravel()[:1003], [500, 1001, 1002], 7)),
    "the last of few": (X[0, :10], edited(X[0, :10], 9, 7)),
    "two in a row": (X, edited(X, (5, [3, 9]), 7)),
    "a row and one more": (X, edited(edited(X, 5, OTHER[0]), (-1, 0), 7)),
    "permuted but for one": (X, edited(X[::-1], (0, 0), np.nextafter(X[-1, 0], np.float32(9)))),
    "other shape and values": (X, OTHER.T),
    "swapped but for one": (X, edited(X.byteswap(), (-1, -1), 1)),
    "scaled but for one": (X, edited(X * 2, (-1, -1), 1)),
    "offset but for one": (X, edited(X + 2, (-1, -1), 1)),
    "constants": (np.ones(99), np.full(99, 2.0)),
}


@pytest.mark.parametrize(("kind", "phrase", "a", "b"), FIRES.values(), ids=FIRES)
def test_a_hint_fires_alone(kind, phrase, a, b):
    found = hints(a, b)
    assert list(found) == [kind]
    assert phrase in found[kind]


@pytest.mark.parametrize(("a", "b"), SILENT.values(), ids=SILENT)
def test_nothing_is_said_when_unsure(a, b):
    assert hints(a, b) == {}


def test_noise_of_any_size_and_format_gets_no_other_hint():
    rng = np.random.default_rng(2)
    for trial in range(300):
        a = rng.standard_normal(rng.integers(1, 12, rng.integers(1, 4))).astype(["f2", "f4", "f8"][trial % 3])
        assert set(hints(a, nudged(a, 1 + trial % 2))) <= {"rounding-noise"}


@pytest.mark.parametrize(
    ("values", "guess"),
    [
        (X[:36].astype(np.float16), "float16 or bfloat16"),
        (X[:36].astype(ml_dtypes.bfloat16), "float16 or bfloat16"),
        (RNG.standard_normal(500), "float64"),
        (RNG.integers(-999, 999, 500, np.int32), "int32"),
        (X, None),
    ],
)
def test_a_headerless_file_of_another_dtype(values, guess, tmp_path):
    values.tofile(tmp_path / "a.raw")
    nudged(values).tofile(tmp_path / "b.raw")
    found = hints(tmp_path / "a.raw", tmp_path / "b.raw").get("wrong-dtype")
    assert f"likely {guess} data" in found if guess else found is None
    assert "wrong-dtype" not in hints(tmp_path / "a.raw", tmp_path / "b.raw", dtype=values.dtype.name)
    assert "wrong-dtype" not in hints(values.view(np.uint8).ravel().view("f4"), np.fromfile(tmp_path / "b.raw", "f4"))


@pytest.mark.parametrize("b", [OTHER, X + OTHER / 100, through(X, ml_dtypes.bfloat16)])
def test_real_float32_differences_are_not_blamed_on_the_dtype(b, tmp_path):
    b.tofile(tmp_path / "b.raw")
    assert "wrong-dtype" not in hints(X, tmp_path / "b.raw")


def test_wrong_values_beside_a_huge_one_are_not_noise():
    masked = edited(X, (0, 0), -1e9)
    for where in (slice(5, 15), (30, 7)):
        assert "rounding-noise" not in hints(masked, edited(nudged(masked), where, 3))


def test_wrong_values_are_not_flushed_because_a_few_were_subnormal():
    small = np.float16(X / 1000)
    assert not hints(small, np.maximum(np.float16(OTHER), 0).round())


def test_what_a_cast_loses_is_no_evidence():
    assert not hints(np.abs(X) / 100, np.zeros(X.shape, "i4"), allow_cast=True).keys() - {"all-zero"}
    assert "all-zero" not in hints(np.float16(X), X * np.float32(1e-20))


def test_a_small_bug_is_not_called_harmless():
    def normalised(eps):
        return X / np.sqrt(X.var(axis=1, keepdims=True) + np.float32(eps))

    result = diff(normalised(1e-6), normalised(2e-6))
    assert [hint["kind"] for hint in result.to_dict()["hints"]] == ["rounding-noise"]
    assert "rounding or a bug could make" in str(result) and "noise" not in str(result)
