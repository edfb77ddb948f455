"""Replaces functions in ways that the program cannot trip over."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


class Hook:
    """Stands in for a built-in function, or for a bound method that a module exports.

    Unlike a Python function, it does not become a method when a class stores it. It is pickled by name. It equals the
    original, so tables such as `os.supports_fd` and a compiler's list of known functions still find it.
    """

    def __init__(self, module: ModuleType, name: str, around: Function) -> None:
        self.__wrapped__ = getattr(module, name)
        self.__module__ = module.__name__
        self.__name__ = self.__qualname__ = name
        self.__doc__ = self.__wrapped__.__doc__
        self._around = around

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._around(self.__wrapped__, *args, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return self.__name__

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self.__wrapped__ == other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def hook(module: ModuleType, name: str, around: Function) -> Hook:
    """From now on, a call of `module.name` is `around(original, *arguments)`."""
    setattr(module, name, replacement := Hook(module, name, around))
    return replacement


def wrap(owner: Any, name: str, around: Function) -> None:
    """As `hook`, for a method or a function that is written in Python."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **named: Any) -> Any:
        return around(original, *args, **named)

    setattr(owner, name, wrapped)


def replace_argument(owner: Any, name: str, parameter: str, choose: Callable[[Any], Any]) -> None:
    """Pass one argument of each call, or its default, through `choose`."""
    signature = inspect.signature(getattr(owner, name))
    if parameter not in signature.parameters:
        return

    def around(original: Function, /, *args: Any, **named: Any) -> Any:
        try:
            bound = signature.bind(*args, **named)
        except TypeError:
            return original(*args, **named)
        given = bound.arguments.get(parameter, signature.parameters[parameter].default)
        if (chosen := choose(given)) is given:
            return original(*args, **named)
        bound.arguments[parameter] = chosen
        return original(*bound.args, **bound.kwargs)

    wrap(owner, name, around)
