"""Where a worker keeps the bytecode of the modules that it imports, and when it trusts it."""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

from repro_audit.worker.user_code import is_users

_LOADER: Any = importlib.machinery.SourceFileLoader
_rewriter: Callable[[bytes, str], CodeType] | None = None


def manage_bytecode() -> None:
    # The parent passes -B for an environment that is not its own.
    if sys.flags.dont_write_bytecode and not os.environ.get("PYTHONDONTWRITEBYTECODE"):
        _cache_elsewhere()
    _distrust_old_bytecode()


def compile_file(path: Path) -> CodeType:
    """The code of one of the user's files. No bytecode is read or left beside it."""
    source = path.read_bytes()
    return _rewriter(source, str(path)) if _rewriter else compile(source, path, "exec", dont_inherit=True)


def rewrite_users_code(rewriter: Callable[[bytes, str], CodeType]) -> None:
    """From now on, `rewriter` compiles the user's modules from their source and path."""
    global _rewriter
    _rewriter, usual_code = rewriter, _LOADER.get_code

    def get_code(loader: Any, name: str) -> Any:
        return compile_file(Path(loader.path)) if is_users(loader.path) else usual_code(loader, name)

    _LOADER.get_code = get_code


def _cache_elsewhere() -> None:
    """Leave the audited environment unchanged, without compiling a framework again in each run.

    `sys.pycache_prefix` would also stop Python from reading the bytecode that the environment already has.
    """
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "repro-audit", "bytecode")
    read, write = _LOADER.get_data, _LOADER.set_data

    def get_data(loader: Any, path: Any) -> Any:
        if isinstance(path, str) and path.endswith(".pyc"):
            with suppress(OSError):
                return read(loader, cache + os.path.abspath(path))
        return read(loader, path)

    def set_data(loader: Any, path: str, data: bytes, **options: Any) -> None:
        write(loader, cache + os.path.abspath(path), data, **options)

    _LOADER.get_data, _LOADER.set_data = get_data, set_data
    sys.dont_write_bytecode = False


def _distrust_old_bytecode() -> None:
    """Python keeps bytecode by the source's size and its time to the second, so a quick edit could run the old code."""
    cached_code = _LOADER.get_code

    def get_code(loader: Any, name: str) -> Any:
        if is_users(loader.path) and not _is_cached_since_last_change(loader.path):
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return cached_code(loader, name)

    _LOADER.get_code = get_code


def _is_cached_since_last_change(source: str) -> bool:
    try:
        return os.stat(source).st_ctime_ns < os.stat(importlib.util.cache_from_source(source)).st_mtime_ns
    except OSError:
        return False
