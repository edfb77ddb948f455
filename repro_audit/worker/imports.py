"""Watches the workload's imports, so that a framework is set up the moment it arrives and never imported by us."""

import importlib._bootstrap
import importlib.machinery
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source
from typing import Any

from repro_audit.floats.fpu import flushing
from repro_audit.worker.sources import is_users


class Imports:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.depth = 0
        # The import or library during whose loading flush-to-zero came on.
        self.flusher = ""
        self._waiting: dict[str, list[Callable[[], None]]] = defaultdict(list)

    def watch(self) -> None:
        bootstrap: Any = importlib._bootstrap
        find_and_load = bootstrap._find_and_load_unlocked

        def load(name: str, import_: object) -> object:
            started, flushed = time.perf_counter(), flushing()
            self.depth += 1
            try:
                module = find_and_load(name, import_)
                for action in self._waiting.pop(name, ()):
                    action()
                return module
            finally:
                self.depth -= 1
                self._blame(f"import {name}", flushed)
                if not self.depth:
                    self.seconds += time.perf_counter() - started

        bootstrap._find_and_load_unlocked = load
        self.after("ctypes", self._watch_libraries)
        _distrust_old_bytecode()

    def after(self, module: str, action: Callable[[], None]) -> None:
        """Call `action` once `module` has been imported, which may be now, or never."""
        if module in sys.modules and not getattr(sys.modules[module].__spec__, "_initializing", False):
            action()
        else:
            self._waiting[module].append(action)

    def _watch_libraries(self) -> None:
        library = sys.modules["ctypes"].CDLL
        open_library = library.__init__

        def load(instance: object, name: object, *args: Any, **kwargs: Any) -> None:
            flushed = flushing()
            open_library(instance, name, *args, **kwargs)
            self._blame(f"loading {name}", flushed)

        library.__init__ = load

    def _blame(self, action: str, flushed_before: bool) -> None:
        if not self.flusher and not flushed_before and flushing():
            self.flusher = action


def _distrust_old_bytecode() -> None:
    """Python keeps bytecode by the source's size and its time to the second, so a quick edit could run the old code."""
    kind: Any = importlib.machinery.SourceFileLoader
    cached_code = kind.get_code

    def get_code(loader: Any, name: str) -> Any:
        if is_users(loader.path):
            with suppress(OSError):
                if os.stat(loader.path).st_ctime_ns >= os.stat(cache_from_source(loader.path)).st_mtime_ns:
                    return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return cached_code(loader, name)

    kind.get_code = get_code
