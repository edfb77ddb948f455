"""The search for sources, against workloads that are only a function from what is held to a result."""

import itertools
import math
import random
from types import SimpleNamespace

import pytest

from repro_audit.audit.explain.chance import luck_of_groups
from repro_audit.audit.explain.outside.replays import ReplayTrials
from repro_audit.audit.explain.outside.search import Search
from repro_audit.audit.explain.remedies import RemedyTrials
from repro_audit.audit.explain.sides import cache_for
from repro_audit.protocol.outside import Read, Stage
from tests.audit.explain.simulation import BASE, SimulatedRuns, simulate


class WatchedRuns(SimulatedRuns):
    def __init__(self, workload, reads, folder, seed):
        super().__init__(lambda spec: workload(self.outside(spec.watch)))
        self.reads, self.folder, self.chance = reads, folder, random.Random(seed)

    def outside(self, watch):
        """The number that each read gives in this run, by its id."""
        values = {}
        for read in self.reads:
            name = read.generator or read.id
            held = watch and name in watch.held | watch.seeded and read.id not in watch.released
            values[read.id] = (random.Random(f"{read.id}{watch.variants.get(name)}") if held else self.chance).random()
        return SimpleNamespace(**values, held=watch.held if watch else (), chance=self.chance)

    def run(self, spec, purpose):
        capture = super().run(spec, purpose)
        capture.manifest.reads.extend(self.reads if spec.watch else ())
        return capture


@pytest.fixture
def blamed(monkeypatch, tmp_path):
    simulate(monkeypatch)

    def search(workload, reads, seed=0):
        runs = WatchedRuns(workload, reads, tmp_path, seed)
        trials = RemedyTrials(cache_for(runs, BASE), {})
        for number in range(3):
            trials.outcome({}, number)
        found = Search(ReplayTrials(trials), []).run({}, only_workers=False)
        return [source.source for source in found.sources], runs.count

    return search


def draw(name):
    return Read(name, "entropy", "", "", source=name, generator="global")


def clock(name):
    return Read(name, "clock", "", "", Stage.USER, source=name)


@pytest.mark.parametrize("sizes", [(3, 1, 1), (2, 2, 1, 1), (3, 2, 1)])
def test_the_luck_of_groups_is_one_in_the_number_of_ways_to_form_them(sizes):
    labels = [group for group, size in enumerate(sizes) for _ in range(size)]
    ways = {tuple(map(order.index, order)) for order in itertools.permutations(labels)}
    assert math.isclose(luck_of_groups(sizes), 1 / len(ways))


def test_sources_that_give_a_new_result_each_time_take_few_runs(blamed):
    reads = [draw("noise"), clock("seed"), clock("timer")]
    lines, runs = blamed(lambda got: got.noise, reads)
    assert lines == ["noise"] and runs <= 17
    lines, runs = blamed(lambda got: got.noise + got.seed, reads)
    assert lines == ["noise", "seed"] and runs <= 30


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
