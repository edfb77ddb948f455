import numpy as np
import pytest

from repro_audit.align.origins import Origin, Origins
from repro_audit.audit.explain.findings import compared
from repro_audit.audit.explain.result import Bisection, Cause, Commit, Explanation
from repro_audit.compare.metadata_diff import Change, Context
from repro_audit.compare.results import Comparison
from repro_audit.protocol.trace import Step
from repro_audit.report import terminal
from repro_audit.report.document import Table, Text
from repro_audit.report.views.explain import data, document
from repro_audit.shadow.result import Judgement
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.values import as_tensor


def test_an_upgrade_names_every_library_that_changed_and_picks_none():
    libraries = [f"library{number:02}" for number in range(15)]
    changes = [Change("cpu.count", "2", "4"), *(Change(f"version.{name}", "1", "2") for name in libraries)]
    comparison = Comparison(verdict="different", a="A", b="B", tensors=[], context=Context(environment=changes))
    causes = [Cause("python", "../old", None)]
    result = Explanation(verdict="explained", target="t", sides=["a", "b"], comparison=comparison, causes=causes)
    report = document(result, everything=False)
    (table,) = (block for block in report.blocks if isinstance(block, Table) and block.columns[0] == "environment")
    assert [row[0].text for row in table.cells(table.limit)] == [f"version.{name}" for name in libraries]
    assert any(", ".join(libraries) in block.text for block in report.blocks if isinstance(block, Text))
    assert "library" not in report.verdict


def two_programs(key, nature, **more):
    first = Origin("aten.uniform_", "model.py:3", "other-ops", "a", Step("aten.uniform_", "model.py:3"))
    return Explanation(
        verdict="explained",
        target="t",
        sides=["a", "b"],
        causes=[Cause(key, "x", "y", in_program=True)],
        judgement=Judgement(nature=nature, gap=1e-7, shadow_gap=0.0),
        origins=Origins([first], 0, (1, 1), []),
        **more,
    )


def text_of(result, everything=False):
    return terminal.render(document(result, everything))


def test_the_first_op_that_differs_is_no_origin_between_two_programs():
    export, batched = two_programs("target", "rounding"), two_programs("args", "rounding")
    assert "uniform_" not in text_of(export) and data(export)["origins"] == []
    for text in (text_of(export, everything=True), text_of(batched), text_of(two_programs("target", "undecided"))):
        assert "uniform_" in text and "need not be at fault" in text and "Origin" not in text


def test_the_cause_has_a_line_under_the_nature_only_if_something_else_differs_too():
    assert "moves the bits" not in text_of(two_programs("target", "logic"))
    assert "target moves the bits" in text_of(two_programs("target", "logic", innocent=["threads"]))


def test_a_port_has_no_sections_that_say_nothing():
    imports = [Change("version.torch", "2", None), Change("version.jax", None, "1")]
    comparison = Comparison(verdict="different", a="A", b="B", tensors=[], context=Context(environment=imports))
    port = two_programs("target", "logic", comparison=comparison)
    assert not any(word in text_of(port) for word in ("version.", "Cause", "Fix"))
    assert "version.jax" in text_of(port, everything=True) and data(port)["causes"] == ["target"]


def test_the_commit_comes_right_after_the_nature():
    text = text_of(two_programs("git", "logic", bisection=Bisection(Commit("a" * 40, "Tidy the MLP"))))
    assert text.splitlines()[1] == "The difference first shows in commit aaaaaaaaaa (Tidy the MLP)."


@pytest.mark.parametrize(("losses", "in_ulps"), [((0.231, 0.2672), False), ((1 / 3, 1 / 7), True)])
def test_printed_numbers_have_no_distance_in_ulps(losses, in_ulps):
    comparison = compared(*(Bundle("side", {"loss": as_tensor(np.array(loss))}) for loss in losses))
    assert ("scale ULP" in text_of(two_programs("args", "logic", comparison=comparison))) == in_ulps
