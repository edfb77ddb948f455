"""A trace that has an index gives the same origins as it does without it."""

import gzip
import json

import pytest

from repro_audit.protocol.trace_index import INDEX
from repro_audit.storage.capture import open_capture
from repro_audit.storage.trace import IndexedTrace, read_trace
from tests.support import capture, write

SOURCE = """
    import numpy as np
    def main():
        x = y = np.arange(1, 9, dtype=np.float32)
        for step in range(7000):
            x = x * np.float32(1.0001)
            x = x + np.float32(step == 5000)
            y = y + 1
        z = np.sqrt(y)
        return x, z
"""


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    target = write(folder, SOURCE) + ":main"
    return [capture(folder, target, "--trace", *more).folder for more in ([], ["approx_sqrt=true"])]


def test_the_blocks_hold_the_steps_of_the_documented_file(sides):
    steps = read_trace(open_capture(sides[0]))
    plain = [json.loads(line) for line in gzip.decompress((sides[0] / "trace.jsonl.gz").read_bytes()).splitlines()]
    assert isinstance(steps, IndexedTrace) and len(steps) == len(plain) > 21_000
    assert [step.inputs for step in steps] == [step.get("inputs", []) for step in plain]
    assert [steps[at].outputs[0].digest for at in (0, 2047, 2048, -1)] == [
        plain[at]["outputs"][0]["digest"] for at in (0, 2047, 2048, -1)
    ]


@pytest.mark.slow
def test_an_index_that_is_damaged_or_of_another_trace_is_not_used(sides, cli):
    def origins():
        return cli("diff", *sides, "--json", "-").json["origins"]

    found = origins()
    assert [origin["source"] for origin in found] == ["work.py:9"]
    own, other = ((side / INDEX).read_bytes() for side in sides[::-1])
    for wrong in (other, own[:1000], bytes(len(own) - 32) + own[-32:]):
        (sides[1] / INDEX).write_bytes(wrong)
        assert origins() == found
    (sides[1] / INDEX).write_bytes(own)
