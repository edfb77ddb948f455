from repro_audit.audit.explain.result import Cause, Explanation
from repro_audit.compare.context import Change, Context
from repro_audit.compare.results import Comparison
from repro_audit.report.document import Table, Text
from repro_audit.report.views.explain import document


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
