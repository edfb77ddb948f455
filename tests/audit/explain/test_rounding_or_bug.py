"""What `explain` makes of the shadows' verdict."""

from copy import replace

import pytest

from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.fix import find_fix
from repro_audit.audit.explain.rounding_or_bug import Shadows
from repro_audit.audit.explain.sides import cache_for
from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import Target
from tests.audit.explain.repositories import Repository
from tests.audit.explain.simulation import BASE, SimulatedRuns, simulate
from tests.support import write

NORM = """
import torch
def main():
    x = torch.randn(8, 300, generator=torch.Generator().manual_seed(0))
    variance = {variance}
    return x / torch.sqrt(variance + {eps})
"""
PLAIN, REORDERED = "(x * x).mean(1, keepdim=True)", "(x * x / 300).flip(1).sum(1, keepdim=True)"


def fails(spec):
    raise AuditError("the workload failed:\nTraceback", "MemoryError")


@pytest.mark.parametrize(
    ("shadowed", "reason"), [(fails, "A did not run with shadows (MemoryError)"), (lambda spec: 7, "A gave other bits")]
)
def test_a_shadowed_run_that_is_not_the_plain_one_decides_nothing(shadowed, reason):
    runs = SimulatedRuns(lambda spec: shadowed(spec) if spec.shadow else len(spec.settings))
    cache = cache_for(runs, replace(BASE, target=Target("function", "work.py", "main")))
    a, b = (Control(choices, cache.run(choices, "")) for choices in ({}, {"threads": 1}))
    found = Shadows(cache).judge_sides(a, b)
    assert (found.nature, found.allowed, a.agreeing) == ("undecided", False, 1) and found.reason.startswith(reason)


@pytest.mark.parametrize(
    ("a", "worse", "fix"),
    [({"threads": 4}, None, {"threads": 1}), ({"threads": 4}, "B", {"threads": 4}), ({}, "B", None)],
)
def test_the_less_accurate_side_is_never_the_fix(monkeypatch, a, worse, fix):
    simulate(monkeypatch)
    cache = cache_for(SimulatedRuns(lambda spec: spec.settings.get("threads") == 1), BASE)
    sides = {"A": a, "B": {"threads": 1}}
    captures = {name: cache.run(choices, "") for name, choices in sides.items()}
    found = find_fix(cache, sides, captures, ["threads"], [], worse)
    assert (found and found.settings) == fix


@pytest.mark.slow
def test_a_rewrite_passes_with_allow_rounding(tmp_path, cli):
    pytest.importorskip("torch")
    write(tmp_path, NORM.format(variance=PLAIN, eps=1e-5))
    write(tmp_path, NORM.format(variance=REORDERED, eps=1e-5), "rewrite.py")
    done = cli("explain", "work.py:main", "-b", "target=rewrite.py:main", "--allow-rounding")
    assert done.code == 0 and done.out.startswith("ROUNDING, not a bug"), done


@pytest.mark.slow
def test_bisection_passes_over_rounding_to_find_the_bug(tmp_path, cli):
    pytest.importorskip("torch")
    repository = Repository(tmp_path / "project")
    versions = (PLAIN, 1e-5), (REORDERED, 1e-5), (REORDERED, 2e-5), (PLAIN, 2e-5)
    commits = [repository.commit({"work.py": NORM.format(variance=each, eps=eps)}) for each, eps in versions]
    sides = "-a", f"git={commits[0]}", "-b", "git=main"
    done = cli("explain", "work.py:main", *sides, "--allow-rounding", "--json", "-", cwd=repository.folder)
    found = done.json
    assert (done.code, found["nature"], found["commit"], found["fix"]) == (1, "logic", commits[2], None)
    first = found["origins"][0]
    assert first["source"] == "work.py:6" and [(each["a"], each["b"]) for each in first["arguments"]] == [(1e-5, 2e-5)]
