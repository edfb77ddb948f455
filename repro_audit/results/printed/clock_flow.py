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
# These match too, and only convert or model the times in the data.
_TIMES_OF_DATA = re.compile(r"(?:to_)?(?:py)?(?:datetime|timedelta)(?:64|index|_range)?|strptime|time_?series.*", re.I)
# Without a time of their own as an argument, these write out the present one.
_NOW_AS_TEXT = {"strftime": 1, "ctime": 0, "asctime": 0}
# Functions whose result is still a timing if their first argument, or the object that they belong to, is one.
_SUMMARIES = {
    *("round", "int", "float", "str", "sum", "mean", "median", "std", "min", "max", "total_seconds", "array"),
    *("asarray", "sorted", "average", "fmean", "stdev", "percentile", "quantile", "divmod", "format"),
}
_SHOWING = {"print", "debug", "info", "warning", "error", "critical", "success"}


def called_name(call: ast.Call) -> str:
    return _name(call.func)


class ClockFlow:
    def __init__(self, trees: Iterable[ast.Module]) -> None:
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self._aliases = {alias.asname: alias.name for alias in nodes if isinstance(alias, ast.alias) and alias.asname}
        self._own = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
        # Each value that a name is given. The flag says whether the name is that value, or only derives from it.
        self._values: defaultdict[str, list[tuple[ast.AST, bool]]] = defaultdict(list)
        # The names among those that are keys of a dictionary or columns of a table.
        self._keys = {key for node in nodes for key in _keys_in(node)}
        for node in nodes:
            for name, value, exact in self._bindings(node):
                self._values[name].append((value, exact))
        for title, cell in _table_cells(nodes):
            self._values[title].append((cell, True))
        self._values.pop("", None)
        # `model.fit()` has nothing to do with a key or a variable called `fit`.
        called = (node.func for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute))
        self._methods = {id(method) for method in called if _name(method) not in self._own}
        self._known: dict[str, bool] = {}
        self.reads_clock = any(map(self._measures, nodes))
        self._reached = self._spread() if self.reads_clock else set()
        self._stores_clock = self.reads_clock and any(map(self._may_store_clock, nodes))

    def may_be_clock(self, value: ast.AST) -> bool:
        """False only if no timing can have gone into the value."""
        return any(self._measures(node) or self._used_name(node) in self._reached for node in ast.walk(value))

    def key_may_be_clock(self, key: str, *, in_file: bool = False) -> bool:
        """The same for a heading or a key. With `in_file`, a timing that is only ever printed does not count."""
        if in_file and not self._stores_clock:
            return False
        return key in self._reached if key in self._values else self.reads_clock

    def has_key(self, key: str) -> bool:
        return key in self._keys and key in self._values

    def key_is_clock(self, key: str) -> bool:
        return self._name_is_clock(key, frozenset())

    def is_clock(self, value: ast.AST, within: frozenset[str] = frozenset()) -> bool:
        """True only if the value is a clock reading, a duration, or a rate."""
        match value:
            case ast.BinOp(ast.Call() as reading, ast.Sub()) if self._is_reading(reading):
                # The other operand's name may have a second use, as `start` often has.
                return True
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self.is_clock(left, within) and self.is_clock(right, within)
            case ast.BinOp(left, ast.Div(), right):
                return self.is_clock(left, within) or self.is_clock(right, within)
            case ast.BinOp(other, ast.Mult(), ast.Constant()) | ast.BinOp(ast.Constant(), ast.Mult(), other):
                return self.is_clock(other, within)
            case ast.Call(ast.Attribute(owner, "strftime" | "isoformat" | "timestamp")) if self.is_clock(owner, within):
                return True
            case ast.Call(function, arguments) if _name(function) in _SUMMARIES:
                return self.is_clock(arguments[0] if arguments else getattr(function, "value", function), within)
            case ast.Call(function) if _name(function) not in self._own:
                return self._is_reading(value)
            case ast.Name(name) | ast.Call(ast.Name(name)) | ast.Attribute(ast.Name("self"), name):
                return self._name_is_clock(name, within)
            case ast.Subscript(_, ast.Constant(str(key))):
                return self._name_is_clock(key, within)
            case ast.JoinedStr(parts):
                shown = [part.value for part in parts if isinstance(part, ast.FormattedValue)]
                return bool(shown) and all(self.is_clock(each, within) for each in shown)
            case ast.Subscript(timings):
                return self.is_clock(timings, within)
        return False

    def _is_reading(self, call: ast.Call) -> bool:
        name, owner = (self._original(node) for node in (call.func, getattr(call.func, "value", None)))
        is_own = called_name(call) in self._own
        if not is_own and owner == "time" and _NOW_AS_TEXT.get(name) == len(call.args):
            return True
        # `datetime.time(9, 30)` and a method `time()` of the script's own are not readings.
        is_clock = bool(_CLOCK_CALL.fullmatch(name)) and owner in _CLOCK_OWNERS and not (name == "time" and call.args)
        return not is_own and (is_clock or (owner, name) == ("datetime", "now"))

    def _may_store_clock(self, node: ast.AST) -> bool:
        """Whether this may put a timing into a container or a file."""
        match node:
            case ast.Call(function, arguments, keywords):
                if _name(function) in _SUMMARIES | _SHOWING and not any(each.arg == "file" for each in keywords):
                    return False
                return any(map(self.may_be_clock, (*arguments, *keywords, getattr(function, "value", ast.Pass()))))
            case ast.Assign([ast.Subscript() | ast.Attribute(), *_], value) | ast.AugAssign(ast.Subscript(), _, value):
                return self.may_be_clock(value)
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

    def _used_name(self, node: ast.AST) -> str:
        return "" if id(node) in self._methods else _name(node)

    def _original(self, node: ast.AST | None) -> str:
        name = _name(node)
        return self._aliases.get(name, name)

    def _measures(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and called_name(node) not in self._own:
            name = self._original(node.func)
            if name == "repeat":
                return isinstance(node.func, ast.Name) or self._original(getattr(node.func, "value", None)) == "timeit"
            measures = _MEASURING_CALL.search(name) and not _TIMES_OF_DATA.fullmatch(name)
            return bool(measures or _CLOCK_CALL.fullmatch(name))
        # As a column, `runtime` may be a film's.
        if isinstance(node, ast.Attribute) and node.attr == "runtime":
            return True
        return isinstance(node, ast.Attribute | ast.Subscript) and bool(SURELY_TIMED.search(_name(node)))

    def _spread(self) -> set[str]:
        """The names that a timing may have reached."""
        users: defaultdict[str, set[str]] = defaultdict(set)
        pending = []
        for name, values in self._values.items():
            for node in (node for value, _ in values for node in ast.walk(value)):
                users[self._used_name(node)].add(name)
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
            case ast.Assign([ast.Tuple() as target], ast.Call() as call) if tuples := self._returned_tuples(call):
                # In `loss, seconds = train()`, the timing does not reach `loss`.
                for each in tuples:
                    yield from _assigned(target, each, exact=True)
            case ast.Assign([ast.Tuple(parts)], ast.Call(ast.Name("divmod")) as call):
                yield from ((_name(part), call, True) for part in parts)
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
                yield from ((each.arg, each.value, _name(function) == "dict") for each in keywords if each.arg)
                own = self._own.get(_name(function))
                names = [each.arg for each in own.args.args if each.arg != "self"] if own else []
                yield from ((name, value, False) for name, value in zip(names, arguments, strict=False))
                if isinstance(function, ast.Attribute) and function.attr in ("append", "extend", "update", "add"):
                    yield from ((_name(function.value), value, function.attr == "append") for value in arguments)

    def _returned_tuples(self, call: ast.Call) -> list[ast.Tuple]:
        """What a function of the script's own returns, if that is always a tuple that is written out."""
        own = self._own.get(called_name(call))
        results = [each.value for each in ast.walk(own) if isinstance(each, ast.Return)] if own else []
        tuples = [result for result in results if isinstance(result, ast.Tuple)]
        return tuples if len(tuples) == len(results) else []


def _table_cells(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Pairs the titles in `writerow(["loss", "t"])` with the cells in `writerow([loss, elapsed])`."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    rows = [call.args[0] for call in calls if called_name(call) == "writerow" and call.args]
    written = [row.elts for row in rows if isinstance(row, ast.List | ast.Tuple)]
    headers = [row for row in written if all(map(_is_text, row))]
    for row in written:
        fitting = [header for header in headers if len(header) == len(row)]
        if len(fitting) == 1 and row not in headers and not any(isinstance(cell, ast.Starred) for cell in row):
            yield from ((ast.literal_eval(title), cell) for title, cell in zip(fitting[0], row, strict=True))


def _keys_in(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Dict(keys):
            yield from (str(key.value) for key in keys if isinstance(key, ast.Constant))
        case ast.Subscript(_, ast.Constant(str(key))):
            yield key
        case ast.Call(_, _, keywords):
            yield from (keyword.arg for keyword in keywords if keyword.arg)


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
