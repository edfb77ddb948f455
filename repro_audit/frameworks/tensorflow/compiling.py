"""`compile=true` for workloads that do not ask for XLA themselves."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

from repro_audit.worker.user_code import is_users


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    result: Callable[..., Any] = tf.function(function, jit_compile=True, autograph=False)
    return result


def compile_users_functions() -> None:
    """Each tf.function in the user's code that leaves `jit_compile` open gets it."""
    initialise = Function.__init__

    @functools.wraps(initialise)
    def with_xla(self: Any, python_function: Any, *args: Any, **kwargs: Any) -> None:
        code = getattr(python_function, "__code__", None)
        # Keras's whole step is compiled, since a loop's gradient cannot cross the edge of a compiled function.
        is_step = getattr(python_function, "__name__", "") == "one_step_on_data"
        if is_step or (code and is_users(code.co_filename) and kwargs.get("jit_compile") is None):
            kwargs["jit_compile"] = True
        initialise(self, python_function, *args, **kwargs)

    Function.__init__ = with_xla


def compile_keras_models() -> None:
    """Compile each call of a built model from outside any other."""
    model = sys.modules["keras"].Model
    call = model.__call__
    functions: dict[int, Callable[..., Any]] = {}

    def call_compiled(self: Any, *args: Any, **kwargs: Any) -> Any:
        symbolic = any(type(x).__name__ == "KerasTensor" for x in tf.nest.flatten((args, kwargs)))
        if symbolic or not self.built or tf.__internal__.get_enclosing_xla_context():
            return call(self, *args, **kwargs)
        if id(self) not in functions:
            functions[id(self)] = compiled(lambda *given, **named: call(self, *given, **named))
        return functions[id(self)](*args, **kwargs)

    model.__call__ = call_compiled
