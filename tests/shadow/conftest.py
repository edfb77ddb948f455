import pytest

from benchmarks.forked_runs import ForkedRuns


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    pytest.importorskip("torch")
    return ForkedRuns(tmp_path_factory.mktemp("shadows"))
