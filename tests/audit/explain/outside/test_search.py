"""The search for sources, against workloads that are only a function from what is held to a result."""

import itertools
import math
import random
import statistics
from types import SimpleNamespace

import pytest

from repro_audit.audit.explain.chance import LIMIT, luck_of_groups
from repro_audit.audit.explain.outside.replays import ReplayTrials
from repro_audit.audit.explain.outside.search import Search
from repro_audit.audit.explain.remedies import RemedyTrials
from repro_audit.audit.explain.sides import cache_for
from repro_audit.protocol.outside import Read, Stage
from tests.audit.explain.simulation import BASE, SimulatedRuns, simulate


class WatchedRuns(SimulatedRuns):
    def __init__(self, workload, reads, folder, seed):
        super().__init__(lambda spec: workload(self.outside(spec.watch)))
        self.reads, self.folder, self.seed, self.chance = reads, folder, seed, random.Random(seed)

    def outside(self, watch):
        """The number that each read gives in this run, by its id."""
        values = {}
        for read in self.reads:
            name = read.generator or read.id
            held = watch and name in watch.held | watch.seeded
            variant = held and (watch.variants.get(read.id) or watch.variants.get(name))
            values[read.id] = (random.Random(f"{self.seed}{read.id}{variant}") if held else self.chance).random()
        return SimpleNamespace(**values, held=watch.held if watch else (), chance=self.chance)

    def run(self, spec, purpose):
        capture = super().run(spec, purpose)
        capture.manifest.reads.extend(self.reads if spec.watch else ())
        return capture


@pytest.fixture
def blamed(monkeypatch, tmp_path):
    simulate(monkeypatch)
    monkeypatch.setattr("pathlib.Path.mkdir", lambda folder: None)

    def search(workload, reads, seed=0):
        runs = WatchedRuns(workload, reads, tmp_path, seed)
        found = Search(ReplayTrials(RemedyTrials(cache_for(runs, BASE), {})), []).run()
        return [source.source.removesuffix(":1") for source in found.sources], runs.count

    return search


def draw(name):
    return Read(name, "entropy", "", "", source=f"{name}:1", generator="global")


def clock(name):
    return Read(name, "clock", "", "", Stage.USER, source=f"{name}:1")


def pool(name):
    return Read(name, "workers", "", "", Stage.POOLS, source=f"{name}:1", orders_tasks=True)


@pytest.mark.parametrize("sizes", [(3, 1, 1), (2, 2, 1, 1), (3, 2, 1)])
def test_the_luck_of_groups_is_one_in_the_number_of_ways_to_form_them(sizes):
    labels = [group for group, size in enumerate(sizes) for _ in range(size)]
    ways = {tuple(map(order.index, order)) for order in itertools.permutations(labels)}
    assert math.isclose(luck_of_groups(sizes), 1 / len(ways))


TIMERS = [clock(f"timer{number}") for number in range(8)]


@pytest.mark.parametrize(
    ("workload", "reads", "lines", "most"),
    [
        (lambda got: got.noise, [draw("noise"), *TIMERS], ["noise"], 10),
        (lambda got: got.a + got.b, [draw("a"), draw("name"), draw("b")], ["a", "b"], 17),
        (lambda got: got.timer5, TIMERS, ["timer5"], 16),
        (lambda got: got.noise + got.timer1, [draw("noise"), *TIMERS], ["noise", "timer1"], 33),
        (lambda got: "pool" in got.held or got.chance.random(), [pool("pool"), *TIMERS], ["pool"], 15),
    ],
)
def test_sources_that_give_a_new_result_each_time_take_few_runs(blamed, workload, reads, lines, most):
    found, runs = blamed(workload, reads)
    assert found == lines and runs <= most


def test_a_coin_flip_takes_about_twenty_runs(blamed):
    results = [blamed(lambda got: got.coin < 0.5, [clock("coin")], seed) for seed in range(40)]
    runs = [runs for lines, runs in results if lines]
    assert len(runs) >= 38 and statistics.median(runs) <= 20


def test_a_coin_flip_is_found_beside_a_louder_source(blamed):
    reads = [draw("noise"), *TIMERS]
    results = [blamed(lambda got: got.noise + (got.timer3 < 0.5), reads, seed)[0] for seed in range(40)]
    assert all(set(lines) <= {"noise", "timer3"} for lines in results)
    assert results.count(["noise", "timer3"]) >= 32


def test_a_time_limit_that_is_never_reached_is_not_blamed(blamed):
    def workload(got):
        # A replayed start is so long ago that the limit has passed, unless the other read is replayed too.
        return ("start" in got.held and "now" not in got.held) or got.seed

    assert blamed(workload, [clock("start"), clock("now"), clock("seed")])[0] == ["seed"]


@pytest.mark.parametrize("tries", [30, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("outcomes", [2, 3, 6, 12])
def test_no_read_is_blamed_for_a_race_with_few_outcomes(blamed, outcomes, tries):
    reads = [draw("name"), clock("timer")]
    results = [blamed(lambda got: got.chance.randrange(outcomes), reads, seed)[0] for seed in range(tries)]
    assert sum(map(bool, results)) <= tries * LIMIT


def test_a_harmless_draw_is_never_blamed_for_a_coin_flip(blamed):
    results = [blamed(lambda got: got.coin < 0.5, [draw("name"), draw("coin")], seed)[0] for seed in range(60)]
    assert not any("name" in lines for lines in results)
    assert results.count(["coin"]) > 50


def test_the_lines_that_matter_are_found_among_many(blamed):
    reads = [draw(f"line{number}") for number in range(40)]
    assert blamed(lambda got: got.line7 + got.line31, reads)[0] == ["line7", "line31"]


def test_a_rare_race_puts_no_blame_on_a_read(blamed):
    def workload(got):
        return got.chance.random() if got.chance.random() < 0.4 else 0

    assert not any(blamed(workload, [draw("name"), clock("timer")], seed)[0] for seed in range(100))


def test_a_read_whose_replay_only_hides_a_race_is_not_blamed(blamed):
    assert blamed(lambda got: 0 if "timer" in got.held else got.chance.random(), [clock("timer")])[0] == []
