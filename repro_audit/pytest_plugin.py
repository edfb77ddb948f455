"""The `repro_baseline` fixture. Every pytest run loads this module, so it imports the rest only when it is used."""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("repro-audit").addoption(
        "--repro-update", action="store_true", help="Write the values given to repro_baseline as their baselines."
    )


@pytest.fixture
def repro_baseline(request: pytest.FixtureRequest) -> ReproBaseline:
    """Compares tensors with a committed baseline: `repro_baseline(value, max_ulp=2)`. --repro-update writes it."""
    return ReproBaseline(request)


class ReproBaseline:
    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        self._names: set[str] = set()

    def __call__(
        self,
        value: object,
        name: str = "",
        *,
        frameworks: str | Iterable[str] = (),
        tolerances: Mapping[str, Any] | None = None,
        only: str | Iterable[str] = (),
        ignore: str | Iterable[str] = (),
        values: bool = False,
        any_class: bool = False,
        **limits: Any,
    ) -> None:
        """Fail the test unless `value`, a tensor or any nest of them, matches its baseline.

        `name` tells a test's calls apart. `frameworks` are those that computed `value`, where its own types do not
        show them. The rest, and limits such as `max_ulp`, are as in an audit.
        """
        __tracebackhide__ = True
        from repro_audit.audit.check.baseline_store import BaselineStore
        from repro_audit.audit.check.config import BASELINES, Policy
        from repro_audit.audit.check.in_process import recorded
        from repro_audit.compare.tolerance import EXACT, Rules
        from repro_audit.errors import AuditError
        from repro_audit.report import terminal
        from repro_audit.report.views.check import single_document

        if name in self._names:
            raise AuditError("this test has already used that baseline. Give each call a name of its own.")
        self._names.add(name)
        rules = Rules.from_dict(tolerances or {}, "tolerances", EXACT.with_keys(limits, "repro_baseline"))
        policy = Policy(rules.naming(_several(only), _several(ignore)), values, any_class=any_class)
        # Not from the node's id, to which xdist adds the test's group.
        file, node = self._request.path, self._request.node
        test = "::".join([*(each.name for each in node.listchain() if isinstance(each, pytest.Class)), node.name])
        label = _folder_name(f"{test}@{name}" if name else test)
        store = BaselineStore(file.parent / BASELINES / file.stem / label, policy)
        with tempfile.TemporaryDirectory() as scratch:
            run = recorded(value, label, _several(frameworks), Path(scratch))
            outcome = store.accept(run) if self._request.config.getoption("--repro-update") else store.judge(run)
        if not outcome.passed:
            advice = "If these results are right, run pytest with --repro-update, and commit the baseline."
            pytest.fail(terminal.render(single_document(outcome, advice), 100), pytrace=False)


def _folder_name(test: str) -> str:
    """Distinct for each test, also on a file system that ignores case."""
    if re.fullmatch(r"[a-z0-9_]{1,80}", test):
        return test
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", test)[:80].strip("-")
    return f"{plain}-{hashlib.sha256(test.encode(errors='backslashreplace')).hexdigest()[:8]}"


def _several(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
