"""Find out whether, how much, where and why your numbers changed."""

# Importing this package loads nothing else: a worker has to set up its process before NumPy starts its threads.
import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from repro_audit.api import assert_close, diff
    from repro_audit.errors import AuditError
    from repro_audit.worker.recording import record

__version__ = "0.1.0"
__all__ = ["AuditError", "assert_close", "diff", "record"]

_HOMES = {"AuditError": "errors", "assert_close": "api", "diff": "api", "record": "worker.recording"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
