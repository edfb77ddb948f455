"""`run --shadow` and `diff`, on a script that only prints."""

import pytest

from tests.support import write

SCRIPT = """
import os, numpy as np
x = np.random.default_rng(0).standard_normal((64, 500), np.float32)
for step in range(4):
    if os.environ.get("SPLIT"):
        energy = np.square(x[:, :77]).sum(1) + np.square(x[:, 77:]).sum(1)
    else:
        energy = np.square(x).cumsum(1)[:, -1]
    eps = float(os.environ.get("EPS", 1e-5)) if step > 1 else 1e-5
    x = np.tanh(30 * x / np.sqrt(energy + eps)[:, None])
    print(f"step {step} size {float(x[0, :9].sum()):.9f}")
"""
ROW = """
y = x * float(os.environ["SCALE"])
print("scores", y.mean(), y.std(), y.max())
"""


@pytest.fixture
def compare(cli, tmp_path):
    def run(*settings, flags=()):
        script = write(tmp_path, SCRIPT)
        for name, chosen in (("a", ()), ("b", settings)):
            options = [word for setting in chosen for word in ("--set", setting)]
            assert cli("run", script, "--shadow", "--repeat", "1", "-o", name, *options).code == 0
        return cli("diff", "a", "b", *flags, "--json", "-")

    return run


@pytest.mark.medium
def test_a_rewrite_is_rounding(compare):
    done = compare("env.SPLIT=1", flags=["--allow-rounding"])
    assert (done.code, done.json["nature"]) == (0, "rounding"), done
    assert done.json["shadow_gap"] < 1e-13 < done.json["gap"]


@pytest.mark.medium
def test_a_bug_below_the_rounding_is_logic(compare, cli):
    done = compare("env.SPLIT=1", "env.EPS=2e-5", flags=["--allow-rounding"])
    found, origin = done.json, done.json["origins"][0]
    assert (done.code, found["nature"], found["first_step"]) == (1, "logic", 2), done
    assert found["shadow_gap"] < found["gap"]
    assert (origin["source"], origin["arguments"]) == ("work.py:10", [{"name": "eps", "a": 1e-5, "b": 2e-5}])
    assert cli("diff", "a", "b").out.startswith(
        "BUG, not rounding: `eps` is 1e-05 in A and 2e-05 in B, at work.py:10\n"
    )


@pytest.mark.medium
def test_the_numbers_of_one_printed_row_are_no_steps(cli, tmp_path):
    script = write(tmp_path, SCRIPT.partition("for step")[0] + ROW)
    for name, scale in (("a", "1"), ("b", "1.5")):
        assert cli("run", script, "--shadow", "--repeat", "1", "-o", name, "--set", f"env.SCALE={scale}").code == 0
    found = cli("diff", "a", "b", "--json", "-").json
    assert (found["nature"], found["first_step"], found["series"]) == ("logic", None, []), found
