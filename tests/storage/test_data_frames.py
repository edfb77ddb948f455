import numpy as np
import pytest

import repro_audit
from repro_audit.storage.values import bundle_of

pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
BIG = 2**62

# Each gives a value that changes with n by as little as it can.
CHANGING = {
    "index": lambda n: pd.DataFrame({"x": [1.0, 2.0]}, index=[7, BIG + n]),
    "text index": lambda n: pd.DataFrame({"x": [1.0]}, index=[f"row{n}"]),
    "levels": lambda n: pd.DataFrame({"x": [1.0]}, index=pd.MultiIndex.from_tuples([("a", n)])),
    "dates": lambda n: pd.DataFrame({"x": [1.0]}, index=pd.to_datetime([BIG + n])),
    "series": lambda n: pd.Series([3, 1], index=["ab"[n], "c"]),
    "nullable": lambda n: pd.DataFrame({"id": pd.array([BIG + n, None], "Int64")}),
    "arrays": lambda n: pd.DataFrame({"e": [np.array([1 + n * 1e-15]), np.array([2.0])]}),
    "polars": lambda n: pl.DataFrame({"id": [BIG + n], "x": [0.5]}),
    "polars title": lambda n: pl.DataFrame({f"x{n}": [0.5]}),
    "polars null": lambda n: pl.DataFrame({"id": [BIG + n, None]}),
    "polars struct": lambda n: pl.DataFrame({"s": [{"id": BIG + n, "x": 0.5}]}),
    "polars lists": lambda n: pl.DataFrame({"e": [[1 + n * 1e-15], [1.0, 2.0]]}),
    "polars list with null": lambda n: pl.DataFrame({"e": [[BIG + n, None]]}),
    "arrow": lambda n: pytest.importorskip("pyarrow").table({"id": [BIG + n, None], "x": [0.5, 1]}),
}


@pytest.mark.parametrize("make", CHANGING.values(), ids=CHANGING)
def test_no_part_of_a_frame_is_lost(make):
    assert repro_audit.diff(make(0), make(0)).verdict == "identical"
    assert repro_audit.diff(make(0), make(1)).verdict == "different"


def test_a_default_index_adds_no_entry():
    assert list(bundle_of(pd.DataFrame({"x": [1.0, 2.0]}), "a").tensors) == ["x"]
    assert bundle_of(pd.Series([1.0, 2.0]), "a").bare
    assert list(bundle_of({"s": pd.Series([1.0], index=[4])}, "a").tensors) == ["s", "s.(index)"]


def test_a_frame_equals_its_file(tmp_path):
    frame = pd.DataFrame(
        {"x": np.float32(0.1) * np.arange(99, dtype="f4"), "w": ["word"] * 99}, index=np.arange(99) * 2
    )
    frame.to_csv(tmp_path / "a.csv")
    assert repro_audit.diff(frame, tmp_path / "a.csv").verdict == "identical"
