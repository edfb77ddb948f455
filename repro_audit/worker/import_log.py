"""Logs the libraries that a fresh run imports, so that a fork server can import them once for later runs."""

import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.machinery import ExtensionFileLoader, SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any

from repro_audit.protocol.forking import ImportLog, LibraryImport, LiveImports
from repro_audit.worker.user_code import is_users

Execute = Callable[[Any, ModuleType], None]


def log_imports(log_file: str) -> ImportLog:
    """A log that grows as the workload imports."""
    logger = _Logger(LiveImports(log_file))
    loader: Any
    for loader in (SourceFileLoader, SourcelessFileLoader, ExtensionFileLoader):
        loader.exec_module = logger.around(loader.exec_module)
    return logger.log


class _Logger:
    def __init__(self, live: LiveImports) -> None:
        self.log = ImportLog()
        self._live, self._pid = live, os.getpid()
        self._inside_library = False
        self._environment = dict(os.environb)
        self._changed_by_workload: dict[str, str | None] = {}

    def around(self, exec_module: Execute) -> Execute:
        def execute(loader: Any, module: ModuleType) -> None:
            if is_users(loader.path):
                self.log.own.append(loader.name)
            elif not self._inside_library and threading.current_thread() is threading.main_thread():
                return self._import_library(exec_module, loader, module)
            return exec_module(loader, module)

        return execute

    def _import_library(self, exec_module: Execute, loader: Any, module: ModuleType) -> None:
        for name in {name for name, _ in self._environment.items() ^ dict(os.environb).items()}:
            self._changed_by_workload[os.fsdecode(name)] = os.environ.get(os.fsdecode(name))
        variables = tuple(sorted(self._changed_by_workload.items()))
        library = LibraryImport(loader.name, loader.path, variables)
        if is_logged := os.getpid() == self._pid and _is_importable_library(loader.name, loader.path):
            self._live.note(library)
        started, modules = time.perf_counter(), len(sys.modules)
        self._inside_library = True
        try:
            exec_module(loader, module)
        finally:
            self._inside_library = False
            self._environment = dict(os.environb)
            if is_logged:
                self._live.note(None)
        if is_logged:
            self.log.libraries.append(replace(library, modules=len(sys.modules) - modules))
            self.log.seconds += time.perf_counter() - started


def _is_importable_library(name: str, path: str) -> bool:
    """Generated code, and a file that was loaded under some other name, cannot be imported again by that name."""
    installed = "-packages/" in path or name.partition(".")[0] in sys.stdlib_module_names
    return installed and not name.startswith("repro_audit") and os.sep + name.replace(".", os.sep) in path
