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
        allow_rounding: bool = False,
        **limits: Any,
    ) -> None:
        """Fail the test unless `value`, a tensor or any nest of them, matches its baseline.

        `name` tells a test's calls apart. `frameworks` are those that computed `value`, where its own types do not
        show them. The rest, and limits such as `max_ulp`, are as in an audit. With `allow_rounding`, the test is run
        again in another process, with float64 shadows, if the baseline is written or does not match.
        """
        __tracebackhide__ = True
        if collect := getattr(self._request.config, "repro_baseline_collector", None):
            # This is that other process.
            collect(value, name)
            return
        from repro_audit.audit.check.baseline_store import BaselineStore
        from repro_audit.audit.check.config import BASELINES, Policy
        from repro_audit.audit.check.in_process import recorded
        from repro_audit.audit.check.rerun_test import shadowed_rerun
        from repro_audit.audit.check.rounding import summariser
        from repro_audit.compare.tolerance import EXACT, Rules
        from repro_audit.errors import AuditError
        from repro_audit.report import terminal
        from repro_audit.report.views.check import single_document

        if name in self._names:
            raise AuditError("this test has already used that baseline. Give each call a name of its own.")
        self._names.add(name)
        rules = Rules.from_dict(tolerances or {}, "tolerances", EXACT.with_keys(limits, "repro_baseline"))
        policy = Policy(
            rules.naming(_several(only), _several(ignore)),
            values,
            any_class=any_class or allow_rounding,
            allow_rounding=allow_rounding,
        )
        # Not from the node's id, to which xdist adds the test's group.
        file, node = self._request.path, self._request.node
        test = "::".join([*(each.name for each in node.listchain() if isinstance(each, pytest.Class)), node.name])
        label = _folder_name(f"{test}@{name}" if name else test)
        with tempfile.TemporaryDirectory() as scratch:
            (plain := Path(scratch, "plain")).mkdir()
            shadows = summariser(
                lambda: shadowed_rerun(self._rerun_arguments(scratch), name, Path(scratch, "shadowed")), policy.rules
            )
            store = BaselineStore(file.parent / BASELINES / file.stem / label, policy, shadows)
            run = recorded(value, label, _several(frameworks), plain)
            outcome = store.accept(run) if self._request.config.getoption("--repro-update") else store.judge(run)
        if not outcome.passed:
            advice = "If these results are right, run pytest with --repro-update, and commit the baseline."
            pytest.fail(terminal.render(single_document(outcome, advice), 100), pytrace=False)

    def _rerun_arguments(self, scratch: str) -> list[str]:
        """A command line for this test alone. It leaves out `addopts`, which may start workers or write reports."""
        config, node = self._request.config, self._request.node
        classes = [each.name for each in node.listchain() if isinstance(each, pytest.Class)]
        return [
            "::".join([str(self._request.path), *classes, node.name]),
            *(["-c", str(config.inipath)] if config.inipath else []),
            *(f"-p{plugin}" for plugin in config.getoption("plugins")),
            f"--rootdir={config.rootpath}",
            f"--import-mode={config.getoption('importmode')}",
            f"--basetemp={Path(scratch, 'tmp')}",
            "--override-ini=addopts=",
            f"--override-ini=cache_dir={Path(scratch, 'cache')}",
            "--quiet",
        ]


def _folder_name(test: str) -> str:
    """Distinct for each test, also on a file system that ignores case."""
    if re.fullmatch(r"[a-z0-9_]{1,80}", test):
        return test
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", test)[:80].strip("-")
    return f"{plain}-{hashlib.sha256(test.encode(errors='backslashreplace')).hexdigest()[:8]}"


def _several(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
