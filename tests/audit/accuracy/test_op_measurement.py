import pytest

from repro_audit.audit.accuracy import op_measurement
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target

NOTES_ITS_PROCESS = """
import os, numpy as np
def exp(x):
    open(f"worker-{os.getpid()}", "w").close()
    return np.exp(x)
"""


@pytest.mark.medium
def test_several_workers_give_the_result_of_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.py").write_text(NOTES_ITS_PROCESS)
    spec, plan = (
        RunSpec(target=Target("function", "my.py", "exp")),
        op_measurement.Plan(reference="exp", exhaustive=True, bounds=(1, 2)),
    )
    alone = op_measurement.measure_ops(spec, plan)
    monkeypatch.setattr(op_measurement, "core_count", lambda: 6)
    monkeypatch.setattr(op_measurement, "_INPUTS_PER_WORKER", 1)
    assert op_measurement.measure_ops(spec, plan).results == alone.results
    assert len(list(tmp_path.glob("worker-*"))) == 1 + 3
