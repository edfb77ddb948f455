import pytest

from repro_audit.worker.trace.data_frames import frame_of
from tests.support import capture, function

pd = pytest.importorskip("pandas")

SOURCE = """
    import time, numpy as np, pandas as pd
    class Search:
        def fit(self, table):
            self.weights_ = table.to_numpy().sum(0)
            self.results_ = {"mean_fit_time": np.array([time.perf_counter()]), "score": self.weights_ * 2}
    def main():
        train, test = (pd.DataFrame({"a": np.arange(n) / 7, "b": np.arange(n) * 3}) for n in (9, 5))
        test = test - %s.mean()
        search = Search()
        search.fit(train)
        table = pd.DataFrame(search.results_ | {"mean_fit_time": np.ones(2) * time.perf_counter()})
        return np.asarray(test) @ search.weights_
"""


@pytest.mark.medium
def test_a_frame_is_a_value_and_a_timing_is_not(tmp_path, cli):
    a, b = (capture(tmp_path, function(tmp_path, SOURCE % name), "--trace").folder for name in ("train", "test"))
    origins = cli("diff", a, b, "--json", "-").json["origins"]
    assert [(origin["source"], origin["reason"]) for origin in origins] == [("work.py:9", "other-ops")]


def test_a_frame_is_whole_unless_something_is_left_out():
    table = pd.DataFrame({"a": [1.0, 2.0], "b": [3, 4]})
    assert frame_of(table).is_whole and frame_of(table.mean()).is_whole
    assert frame_of(table.mean()).labels != frame_of(table.rename(columns={"a": "c"}).mean()).labels
    assert not frame_of(table.assign(name="x")).is_whole and not frame_of(table.assign(fit_time=0.1)).is_whole
