"""Watches the workload's imports, so that a framework is set up the moment it arrives and never imported by us."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any

from repro_audit.errors import AuditError
from repro_audit.floats.fpu import flushing


class Imports:
    """It wraps the public methods of Python's file loaders, which every installed framework is loaded by."""

    def __init__(self) -> None:
        self.seconds = 0.0
        # The import or library during whose loading flush-to-zero came on.
        self.flusher = ""
        # What each awaited module raised when it was last imported.
        self.failures: dict[str, BaseException] = {}
        self._waiting: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._executing: set[str] = set()
        self._local = threading.local()

    def watch(self) -> None:
        loader: Any
        for loader in (SourceFileLoader, SourcelessFileLoader, ExtensionFileLoader):
            loader.exec_module = self._timed(self._with_actions(loader.exec_module))
        loader.create_module = self._timed(loader.create_module)
        self.after("ctypes", self._watch_libraries)

    def after(self, module: str, action: Callable[[], None]) -> None:
        """Call `action` once `module` has been imported, which may be now, or never. It is in `sys.modules` by then."""
        if module in sys.modules and module not in self._executing and module not in self._waiting:
            action()
        else:
            self._waiting[module].append(action)

    def check_seen(self, module: str) -> None:
        """A module that another kind of loader brought in has run without its settings."""
        # A lazily loaded module has a type of its own until its first use.
        loaded = type(sys.modules.get(module)) is ModuleType and getattr(sys.modules[module], "__file__", None)
        if loaded and module in self._waiting and module not in self._executing:
            raise AuditError(f"{module} was not imported from ordinary files, so it could not be set up or watched.")

    def _with_actions(self, exec_module: Callable[[Any, ModuleType], None]) -> Callable[[Any, ModuleType], None]:
        def execute(loader: Any, module: ModuleType) -> None:
            name = loader.name
            self._executing.add(name)
            try:
                exec_module(loader, module)
            except Exception as error:
                if name in self._waiting:
                    self.failures[name] = error
                raise
            finally:
                self._executing.discard(name)
            if name in self._waiting and name in sys.modules:
                # The import system does this only afterwards, and the actions may reach the module through its parent.
                parent, _, child = name.rpartition(".")
                # A parent that offers the module lazily needs no help, and makes other threads wait for the actions.
                if parent in sys.modules and child not in dir(sys.modules[parent]):
                    setattr(sys.modules[parent], child, sys.modules[name])
                for action in self._waiting.pop(name):
                    action()

        return execute

    def _timed(self, method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def timed(loader: Any, module_or_spec: Any) -> Any:
            started, flushed, nested = time.perf_counter(), flushing(), getattr(self._local, "importing", False)
            self._local.importing = True
            try:
                return method(loader, module_or_spec)
            finally:
                self._local.importing = nested
                self._blame(f"import {loader.name}", flushed)
                if not nested:
                    self.seconds += time.perf_counter() - started

        return timed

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
