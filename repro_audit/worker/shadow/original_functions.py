"""Gives a compiler that reads bytecode the user's functions as they were written, and not as shadows rewrite them."""

import functools
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType

_functions: weakref.WeakSet[FunctionType] = weakref.WeakSet()
# By the id of rewritten code: that code, and what finds its original.
_originals: dict[int, tuple[CodeType, Callable[[], dict[int, CodeType]]]] = {}


def remember(rewritten: CodeType, compile_original: Callable[[], CodeType]) -> None:
    """Both are a module's code, with the same functions in the same order."""

    @functools.cache
    def pairs() -> dict[int, CodeType]:
        return dict(zip(map(id, _nested(rewritten)), _nested(compile_original()), strict=True))

    _originals.update({id(code): (code, pairs) for code in _nested(rewritten)})


def defined(function: FunctionType) -> FunctionType:
    """Rewritten code passes each function that it makes through here."""
    _functions.add(function)
    return function


def is_rewritten(code: CodeType) -> bool:
    return id(code) in _originals


def restore(function: FunctionType) -> None:
    if known := _originals.get(id(function.__code__)):
        function.__code__ = known[1]()[id(function.__code__)]


def restore_all() -> Callable[[], None]:
    """Returns what gives the functions their rewritten code again."""
    rewritten = [(function, function.__code__) for function in list(_functions) if is_rewritten(function.__code__)]
    for function, _ in rewritten:
        restore(function)

    def undo() -> None:
        for function, code in rewritten:
            function.__code__ = code

    return undo


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
