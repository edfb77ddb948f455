"""Follows clock readings through a script's variables. See source.py for what this is used for."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from repro_audit.results.printed.volatile import SURELY_TIMED

_CLOCK_CALL = re.compile(
    r"(?:time|perf_counter|monotonic|process_time|thread_time)(?:_ns)?|default_timer|timeit|utcnow|getpid"
)
_CLOCK_OWNERS = ("", "time", "timeit", "os", "datetime")
# Calls that may give a time or a size of memory, in ways that are not followed exactly.
_MEASURING_CALL = re.compile(
    r"time|now$|today|clock|elapsed|bench|profil|memory|rusage|getsize|stat$|check_output", re.I
)
# Functions whose result is still a timing if their first argument, or the object that they belong to, is one.
_SUMMARIES = {"round", "int", "float", "str", "sum", "mean", "median", "std", "min", "max", "total_seconds", "array"}


def called_name(call: ast.Call) -> str:
    return _name(call.func)


class ClockFlow:
    def __init__(self, trees: Iterable[ast.Module]) -> None:
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self._aliases = {alias.asname: alias.name for alias in nodes if isinstance(alias, ast.alias) and alias.asname}
        self._own = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
        # Each value that a name is given. The flag says whether the name is that value, or only derives from it.
        self._values: defaultdict[str, list[tuple[ast.AST, bool]]] = defaultdict(list)
        for node in nodes:
            for name, value, exact in self._bindings(node):
                self._values[name].append((value, exact))
        self._values.pop("", None)
        self._known: dict[str, bool] = {}
        self.reads_clock = any(map(self._measures, nodes))
        self._reached = self._spread() if self.reads_clock else set()

    def may_be_clock(self, value: ast.AST) -> bool:
        """False only if no timing can have gone into the value."""
        return any(self._measures(node) or _name(node) in self._reached for node in ast.walk(value))

    def key_may_be_clock(self, key: str) -> bool:
        """The same for a key or a column of a file that the script wrote."""
        return key in self._reached if key in self._values else self.reads_clock

    def key_is_clock(self, key: str) -> bool:
        return self._name_is_clock(key, frozenset())

    def is_clock(self, value: ast.AST, within: frozenset[str] = frozenset()) -> bool:
        """True only if the value is a clock reading, a duration, or a rate."""
        match value:
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self.is_clock(left, within) and self.is_clock(right, within)
            case ast.BinOp(left, ast.Div(), right):
                return self.is_clock(left, within) or self.is_clock(right, within)
            case ast.BinOp(other, ast.Mult(), ast.Constant()) | ast.BinOp(ast.Constant(), ast.Mult(), other):
                return self.is_clock(other, within)
            case ast.Call(function, arguments) if _name(function) in _SUMMARIES:
                return self.is_clock(arguments[0] if arguments else getattr(function, "value", function), within)
            case ast.Call(function) if _name(function) not in self._own:
                name, owner = (self._original(node) for node in (function, getattr(function, "value", None)))
                return bool(_CLOCK_CALL.fullmatch(name) and owner in _CLOCK_OWNERS) or (owner, name) == (
                    "datetime",
                    "now",
                )
            case ast.Name(name) | ast.Call(ast.Name(name)):
                return self._name_is_clock(name, within)
        return False

    def _name_is_clock(self, name: str, within: frozenset[str]) -> bool:
        if name in within or name in self._known:
            # A running total refers to itself.
            return self._known.get(name, True)
        values = [(value, exact) for value, exact in self._values.get(name, ()) if not _is_empty(value)]
        found = name in self._reached and len(within) < 8
        found = found and all(exact and self.is_clock(value, within | {name}) for value, exact in values)
        if not (found and within):
            self._known[name] = found
        return found

    def _original(self, node: ast.AST | None) -> str:
        name = _name(node)
        return self._aliases.get(name, name)

    def _measures(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and called_name(node) not in self._own:
            name = self._original(node.func)
            return bool(_MEASURING_CALL.search(name) or _CLOCK_CALL.fullmatch(name) or name == "repeat")
        return isinstance(node, ast.Attribute | ast.Subscript) and bool(SURELY_TIMED.search(_name(node)))

    def _spread(self) -> set[str]:
        """The names that a timing may have reached."""
        users: defaultdict[str, set[str]] = defaultdict(set)
        pending = []
        for name, values in self._values.items():
            for node in (node for value, _ in values for node in ast.walk(value)):
                users[_name(node)].add(name)
                if self._measures(node):
                    pending.append(name)
        reached: set[str] = set()
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending += users[name]
        return reached

    def _bindings(self, node: ast.AST) -> Iterator[tuple[str, ast.AST, bool]]:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _assigned(target, value, exact=True)
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value) if value:
                yield from _assigned(target, value, exact=True)
            case ast.AugAssign(target, operator, value):
                yield from _assigned(target, value, exact=isinstance(operator, ast.Add | ast.Sub))
            case ast.For(target, value) | ast.comprehension(target, value) | ast.withitem(value, target) if target:
                yield from _assigned(target, value, exact=False)
            case ast.FunctionDef(name, parameters):
                results = (each.value for each in ast.walk(node) if isinstance(each, ast.Return | ast.Yield))
                yield from ((name, result, True) for result in results if result)
                yield from ((each.arg, each, False) for each in ast.walk(parameters) if isinstance(each, ast.arg))
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                yield from ((key.value, value, True) for key, value in pairs if _is_text(key))  # type: ignore[union-attr]
            case ast.Call(function, arguments, keywords):
                yield from ((keyword.arg, keyword.value, False) for keyword in keywords if keyword.arg)
                own = self._own.get(_name(function))
                names = [each.arg for each in own.args.args if each.arg != "self"] if own else []
                yield from ((name, value, False) for name, value in zip(names, arguments, strict=False))
                if isinstance(function, ast.Attribute) and function.attr in ("append", "extend", "update", "add"):
                    yield from ((_name(function.value), value, function.attr == "append") for value in arguments)


def _assigned(target: ast.expr, value: ast.expr, *, exact: bool) -> Iterator[tuple[str, ast.AST, bool]]:
    match target, value:
        case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
            for pair in zip(targets, values, strict=True):
                yield from _assigned(*pair, exact=exact)
        case ast.Tuple(targets) | ast.List(targets), _:
            for member in targets:
                yield from _assigned(member, value, exact=False)
        case ast.Subscript(container) | ast.Starred(container), _:
            yield _name(target), value, exact
            yield from _assigned(container, value, exact=False)
        case _:
            yield _name(target), value, exact


def _name(node: ast.AST | None) -> str:
    """A variable's name, an attribute's, or a dictionary's key."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return ""


def _is_text(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_empty(value: ast.AST) -> bool:
    """Whether it is what a total or a list of timings starts from."""
    match value:
        case ast.Constant(0 | None) | ast.List([]):
            return True
    return False
