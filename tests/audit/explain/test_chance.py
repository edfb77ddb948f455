"""How often luck gets a setting blamed: exactly, over every sequence of outcomes, and in simulated trials."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from repro_audit.audit.explain.chance import LIMIT, LIMIT_IN_DOUBT, luck, runs_needed
from repro_audit.audit.explain.result import Instability
from tests.audit.explain.simulation import explained, simulate, swept
from tests.support import write


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    simulate(monkeypatch)


def knobs(count):
    return {f"env.K{number}": "1" for number in range(count)}


def coin(rng, rare):
    return lambda spec: int(rng.random() < rare)


class OutOfOutcomes(Exception):
    pass


def sequences_that_fool(is_fooled):
    """The numbers of 0s and 1s in every sequence of outcomes that ends in a false claim."""
    fooling, waiting = [], [()]
    while waiting:
        outcomes = waiting.pop()
        remaining = list(reversed(outcomes))

        def next_outcome(remaining=remaining):
            if not remaining:
                raise OutOfOutcomes
            return remaining.pop()

        try:
            fooling += [Counter(outcomes)] * is_fooled(next_outcome)
        except OutOfOutcomes:
            waiting += [(*outcomes, 0), (*outcomes, 1)]
    return fooling


def worst_chance(fooling):
    return max(sum(p ** each[1] * (1 - p) ** each[0] for each in fooling) for p in np.linspace(0, 1, 201))


@pytest.fixture
def no_diagnosis(monkeypatch):
    """End at the first disagreement, so that there are few enough sequences to list."""

    def unsteady(cache, result, *rest):
        result.instability = Instability("", ["unknown"])

    for module in ("pipeline", "findings"):
        monkeypatch.setattr(f"repro_audit.audit.explain.{module}.explain_nondeterminism", unsteady)
    monkeypatch.setattr("repro_audit.audit.explain.findings.find_fix", lambda *args: None)


@pytest.mark.parametrize(("hits", "misses"), [(5, 5), (1, 9), (17, 4), (3, 0), (0, 0)])
def test_luck_is_the_highest_chance_at_any_rate(hits, misses):
    p = np.linspace(0, 1, 100_001)
    assert luck(hits, misses) == pytest.approx((p**hits * (1 - p) ** misses).max())


def test_the_runs_needed_are_the_fewest_and_do_not_alternate():
    order = runs_needed([[("with", "without")]], Counter(), LIMIT)
    assert Counter(order) == {"with": 5, "without": 5} and order[::2].count("with") in (2, 3)
    assert min(luck(hits, 9 - hits) for hits in range(10)) > LIMIT


@pytest.mark.parametrize("count", [1, 2])
def test_the_exact_chance_of_a_false_cause(no_diagnosis, count):
    fooling = sequences_that_fool(lambda draw: bool(explained(lambda spec: draw(), knobs(count)).causes))
    assert 0 < worst_chance(fooling) < LIMIT


def test_the_exact_chance_is_lower_for_a_setting_that_nothing_else_speaks_against(no_diagnosis):
    fooling = sequences_that_fool(lambda draw: bool(explained(lambda spec: draw(), {"flush_denormals": True}).causes))
    assert 0 < worst_chance(fooling) < LIMIT_IN_DOUBT


@pytest.mark.parametrize(
    "workload",
    [
        pytest.param(
            lambda settings, draw: (draw(), "env.K1" in settings) == (1, True),
            marks=[pytest.mark.slow, pytest.mark.long],
        ),
        pytest.param(lambda settings, draw: draw() + 2 * ("env.K1" in settings), marks=pytest.mark.slow),
        lambda settings, draw: 1 if "env.K1" in settings else draw(),
    ],
    ids=["starts a race", "shifts a race", "stops a race"],
)
def test_the_exact_chance_of_blaming_a_bystander_of_a_real_cause(no_diagnosis, workload):
    def is_fooled(draw):
        causes = explained(lambda spec: workload(spec.settings, draw), knobs(2)).causes
        return any(cause.key != "env.K1" for cause in causes)

    assert worst_chance(sequences_that_fool(is_fooled)) < LIMIT


@pytest.mark.parametrize("rare", [0.5, 0.3, 0.1])
@pytest.mark.parametrize("trials", [400, pytest.param(4000, marks=pytest.mark.slow)])
def test_neither_a_cause_nor_a_remedy_is_found_by_luck(rare, trials):
    rng = random.Random(rare)
    results = [explained(coin(rng, rare), {"flush_denormals": True, "onednn": False}) for _ in range(trials)]
    assert sum(result.verdict == "explained" for result in results) <= trials * LIMIT
    assert sum(result.instability is not None for result in results) > trials / 4


@pytest.mark.parametrize("rare", [0.5, 0.3, 0.1, 0.03])
@pytest.mark.parametrize("trials", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_sweep_blames_nothing_by_luck(rare, trials):
    rng = random.Random(rare)
    results = [swept(coin(rng, rare)) for _ in range(trials)]
    assert sum(bool(result.moving or result.steadied) for result in results) <= trials * LIMIT
    assert not any(result.repeatable and result.unsteady for result in results)


@pytest.mark.parametrize("period", [2, 3, 4])
def test_outputs_that_go_round_in_a_cycle_fool_neither(period):
    for phase in range(period):
        outcomes = (number % period == phase for number in range(1000))
        assert not explained(lambda spec, outcomes=outcomes: next(outcomes), knobs(1)).causes


@pytest.mark.parametrize("count", [1, 2, 12, 16])
def test_a_true_cause_is_found_in_few_runs(count):
    for key in knobs(count):
        result = explained(lambda spec, key=key: key in spec.settings, knobs(count))
        assert [cause.key for cause in result.causes] == [key]
        assert result.runs <= 12 + math.ceil(math.log2(count))


def test_either_of_two_causes_is_enough():
    result = explained(lambda spec: bool({"env.K1", "env.K2"} & spec.settings.keys()), knobs(4))
    assert [cause.key for cause in result.causes] == ["env.K1"]


def test_a_true_remedy_gets_the_credit():
    rng = random.Random(0)
    result = explained(lambda spec: "seed" in spec.settings or rng.random(), {})
    assert (result.instability.kinds, result.fix.settings) == (["unseeded-generator"], {"seed": 0})
    # With two outcomes, runs often agree unaided, and it takes many more.
    results = [explained(lambda spec: spec.settings.get("threads") == 1 or rng.random() < 0.5, {}) for _ in range(50)]
    fixes = [result.fix and result.fix.settings for result in results if result.instability]
    assert fixes.count({"threads": 1}) > len(fixes) * 0.7 and fixes.count({"threads": 1}) + fixes.count(None) == len(
        fixes
    )


def test_a_setting_that_only_moves_the_bits_is_no_remedy_for_a_race():
    rng = random.Random(0)
    results = [explained(lambda spec: (spec.settings.get("threads"), rng.random() < 0.15), {}) for _ in range(60)]
    assert sum(result.instability is not None for result in results) > 15
    assert not any(result.fix for result in results)


def test_a_sweep_confirms_what_moves_and_only_that():
    still = swept(lambda spec: 0)
    moved = swept(lambda spec: spec.settings.get("threads") == 2)
    assert (still.moving, still.runs) == ([], 4 + sum(row.verdict == "identical" for row in still.rows))
    assert moved.moving == ["threads"] and moved.repeatable and moved.runs <= still.runs + 8


def test_a_sweep_blames_a_setting_that_starts_a_race():
    rng = random.Random(0)
    assert swept(lambda spec: spec.settings.get("threads") == 2 and rng.random()).moving == ["threads"]


@pytest.mark.slow
def test_a_numpy_statement_could_hide_a_coin_so_its_cause_gets_the_lower_limit(cli, tmp_path):
    source = "import numpy as np\ndef main():\n    x = np.full(4, 1e-300)\n    return x * 1e-10"
    found = cli("explain", f"{write(tmp_path, source)}:main", "-b", "flush_denormals=true", "--json", "-").json
    assert found["causes"] == ["flush_denormals"] and found["origins"][0]["reason"] == "same-inputs"
    # The first runs, and the replay, come on top of those that count against luck.
    assert found["runs"] >= 2 + len(runs_needed([[("with", "without")]], Counter(), LIMIT_IN_DOUBT))
