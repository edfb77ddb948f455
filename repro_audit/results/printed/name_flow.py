"""Which values each of a script's names is given. Names are followed without regard to scope or order."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from repro_audit.results.printed.sql_columns import inserted_cells

_KEYWORDS_ARE_KEYS = ("dict", "SimpleNamespace", "Namespace", "savez", "savez_compressed", "assign")
_SEPARATOR = r" *[,;\t] *"


def called_name(call: ast.Call) -> str:
    return name_of(call.func)


class NameFlow:
    def __init__(self, trees: Iterable[ast.Module]) -> None:
        self.nodes = nodes = [node for tree in trees for node in ast.walk(tree)]
        self.calls = [node for node in nodes if isinstance(node, ast.Call)]
        constants = (node.value for node in nodes if isinstance(node, ast.Constant))
        self.fixed_text = "\n".join(text for text in constants if isinstance(text, str))
        self._aliases = {alias.asname: alias.name for alias in nodes if isinstance(alias, ast.alias) and alias.asname}
        self.own = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
        self._records = {node.name: _fields(node) for node in nodes if isinstance(node, ast.ClassDef)}
        # The functions whose parameters get no other values than those in the script's own calls.
        direct = {id(call.func) for call in self.calls if not _has_star(call)}
        otherwise = {name_of(node) for node in nodes if id(node) not in direct}
        defined = Counter(node.name for node in nodes if isinstance(node, ast.FunctionDef))
        self._closed = {name for name in map(called_name, self.calls) if defined[name] == 1} - otherwise
        # Each value that a name is given. The flag says whether the name is that value, or only derives from it.
        self.values: defaultdict[str, list[tuple[ast.AST, bool]]] = defaultdict(list)
        # The names among those that are keys of a dictionary or columns of a table.
        self.keys = {key for node in nodes for key in _keys_in(node)}
        for node in nodes:
            for name, value, exact in self._bindings(node):
                self.values[name].append((value, exact))
        for title, cell in (*_table_cells(nodes), *inserted_cells(nodes)):
            self.values[title].append((cell, True))
        self.values.pop("", None)
        # `model.fit()` has nothing to do with a key or a variable called `fit`.
        called = (call.func for call in self.calls if isinstance(call.func, ast.Attribute))
        self._methods = {id(method) for method in called if name_of(method) not in self.own}

    def original(self, node: ast.AST | None) -> str:
        """Its name before `import ... as`."""
        name = name_of(node)
        return self._aliases.get(name, name)

    def used_name(self, node: ast.AST) -> str:
        return "" if id(node) in self._methods else name_of(node)

    def owner(self, call: ast.Call) -> str:
        """The module or object whose function is called."""
        return self.original(getattr(call.func, "value", None))

    def _bindings(self, node: ast.AST) -> Iterator[tuple[str, ast.AST, bool]]:
        match node:
            case ast.Assign([ast.Tuple() as target], ast.Call() as call) if tuples := self._returned_tuples(call):
                # In `loss, seconds = train()`, the timing does not reach `loss`.
                for each in tuples:
                    yield from _assigned(target, each, exact=True)
            case ast.Assign([ast.Tuple(parts)], ast.Call(ast.Name("divmod")) as call):
                yield from ((name_of(part), call, True) for part in parts)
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
                if name not in self._closed or parameters.defaults or any(parameters.kw_defaults):
                    yield from ((each.arg, each, False) for each in ast.walk(parameters) if isinstance(each, ast.arg))
            case ast.Dict(keys, values):
                items = zip(keys, values, strict=True)
                yield from ((key.value, value, True) for key, value in items if _is_text(key))  # type: ignore[union-attr]
            case ast.Call(function, arguments, keywords):
                called = name_of(function)
                exact = called in self._closed or called in self._records or called in _KEYWORDS_ARE_KEYS
                yield from ((each.arg, each.value, exact) for each in keywords if each.arg)
                own = self.own.get(called)
                names = [each.arg for each in own.args.args if each.arg != "self"] if own else self._records.get(called)
                pairs = zip(names or (), arguments, strict=False)
                yield from ((name, value, exact and not _has_star(node)) for name, value in pairs)
                if isinstance(function, ast.Attribute) and called in ("append", "extend", "update", "add"):
                    yield from ((name_of(function.value), value, called == "append") for value in arguments)

    def _returned_tuples(self, call: ast.Call) -> list[ast.Tuple]:
        """What a function of the script's own returns, if that is always a tuple that is written out."""
        own = self.own.get(called_name(call))
        results = [each.value for each in ast.walk(own) if isinstance(each, ast.Return)] if own else []
        tuples = [result for result in results if isinstance(result, ast.Tuple)]
        return tuples if len(tuples) == len(results) else []


class Reach:
    """The names that a value may have gone into, from the expressions that `starts` accepts."""

    def __init__(self, flow: NameFlow, starts: Callable[[ast.AST], bool]) -> None:
        self._flow = flow
        self._starts = {id(node) for node in flow.nodes if starts(node)}
        self.is_empty = not self._starts
        self.names: set[str] = set()
        users: defaultdict[str, set[str]] = defaultdict(set)
        pending = []
        for name, values in () if self.is_empty else flow.values.items():
            for node in (node for value, _ in values for node in ast.walk(value)):
                users[flow.used_name(node)].add(name)
                if id(node) in self._starts:
                    pending.append(name)
        while pending:
            if (name := pending.pop()) not in self.names:
                self.names.add(name)
                pending += users[name]

    def includes(self, value: ast.AST) -> bool:
        """False only if none of them can have gone into the value."""
        return any(id(node) in self._starts or self._flow.used_name(node) in self.names for node in ast.walk(value))


def _fields(record: ast.ClassDef) -> list[str]:
    """The names that its positional arguments take: the parameters of `__init__`, or a dataclass's fields."""
    for member in record.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return [each.arg for each in member.args.args[1:]]
    # Inherited fields would come first.
    is_derived = any(name_of(base) != "NamedTuple" for base in record.bases)
    return [] if is_derived else [name_of(each.target) for each in record.body if isinstance(each, ast.AnnAssign)]


def _has_star(call: ast.Call) -> bool:
    return any(isinstance(each, ast.Starred) for each in call.args) or any(not each.arg for each in call.keywords)


def _table_cells(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Pairs the titles in `writerow(["loss", "t"])` or `columns=[...]` with the cells in `append([loss, elapsed])`."""
    assignments = (_assigned(node.targets[0], node.value, exact=True) for node in nodes if isinstance(node, ast.Assign))
    lists = {name: value for each in assignments for name, value, exact in each if exact}
    given = (each for node in nodes for each in _titles_and_rows(node))
    written = [(cells, titled) for each, titled in given if (cells := _cells(lists.get(name_of(each) or "-", each)))]
    headers = {tuple(map(ast.literal_eval, cells)) for cells, titled in written if titled and all(map(_is_text, cells))}
    for row, _ in written:
        fitting = [header for header in headers if len(header) == len(row)]
        if len(fitting) == 1 and not all(map(_is_text, row)) and not any(isinstance(x, ast.Starred) for x in row):
            yield from zip(fitting[0], row, strict=True)


def _titles_and_rows(node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """What may be a row of a table, and whether it may be its header."""
    match node:
        case ast.keyword("columns" | "header" | "headers" | "fieldnames" | "schema", value):
            yield value, True
        case ast.Call(function, [row, *_]) if name_of(function) in ("writerow", "write", "print", "append"):
            yield row, name_of(function) != "append"
        case ast.Call(function, [ast.List(rows), *_]) if name_of(function) in ("writerows", "DataFrame"):
            yield from ((row, name_of(function) == "writerows") for row in rows)
        case ast.Assign([ast.Subscript(ast.Attribute(_, "loc"))], row):
            yield row, False


def _cells(row: ast.AST) -> list[ast.expr]:
    """The members of a list, or the parts of `"loss,t"` or `f"{loss},{elapsed}"`."""
    match row:
        case ast.List(cells) | ast.Tuple(cells):
            return cells
        case ast.Constant(str(text)) if len(titles := re.split(_SEPARATOR, text.strip())) > 1:
            return [ast.Constant(title) for title in titles]
        case ast.JoinedStr(parts):
            shape = "".join(str(part.value) if isinstance(part, ast.Constant) else "{}" for part in parts)
            if set(re.split(_SEPARATOR, shape.strip())) == {"{}"}:
                return [part.value for part in parts if isinstance(part, ast.FormattedValue)]
    return []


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
        case ast.Subscript(container, key), _ if not isinstance(key, ast.Constant):
            # Under keys that are not known, as in `timings[name] = elapsed`, the container is what it holds.
            yield from _assigned(container, value, exact=exact)
        case ast.Subscript(container) | ast.Starred(container), _:
            yield name_of(target), value, exact
            yield from _assigned(container, value, exact=False)
        case _:
            yield name_of(target), value, exact


def name_of(node: ast.AST | None) -> str:
    """A variable's name, an attribute's, or a dictionary's key."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
        case ast.Call(ast.Attribute(_, "setdefault"), [ast.Constant(str(name)), *_]):
            return name
    return ""


def _is_text(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
