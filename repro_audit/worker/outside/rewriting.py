"""Passes some of the values in the user's code through a hook, by rewriting the code as it is compiled.

Iterating over a set calls nothing that could be replaced, and neither does a data frame's native code. With sets asked
for, `for name in names:` is compiled as `for name in __repro_audit_set__(names, "names", ()):`. Line numbers stay.
"""

import ast
import builtins
import os
import re
from importlib.machinery import SourceFileLoader
from typing import Any

from repro_audit.protocol.outside import Watch
from repro_audit.worker.outside.hooks import Function, hook, wrap
from repro_audit.worker.user_code import is_users

SET, POP, HASH, TABLE = (f"__repro_audit_{name}__" for name in ("set", "pop", "hash", "table"))
MAX_CODE_CHARACTERS = 60

# Functions that are given to one of these are compiled from their bytecode, which has to stay as it is.
_COMPILERS = re.compile(r"\w*jit|compile|\w*vectorize|stencil|cfunc|script|overload\w*")
# These make no use of a set's order, or they keep the set itself.
_ORDER_FREE = frozenset(
    (
        *("len", "sorted", "set", "frozenset", "any", "all", "bool", "isinstance", "type", "id", "hash", "setattr"),
        *("union", "intersection", "difference", "symmetric_difference", "issubset", "issuperset", "isdisjoint"),
        *("intersection_update", "difference_update", "copy", "deepcopy", "isin", "is_in"),
        *("add", "append", "insert", "remove", "discard", "get", "pop", "setdefault", "put", "index", "count"),
    )
)
# The methods of a data frame that return its rows in the order of a hash.
_HASHING_METHODS = frozenset(("group_by", "unique", "join", "value_counts", "pivot", "mode"))
_MAY_BE_SETS = (
    ast.Name,
    ast.Attribute,
    ast.Subscript,
    ast.Call,
    ast.Set,
    ast.SetComp,
    ast.BinOp,
    ast.BoolOp,
    ast.IfExp,
)


def rewrite_users_code(watch: Watch) -> None:
    def compile_rewritten(
        original: Function, /, source: Any, filename: Any, mode: str, *args: Any, **named: Any
    ) -> Any:
        flags = args[0] if args else named.get("flags", 0)
        is_file = mode == "exec" and isinstance(source, str | bytes) and not flags & ast.PyCF_ONLY_AST
        if is_file and is_users(os.fsdecode(filename)):
            tree = original(source, filename, mode, ast.PyCF_ONLY_AST, dont_inherit=True)
            source = ast.fix_missing_locations(_Rewriter(tree, watch).visit(tree))
        return original(source, filename, mode, *args, **named)

    def get_code(original: Function, loader: Any, name: str) -> Any:
        """Rewritten code is neither read from the cache of bytecode nor written to it."""
        if is_users(loader.path):
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return original(loader, name)

    hook(builtins, "compile", compile_rewritten)
    wrap(SourceFileLoader, "get_code", get_code)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.AST, watch: Watch) -> None:
        self._watch = watch
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and _is_compiler(node.func))
        self._compiled = {argument.id for call in calls for argument in call.args if isinstance(argument, ast.Name)}

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef) and (
            node.name in self._compiled or any(map(_is_compiler, node.decorator_list))
        ):
            return node
        if isinstance(node, ast.Call):
            return self._call(node)
        unpacks = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple | ast.List)
        is_starred = isinstance(node, ast.Starred) and isinstance(node.ctx, ast.Load)
        if isinstance(node, ast.For | ast.comprehension):
            return self._visit_iterating(node, "iter")
        if unpacks or is_starred or isinstance(node, ast.YieldFrom | ast.FormattedValue):
            return self._visit_iterating(node, "value")
        return self.generic_visit(node)

    def _visit_iterating(self, node: ast.AST, field: str) -> ast.AST:
        code = _code(getattr(node, field))
        self.generic_visit(node)
        setattr(node, field, self._through_set_hook(getattr(node, field), code, ()))
        return node

    def _call(self, node: ast.Call) -> ast.expr:
        name, callee, whole = _last_name(node.func), _dotted(node.func), _code(node)
        codes = [_code(argument) for argument in (*node.args, *(keyword.value for keyword in node.keywords))]
        receiver, place = _code(getattr(node.func, "value", node.func)), _hashing_method(node)
        self.generic_visit(node)
        if self._watch.sets and isinstance(node.func, ast.Attribute) and name == "pop" and not codes:
            node.func.value = _hooked(POP, node, node.func.value, ast.Constant(receiver))
        # A sort by a key leaves the members that tie in the order in which they came.
        if name not in _ORDER_FREE or (name == "sorted" and any(keyword.arg == "key" for keyword in node.keywords)):
            node.args = [self._through_set_hook(*pair, callee) for pair in zip(node.args, codes, strict=False)]
            for keyword, code in zip(node.keywords, codes[len(node.args) :], strict=True):
                keyword.value = self._through_set_hook(keyword.value, code, callee)
        if self._watch.sets and callee == ("hash",) and len(node.args) == 1:
            return _hooked(HASH, node, node.func, node.args[0])
        if self._watch.tables and isinstance(node.func, ast.Attribute):
            return _hooked(TABLE, place, node, ast.Constant(whole), ast.Constant(_methods(node)))
        return node

    def _through_set_hook(self, node: ast.expr, code: str, callee: tuple[str, ...]) -> ast.expr:
        if self._watch.sets and isinstance(node, _MAY_BE_SETS):
            return _hooked(SET, node, node, ast.Constant(code), ast.Constant(callee))  # type: ignore[arg-type]
        return node


def _hooked(name: str, place: ast.expr, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), place)


def _hashing_method(call: ast.Call) -> ast.expr:
    """The place to report for a chain of methods, which may take many lines: the last that hashes rows, if any does."""
    link: ast.expr = call
    while isinstance(link, ast.Call) and isinstance(method := link.func, ast.Attribute):
        if method.attr in _HASHING_METHODS and (line := method.end_lineno):
            return ast.Constant(None, lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
        link = method.value
    return call


def _code(node: ast.AST) -> str:
    text = ast.unparse(node)
    return text if len(text) <= MAX_CODE_CHARACTERS else f"{text[: MAX_CODE_CHARACTERS - 3]}..."


def _methods(node: ast.AST) -> str:
    return " ".join(each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute))


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _dotted(node: ast.expr) -> tuple[str, ...]:
    """The names of `a.b.c`, or none for any other expression."""
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := _dotted(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _is_compiler(node: ast.expr) -> bool:
    return _is_compiler(node.func) if isinstance(node, ast.Call) else bool(_COMPILERS.fullmatch(_last_name(node)))
