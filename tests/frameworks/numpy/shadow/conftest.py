import importlib.util

import pytest

from benchmarks.forked_runs import ForkedRuns


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    libraries = [name for name in ("pandas", "sklearn") if importlib.util.find_spec(name)]
    return ForkedRuns(tmp_path_factory.mktemp("numpy-shadows"), preload=libraries)
