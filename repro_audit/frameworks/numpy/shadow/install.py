"""Installs the shadows: from here on, the user's modules are rewritten as they are compiled."""

from __future__ import annotations

import ast
import builtins
import functools
import sys
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from repro_audit.frameworks.numpy.shadow.calls import Calls
from repro_audit.frameworks.numpy.shadow.hooks import hooks_for
from repro_audit.frameworks.numpy.shadow.rewrite import HOOKS, rewritten
from repro_audit.frameworks.numpy.shadow.store import Store
from repro_audit.worker import bytecode
from repro_audit.worker.shadow import original_functions

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host
    from repro_audit.worker.shadow.recorder import ShadowRecorder


def shadow(recorder: ShadowRecorder, session: Host) -> None:
    calls = Calls(Store(recorder))
    setattr(builtins, HOOKS, hooks_for(calls))
    recorder.finders.append(calls.outgoing.find)
    recorder.aliases.finders.append(calls.outgoing.node_of_array)
    recorder.preparers.append(calls.outgoing.prepare)
    bytecode.rewrite_users_code(_compile)
    session.imports.after("numba.core.bytecode", _give_numba_originals)


def _compile(source: bytes, path: str) -> CodeType:
    as_written = functools.partial(compile, source, path, "exec", dont_inherit=True)
    try:
        code = compile(rewritten(ast.parse(source, path)), path, "exec", dont_inherit=True)
    except RecursionError:  # an expression of hundreds of terms, as a code generator writes
        return as_written()
    original_functions.remember(code, as_written)
    return code


def _give_numba_originals() -> None:
    """Numba reads the bytecode of each function that it compiles through this one."""
    module: Any = sys.modules["numba.core.bytecode"]
    code_of = module.get_code_object

    def original_code(function: Any) -> Any:
        if isinstance(function, FunctionType):
            original_functions.restore(function)
        return code_of(function)

    module.get_code_object = original_code
