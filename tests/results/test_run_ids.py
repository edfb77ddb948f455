import time

import pytest

from repro_audit.results.printed.volatile import Volatile
from repro_audit.results.run_facts import RunFacts


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ("run 7938b98e093c4c969bf969477a47ae41 started", "run <process> started"),
        ("run_id=3fa85f64 loss 0.25", "run_id=<process> loss 0.25"),
        ("saved to runs/3fa85f64/model.pt", "saved to runs/<process>/model.pt"),
        ("md5 7938b98e093c4c969bf969477a47ae41", None),
        ("run 10000000 steps", None),
        ("run 12345678.5", None),
    ],
)
def test_a_labelled_run_id_is_left_out_and_a_checksum_is_not(line, masked):
    spans = Volatile(RunFacts(time.time(), time.time())).spans(line)
    assert [f"{line[: span.start]}<process>{line[span.end :]}" for span in spans] == [masked] * bool(masked)
