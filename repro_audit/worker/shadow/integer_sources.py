"""Finds the lines that computed the Python integers on an op's line, such as a position or an offset.

An integer has no identity to follow, so this reads the source: from the variables on the running line to the
assignments of them, and from a parameter to the line of the call.

    def encode(x, start):
        return x + table[start : start + 4]     the op's line: `start` holds an integer, and is a parameter
    ...
    offset = number * 4                         this line is found, since `offset` is on the line of the call
    encode(chunk, offset)
"""

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

from repro_audit.protocol.shadow import IntegerSource
from repro_audit.worker.shadow.source_locations import line_of, source_of, text_of
from repro_audit.worker.user_code import is_users

_CALLERS = 4
_MOST_LINES = 6
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_found: dict[tuple[tuple[CodeType, int], ...], list[IntegerSource]] = {}


def integer_sources(source: str) -> list[IntegerSource]:
    """For the user's line `source`, if it is running. The nearest lines come first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(frames) < _CALLERS:
        if is_users(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    if not frames or line_of(frames[0]) != source:
        return []
    key = tuple((frame.f_code, frame.f_lasti) for frame in frames)
    if key not in _found:
        lines = dict(_sliced(frames))
        _found[key] = [IntegerSource(line, text_of(line), is_assigned) for line, is_assigned in lines.items()]
    return _found[key][:_MOST_LINES]


def _sliced(frames: list[FrameType]) -> Iterator[tuple[str, bool]]:
    for depth, frame in enumerate(frames):
        filename = frame.f_code.co_filename
        statement, scope = _statement_at(filename, frame.f_lineno)
        if statement is None:
            return
        waiting = _integers_in(statement, frame)
        if depth and waiting and _has_arithmetic(statement):
            yield line_of(frame), False
        seen = set(waiting)
        while waiting:
            name = waiting.pop(0)
            # An attribute may be set in another method.
            for line, value, is_assigned in _assignments(_tree(filename) if "." in name else scope).get(name, ()):
                if not isinstance(value, ast.Constant | ast.Name):
                    yield source_of(filename, line), is_assigned
                waiting += [each for each in _integers_in(value, frame) if each not in seen]
                seen.update(waiting)
        if not (
            isinstance(scope, _SCOPES) and seen.intersection(x.arg for x in ast.walk(scope.args) if type(x) is ast.arg)
        ):
            return


@functools.cache
def _tree(filename: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, RecursionError, ValueError):  # the file has changed since it was compiled
        return ast.Module([], [])


@functools.cache
def _statement_at(filename: str, line: int) -> tuple[ast.AST | None, ast.AST]:
    """The innermost statement at this line, without any body that it has, and the function that it is in."""
    node: ast.AST = _tree(filename)
    scope = node
    while inner := [x for x in _parts(node) if x.lineno <= line <= (x.end_lineno or 0)]:
        scope, node = node if isinstance(node, _SCOPES) else scope, inner[0]
    if isinstance(node, ast.For | ast.If | ast.While):
        return node.iter if isinstance(node, ast.For) else node.test, scope
    return None if hasattr(node, "body") else node, scope


def _parts(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.excepthandler | ast.match_case):
            yield from _parts(child)


@functools.cache
def _assignments(scope: ast.AST) -> dict[str, list[tuple[int, ast.AST, bool]]]:
    """By variable: the line, what it gets there, and whether that is an assignment and not a loop's head."""
    found: dict[str, list[tuple[int, ast.AST, bool]]] = {}
    for node in ast.walk(scope):
        targets: list[ast.expr]
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            entry = node.lineno, node if isinstance(node, ast.AugAssign) else node.value, True
        elif isinstance(node, ast.For):
            targets, entry = [node.target], (node.lineno, node.iter, False)
        else:
            continue
        for part in (part for target in targets for part in ast.walk(target)):
            if isinstance(part, ast.Name | ast.Attribute) and isinstance(part.ctx, ast.Store):
                found.setdefault(ast.unparse(part), []).append(entry)
    return found


def _integers_in(code: ast.AST, frame: FrameType) -> list[str]:
    """The variables in it that hold a Python integer now."""
    names = []
    for node in ast.walk(code):
        owner = node.value if isinstance(node, ast.Attribute) else node
        if isinstance(owner, ast.Name):
            value = frame.f_locals.get(owner.id, frame.f_globals.get(owner.id))
            # Without running properties, which could have effects.
            value = inspect.getattr_static(value, node.attr, None) if isinstance(node, ast.Attribute) else value
            names += [ast.unparse(node)] if type(value) is int else []
    return list(dict.fromkeys(names))


def _has_arithmetic(code: ast.AST) -> bool:
    return any(isinstance(node, ast.BinOp) for node in ast.walk(code))
