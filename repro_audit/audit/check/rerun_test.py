"""Gets the shadows of a value that a pytest test gave to `repro_baseline`, by running that test again in a worker.

The value was computed before the fixture saw it, and shadows need a process that is set up before any framework loads.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.execute.once import run_once
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target
from repro_audit.storage.tensor import Bundle


def shadowed_rerun(arguments: Sequence[str], name: str, folder: Path) -> Bundle:
    """`arguments` make pytest run the one test, and `name` is that of the fixture's call."""
    target = Target("function", __name__, value_in_test.__name__, params={"arguments": list(arguments), "name": name})
    return run_once(RunSpec(target=target, python=sys.executable, shadow=True), folder)


def value_in_test(arguments: list[str], name: str) -> object:
    """Runs in the worker, which has the Python of the first pytest."""
    import pytest

    values: list[object] = []

    def collect(value: object, call: str) -> None:
        if call == name:
            values.append(value)
            pytest.exit("repro_baseline has its value", 0)

    class Plugin:
        def pytest_configure(self, config: pytest.Config) -> None:
            config.repro_baseline_collector = collect  # type: ignore[attr-defined]

    os.environ.pop("PYTEST_ADDOPTS", None)
    pytest.main(arguments, [Plugin()])
    if not values:
        raise AuditError("run alone, the test did not reach that call of repro_baseline.")
    return values[0]
