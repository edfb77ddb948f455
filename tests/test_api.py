import numpy as np
import pytest

import repro_audit
from repro_audit import AuditError, assert_close, diff

X = np.linspace(0, 1, 12, dtype=np.float32).reshape(3, 4)


def test_assert_close_raises_the_report():
    near = np.nextafter(X, np.float32(2))
    assert_close(X, near, max_ulp=np.int64(1))
    with pytest.raises(AssertionError, match=r"(?s)^DIFFERENT: 12 of 12.*\[2, 3\].*--max-ulp 1"):
        assert_close(X, near)


def test_paths_and_values_mix(tmp_path):
    X.tofile(tmp_path / "x.raw")
    np.savez(tmp_path / "x.npz", x=X, y=X + 1)
    assert diff(tmp_path / "x.raw", X).verdict == diff(X, f"{tmp_path}/x.npz:x").verdict == "identical"
    assert diff(tmp_path / "x.raw", tmp_path / "x.raw", dtype="int16", shape=(2, -1)).tensors[0].shape == (2, 12)
    assert [tensor.verdict for tensor in diff(tmp_path / "x.npz", {"x": X, "y": X}).tensors] == [
        "identical",
        "different",
    ]


def test_torch_tensors_in_a_nest():
    torch = pytest.importorskip("torch")
    weights = torch.tensor(X, requires_grad=True)
    assert_close({"w": [X.T]}, {"w": (weights.T,)})
    assert diff(weights.bfloat16(), weights.bfloat16() * 2).tensors[0].max_ulp == 128


@pytest.mark.slow
def test_tensorflow_tensors():
    tf = pytest.importorskip("tensorflow")
    assert_close([tf.constant(X), tf.Variable(X)], [X, X])
    assert diff(tf.cast(X, tf.bfloat16), tf.cast(X * 2, tf.bfloat16)).tensors[0].max_ulp == 128
    assert diff(tf.constant(1, tf.bfloat16), tf.constant(2, tf.bfloat16)).tensors[0].max_ulp == 128


def test_mistakes_cannot_pass_unseen(tmp_path):
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(repro_audit.diff(X, X + 1))
    with pytest.raises(TypeError, match="Did you mean max_ulp"):
        assert_close(X, X, max_ulps=1)
    with pytest.raises(AuditError, match="atol must be"):
        assert_close(X, X, atol=float("nan"))
    with pytest.raises(AuditError, match=r"none\.toml"):
        assert_close(X, X, tolerances=tmp_path / "none.toml")


def test_a_list_of_numbers_is_one_tensor_where_the_other_side_is():
    assert diff([[1, 2.5]], np.array([[1, 2.5]])).verdict == "identical"
    assert diff([1.0, 2.0], [1.0, 3.0]).tensors[0].rows[0].index == 1
    assert diff([1.0, 2.0], (1.0, np.float64(2))).verdict == "identical"
    assert not diff([2**60, 0.5], [2**60 + 1, 0.5]).passed


def test_a_dtype_may_be_a_frameworks_own(tmp_path):
    torch = pytest.importorskip("torch")
    X.tofile(path := tmp_path / "x.raw")
    for dtype in (np.float16, np.dtype("f2"), torch.float16):
        assert [(each.dtype, each.shape) for each in diff(path, path, dtype=dtype, shape=24).tensors] == [
            ("float16", (24,))
        ]
