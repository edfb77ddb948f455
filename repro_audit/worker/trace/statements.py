"""What each statement of the user's source reads, writes and calls."""

import ast
import functools
import tokenize
from collections.abc import Iterator
from typing import NamedTuple

# A variable and the attributes taken from it, such as ("self", "weight").
Reference = tuple[str, ...]

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.MatMult: "matmul",
}
# Calls that say nothing about a statement which also does arithmetic.
_PLUMBING = {"reshape", "ravel", "flatten", "copy", "numpy", "detach", "array", "asarray", "float", "item", "len"}


class Statement(NamedTuple):
    line: int
    node: ast.stmt
    # The functions and operators in it, outermost first.
    op: str
    reads: tuple[Reference, ...]
    writes: tuple[Reference, ...]
    # The function whose result it assigns, as it is.
    assigned_call: Reference | None


@functools.cache
def statements_of(filename: str) -> dict[int, Statement]:
    """The statement on each line. Of a loop or a condition, only the header counts as the statement."""
    try:
        with tokenize.open(filename) as file:
            tree = ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return {}
    by_line: dict[int, Statement] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            by_line |= dict.fromkeys(range(node.lineno, (node.end_lineno or node.lineno) + 1), _describe(node))
    return by_line


def _describe(node: ast.stmt) -> Statement:
    simple = isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return)
    parts = list(ast.walk(node)) if simple else []
    ops = [name for part in parts if (name := _op_name(part))]
    reads = tuple(dict.fromkeys(_references(node))) if simple else ()
    stored = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)]
    private = {id(name) for part in parts if isinstance(part, ast.comprehension) for name in ast.walk(part.target)}
    stored += [part.value for part in parts if isinstance(part, ast.keyword) and part.arg == "out"]
    writes = [reference for part in stored if id(part) not in private and (reference := _base(part))]
    ops = [name for name in ops if name.rpartition(".")[2] not in _PLUMBING] or ops
    value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
    call = _reference(value.func) if isinstance(value, ast.Call) else None
    return Statement(
        node.lineno, node, ", ".join(list(dict.fromkeys(ops))[:4]), reads, tuple(dict.fromkeys(writes)), call
    )


def _op_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.BinOp | ast.AugAssign):
        return _OPERATORS.get(type(node.op), type(node.op).__name__.lower())
    if not isinstance(node, ast.Call):
        return None
    if reference := _reference(node.func):
        return ".".join(reference)
    return node.func.attr if isinstance(node.func, ast.Attribute) else "call"


def _references(node: ast.AST) -> Iterator[Reference]:
    if isinstance(node, ast.AugAssign) and (target := _base(node.target)):
        yield target
    if reference := _reference(node):
        if isinstance(getattr(node, "ctx", None), ast.Load):
            yield reference
    else:
        for child in ast.iter_child_nodes(node):
            yield from _references(child)


def _base(node: ast.AST) -> Reference | None:
    return _base(node.value) if isinstance(node, ast.Subscript) else _reference(node)


def _reference(node: ast.AST) -> Reference | None:
    if isinstance(node, ast.Attribute) and (owner := _reference(node.value)):
        return (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else None
