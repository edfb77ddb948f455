"""Lets a workload set NumPy's variables before its own `import numpy`, although the worker has imported it already."""

import builtins
import os
import sys
from collections.abc import Sequence
from typing import Any

_READ_AT_IMPORT = ("NPY_", "OPENBLAS_", "GOTO_", "OMP_NUM_THREADS", "MKL_", "BLIS_", "VECLIB_")
# A last argument, which tells a worker that it has been started again.
AGAIN = "again"


def restart_for_numpy(emulator: Sequence[str]) -> None:
    """If such variables have changed when the workload first imports NumPy, start the worker again with them."""
    if sys.orig_argv[-1] == AGAIN:
        return
    load, inherited, folder, pid = builtins.__import__, dict(os.environ), os.getcwd(), os.getpid()

    def watched(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        theirs = not level and not str((globals or {}).get("__name__")).startswith("repro_audit")
        if theirs and name.partition(".")[0] == "numpy" and builtins.__import__ is watched:
            builtins.__import__ = load
            wanted = {key: value for key, value in inherited.items() if not key.startswith(_READ_AT_IMPORT)}
            wanted |= {key: value for key, value in os.environ.items() if key.startswith(_READ_AT_IMPORT)}
            if wanted != inherited and os.getpid() == pid:
                os.chdir(folder)
                command = [*emulator, sys.executable, *sys.orig_argv[1:], AGAIN]
                os.execvpe(command[0], command, wanted)
        return load(name, globals, locals, fromlist, level)

    builtins.__import__ = watched
