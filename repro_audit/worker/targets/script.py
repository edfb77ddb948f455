"""A Python script, unmodified, as `__main__`."""

import atexit
import os
import sys
import threading
import types
from pathlib import Path

from repro_audit.worker import user_code
from repro_audit.worker.bytecode import compile_file
from repro_audit.worker.targets.base import Workload


class ScriptWorkload(Workload):
    def run(self) -> None:
        path = Path(self.target.path).absolute()
        user_code.adopt(str(path))
        sys.argv = [self.target.path, *self.target.args]
        sys.path.insert(0, os.path.dirname(path.resolve()))
        self._worker = sys.modules["__main__"]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        main.__file__ = str(path)
        code = compile_file(path)
        self.session.start_tracing()
        try:
            exec(code, vars(main))
        except SystemExit as stop:
            if stop.code not in (0, None):
                raise
        # As at the end of any script: wait for its threads.
        threading._shutdown()  # type: ignore[attr-defined]

    def finish(self) -> None:
        """Do what the interpreter does on exit, which a script may count on to get its files written."""
        atexit._run_exitfuncs()
        super().finish()
