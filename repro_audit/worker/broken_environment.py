"""Says in two lines what an audited environment lacks, or which of its frameworks cannot be imported."""

import sys
from collections.abc import Mapping

from repro_audit.errors import AuditError
from repro_audit.protocol.manifest import Target
from repro_audit.registry import FRAMEWORKS

OLDEST_NUMPY = (1, 26)


def require_numpy() -> None:
    try:
        import numpy
    except Exception as error:
        problem = "it has none" if getattr(error, "name", "") == "numpy" else f"it cannot import it: {_summary(error)}"
    else:
        if tuple(map(int, numpy.__version__.split(".")[:2])) >= OLDEST_NUMPY:
            return
        problem = f"it has {numpy.__version__}"
    raise AuditError(
        f"the audited Python, {sys.executable}, needs NumPy 1.26 or later, and {problem}.\n"
        "Install NumPy there, or choose another environment with --python."
    )


def refuse_broken_framework(error: BaseException, failures: Mapping[str, BaseException], target: Target) -> None:
    """Raise a short error if `error` is what importing a framework raised. `failures` holds those, by module."""
    for name, framework in FRAMEWORKS.items():
        if failures.get(framework.module) is error:
            others = " ".join(
                f"--framework {other}" for other in FRAMEWORKS if other != name and FRAMEWORKS[other].is_installed()
            )
            is_ours = target.is_suite or target.path.startswith("repro_audit.")
            advice = f"Repair it, or leave it out with: {others}" if is_ours else "The workload needs it, so repair it."
            raise AuditError(f"{name} is installed, but cannot be imported: {_summary(error)}.\n{advice}") from None


def _summary(error: BaseException) -> str:
    """The first cause, since libraries wrap it in pages of advice."""
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"[:200].rstrip(".: ")
