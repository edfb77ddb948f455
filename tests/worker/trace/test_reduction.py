"""The search inside compiled code, against a compiler whose rewrites are planted and so known."""

import random

import numpy as np
import pytest

from repro_audit.align.compiled import needs_other_search, with_groups
from repro_audit.align.origins import Origin, Origins
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.trace import COMPILATIONS_PER_GRAPH, COMPILATIONS_PER_RUN, Output, Step
from repro_audit.report.views.origins import origin_blocks, origins_data
from repro_audit.storage.tensor import ArrayTensor
from repro_audit.worker.trace.compiled_graph import MAX_OPS, Node, Result, check_size
from repro_audit.worker.trace.reduction import search
from repro_audit.worker.trace.reduction.compiled_step_selection import Inspector
from repro_audit.worker.trace.step_facts import short_digest

OPS = {"mul": np.multiply, "sub": np.subtract, "add": np.add, "copy": lambda x, _: x.copy()}


def tensor(values):
    return ArrayTensor(values, DTYPES[values.dtype.name])


class Planted:
    """Each op is (name, producers). A group's last op moves by `nudge` ULP if the whole group is compiled together.

    In a group that is listed in `wide`, the other ops do not round instead.
    """

    def __init__(self, ops, groups=(), wide=(), lines=None, nudge=64, inseparable=(), ends=None):
        self.nodes = [
            Node(op, f"f.py:{lines[at] if lines else at}", inputs=inputs, rounds=op != "copy", separable=at not in inseparable)
            for at, (op, inputs) in enumerate(ops)
        ]  # fmt: skip
        self._groups, self._wide, self._nudge = groups, wide, nudge
        self._arguments = np.random.default_rng(0).uniform(0.9, 1.1, (len(ops), 2, 256)).astype("f4")
        self._plain = {}
        self._plain = self._run(range(len(ops)), compiled=False)
        ends = ends or [at for at in range(len(ops)) if not any(at in inputs for _, inputs in ops)]
        self.results = [Result(tensor(self._plain[at]), at) for at in ends]
        self.compilations = 0

    def step(self, compiled=True, source="f.py:100"):
        values = self._run(range(len(self.nodes)), compiled)
        outputs = [Output(short_digest(tensor(values[end])), "float32", (256,)) for _, end in self.results]
        return Step("compiled f", source, kind="fused", outputs=outputs)

    def values(self, node):
        return [tensor(self._plain[node])]

    def run_compiled(self, parts):
        self.compilations += 1
        return [[tensor(self._run(part.nodes, True)[at]) for at in part.outputs] for part in parts]

    def run_in_float64(self, part):
        return [tensor(self._run(part.nodes, False, "f8")[at]) for at in part.outputs]

    def _run(self, members, compiled, dtype="f4"):
        values = dict(self._plain)
        for at in members:
            operands = [*(values[source] for source in self.nodes[at].inputs), *self._arguments[at]][:2]
            values[at] = OPS[self.nodes[at].op](*(x.astype(dtype) for x in operands))
            for group in (*self._groups, *self._wide) if compiled else ():
                if group[-1] == at and set(group) <= set(members):
                    if group in self._wide:
                        values[at] = self._run(group, False, "f8")[at].astype("f4")
                    else:
                        values[at] = (values[at].view("i4") + self._nudge).view("f4")
        return values


def chain(length):
    return [("mul", (at - 1,) if at else ()) for at in range(length)]


def searched(graph, other=None):
    step = graph.step()
    step.inside = Inspector([other or graph.step(compiled=False)]).inspect(step, lambda: graph)
    return step


def lines_of(inside):
    return [tuple(int(op.source[5:]) for op in group.ops) for group in inside.groups]


def reported(step, other_steps=()):
    origins = [Origin(step.op, step.source, "same-inputs", "b", step, inside=step.inside)]
    found = Origins(with_groups(origins, other_steps), 0, (1, 1), [])
    return origins_data(found)["origins"], "\n".join(block.text for block in origin_blocks(found, True))


@pytest.mark.parametrize("groups", [[(7,)], [(3, 4)], [(10, 11, 12)], [(2,), (5, 6), (20, 21), (25, 26, 27)], [(4, 5, 6, 7, 8)]])  # fmt: skip
def test_planted_groups_are_found_whole_and_with_nothing_to_spare(groups):
    graph = Planted(chain(30), groups)
    inside = searched(graph).inside
    assert (lines_of(inside), inside.ending) == (groups, "complete")
    assert inside.compilations == graph.compilations <= (3 if max(map(len, groups)) < 3 else COMPILATIONS_PER_GRAPH)


@pytest.mark.parametrize("seed", range(40))
def test_in_random_graphs_no_other_group_is_ever_claimed(seed):
    rng = random.Random(seed)
    ops = [("add", tuple(rng.sample(range(max(0, at - 4), at), min(at, rng.choice((1, 2)))))) for at in range(24)]
    groups = []
    for start in (8, 16, 23):
        group = [start]
        for _ in range(rng.randrange(3)):
            group += [at for at in [rng.choice(ops[group[-1]][1])] if at > start - 7]
        groups.append(tuple(sorted(group)))
    inside = searched(Planted(ops, groups, nudge=1 << 16)).inside
    assert inside.groups and set(lines_of(inside)) <= set(groups)
    assert (lines_of(inside) == groups) if inside.ending == "complete" else inside.ending == "budget"


def test_an_fma_is_named_with_its_lines_through_a_copy():
    step = searched(Planted([("mul", ()), ("copy", (0,)), ("sub", (1,))], wide=[(0, 1, 2)]))
    (origin,), text = reported(step)
    assert (origin["op"], origin["source"], origin["reason"], origin["closer"]) == ("mul + sub", "f.py:2", "compiled", "b")  # fmt: skip
    assert origin["compiled"]["fma"] and origin["compiled"]["function"] == "compiled f" and origin["mismatches"]
    assert "one FMA" in text and "mul at f.py:0, then sub at f.py:2" in text


def test_a_multiply_and_subtract_that_differ_in_another_way_are_not_called_an_fma():
    (origin,), text = reported(searched(Planted([("mul", ()), ("sub", (0,))], [(0, 1)])))
    assert not origin["compiled"]["fma"] and "FMA" not in text and "together" in text


def test_repeated_layers_are_one_group():
    graph = Planted(chain(300), [(at, at + 1) for at in range(0, 300, 3)], lines=[at % 3 for at in range(300)])
    inside = searched(graph).inside
    assert (lines_of(inside), inside.groups[0].count, graph.compilations) == ([(0, 1)], 100, 3)


def test_a_group_that_leads_to_no_differing_result_is_left_out():
    graph = Planted([("mul", ()), ("mul", ()), ("mul", (1,))], [(0,), (2,)], ends=[2])
    assert lines_of(searched(graph).inside) == [(2,)]


def test_nothing_is_compiled_for_a_step_that_agrees_or_was_searched():
    graph = Planted(chain(3), [(1,)])
    assert Inspector([graph.step()]).inspect(graph.step(), lambda: graph) is None and not graph.compilations
    inspector = Inspector([])
    assert inspector.inspect(graph.step(), lambda: graph) and inspector.inspect(graph.step(), lambda: graph) is None


def test_when_the_budget_runs_out_the_function_stays_an_origin(monkeypatch):
    monkeypatch.setattr(search, "BATCH_OPS", 1)
    graph = Planted(chain(30), [(2,), (25,)])
    origins, text = reported(searched(graph))
    assert [(origin["op"], origin["source"]) for origin in origins] == [("mul", "f.py:2"), ("compiled f", "f.py:100")]
    assert origins[1]["compiled"]["search"] == "budget" and f"after {COMPILATIONS_PER_GRAPH} compilations" in text

    graph, inspector = Planted(chain(30), [(25,)]), Inspector([])
    for line in range(6):
        assert inspector.inspect(graph.step(source=f"f.py:{line}"), lambda: graph).ending == "budget"
    assert graph.compilations == COMPILATIONS_PER_RUN


def test_a_difference_that_no_part_reproduces_is_said_to_be_so():
    graph = Planted(chain(5), [(1,)], inseparable=[1])
    (origin,), text = reported(searched(graph))
    assert (origin["op"], origin["compiled"]["search"]) == ("compiled f", "irreducible")
    assert "no smaller group" in text and "compared alone: mul at f.py:1" in text


def test_failures_end_the_search_and_not_the_run():
    graph = Planted(chain(3), [(1,)])
    assert Inspector([]).inspect(graph.step(), lambda: check_size(MAX_OPS + 1, 0)).ending == "too-large"
    graph.run_compiled = lambda parts: {}["no kernel"]
    (origin,), text = reported(searched(graph))
    assert origin["op"] == "compiled f" and "failed with KeyError: 'no kernel'" in text


def test_when_both_sides_compile_only_what_differs_between_them_is_an_origin():
    a, b = Planted(chain(12), [(1,), (4, 5)]), Planted(chain(12), [(1,), (8, 9)])
    in_b, in_a = searched(b, a.step()), searched(a, b.step())
    assert needs_other_search([Origin("", "", "same-inputs", "b", in_b, inside=in_b.inside)])
    origins, _ = reported(in_b, [in_a])
    assert [(origin["source"], origin["compiled"]["side"]) for origin in origins] == [("f.py:9", "b"), ("f.py:5", "a")]

    (origin,), text = reported(in_b)
    assert origin["op"] == "compiled f" and len(origin["compiled"]["unconfirmed"]) == 2 and "not shown" in text


def test_the_same_group_with_other_bits_on_the_other_side_is_an_origin():
    a, b = Planted(chain(4), [(1,)], nudge=32), Planted(chain(4), [(1,)])
    (origin,), _ = reported(searched(b, a.step()), [searched(a, b.step())])
    assert (origin["source"], origin["closer"]) == ("f.py:1", None)


def test_sides_that_differ_op_by_op_blame_no_group():
    a, b = Planted([*chain(3), ("add", (2,))], [(1,)]), Planted(chain(4), [(1,)])
    (origin,), text = reported(searched(b, a.step()), [searched(a, b.step())])
    assert origin["op"] == "compiled f" and "differ op by op too" in text
