"""Applies the emulations to the op suite's NumPy ops, and `approx_sqrt` to `np.sqrt` in the user's code."""

import ast
import functools
import linecache
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from repro_audit.arithmetic.emulation import Emulation
from repro_audit.arithmetic.emulation_interface import Call
from repro_audit.arithmetic.emulation_log import Event
from repro_audit.frameworks.numpy.emulation_ops import NumpyOps
from repro_audit.frameworks.numpy.private_modules import private_module
from repro_audit.worker.user_code import is_users, shown, users_line

_KEY = "approx_sqrt"
_NARROW = ("float16", "float32")


def emulated(emulation: Emulation, role: str, function: Callable[..., Any], elementwise: range) -> Callable[..., Any]:
    def run(*operands: Any) -> Any:
        call = Call(role, operands, lambda given: [np.asarray(function(*given))], elementwise=elementwise)
        with np.errstate(all="ignore"):
            return emulation.run(NumpyOps(), call)[0]

    return run


def replace_sqrt(emulation: Emulation) -> None:
    """Only the user's code gets the replacement: libraries need the real ufunc, some of them from C."""
    sqrt, look_up = np.sqrt, np.__getattr__
    estimate = emulated(emulation, "sqrt", sqrt, range(1))

    def approximate(x: Any, /, *args: Any, **options: Any) -> Any:
        # The real ufunc decides the dtype, the shape and the errors. It may also overwrite `x`.
        plain = type(x) in (np.ndarray, list, tuple) or np.isscalar(x)
        operand = np.array(x) if plain else None
        result = sqrt(x, *args, **options)
        if operand is None or "signature" in options:
            if np.asarray(result).dtype.name in _NARROW:
                emulation.ledger.add(Event.MISSED, _KEY, f"np.sqrt of a {type(x).__name__} at {users_line()}")
            return result
        dtype = np.dtype(options.get("dtype") or sqrt(np.empty(0, operand.dtype)).dtype)
        if dtype.name not in _NARROW:
            return result
        roots = estimate(operand.astype(dtype))
        if not isinstance(result, np.ndarray):
            return roots[()]
        np.copyto(result, roots, "unsafe", options.get("where", True))
        return result

    def attribute(name: str) -> Any:
        if name != "sqrt":
            return look_up(name)
        filename = sys._getframe(1).f_code.co_filename
        if not is_users(filename):
            return sqrt
        for line in _half_powers(filename):
            emulation.ledger.add(Event.MISSED, _KEY, f"** 0.5 at {shown(filename)}:{line}")
        return approximate

    def noticed(inside: str) -> Callable[..., Any]:
        def root(*args: Any, **options: Any) -> Any:
            result = sqrt(*args, **options)
            if getattr(result, "dtype", None) in _NARROW and users_line():
                emulation.ledger.add(Event.MISSED, _KEY, inside)
            return result

        return root

    # Shadows treat the replacement as the op that it stands for.
    vars(approximate)["emulated_ufunc"] = sqrt
    del np.sqrt
    vars(np)["__getattr__"] = attribute
    # These two take roots of their own.
    methods = private_module("_core._methods")
    methods.um = types.SimpleNamespace(**{**vars(methods.um), "sqrt": noticed("np.std")})
    private_module("linalg._linalg").sqrt = noticed("np.linalg.norm")


@functools.cache
def _half_powers(filename: str) -> list[int]:
    """The lines of a file that take a root with an operator, which cannot be intercepted."""
    with suppress(SyntaxError):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(filename))))
        powers = (node for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow))
        return [node.lineno for node in powers if ast.unparse(node.right) in ("0.5", "-0.5", "1 / 2")]
    return []
