"""Find out whether, how much, where and why your numbers changed."""

# Importing this package loads nothing else: a worker has to set up its process before NumPy starts its threads.
import importlib
import sys

if hasattr(sys, "set_lazy_imports_filter"):
    # The order of our imports matters, so under PYTHON_LAZY_IMPORTS=all they stay eager, and others' do as asked.
    _filter = sys.get_lazy_imports_filter()  # type: ignore[attr-defined]
    sys.set_lazy_imports_filter(
        lambda importer, *imported: (
            str(importer).partition(".")[0] != __name__ and (_filter is None or _filter(importer, *imported))
        )
    )

TYPE_CHECKING = False
if TYPE_CHECKING:
    from repro_audit.api import assert_close, diff
    from repro_audit.errors import AuditError
    from repro_audit.worker.exact import exact
    from repro_audit.worker.recording import record

__version__ = "0.1.0"
__all__ = ["AuditError", "assert_close", "diff", "exact", "record"]

_HOMES = {
    "AuditError": "errors",
    "assert_close": "api",
    "diff": "api",
    "exact": "worker.exact",
    "record": "worker.recording",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] == "api" and not _can_compare():
        raise ImportError(
            f"repro_audit.{name} needs repro-audit installed in this environment, on Python 3.14 or later. "
            "In any other audited environment, pass the value to repro_audit.record and compare the captures."
        )
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def _can_compare() -> bool:
    """False in a worker whose environment lacks the tool's Python or its libraries."""
    from importlib.util import find_spec

    return sys.hexversion >= 0x030E0000 and find_spec("msgspec") is not None
