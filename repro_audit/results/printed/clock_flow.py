"""Follows clock readings through a script's variables. See source.py for what this is used for."""

import ast
import re
import sys
from collections.abc import Iterator

from repro_audit.results.printed.name_flow import NameFlow, Reach, called_name, name_of
from repro_audit.results.printed.volatile import SURELY_TIMED

_CLOCK_CALL = re.compile(
    r"(?:time|perf_counter|monotonic|process_time|thread_time)(?:_ns)?|default_timer|timeit|utcnow|getpid"
)
_WORD = re.compile(r"[^\W\d_]{2,}")
_CLOCK_OWNERS = ("", "time", "timeit", "os", "datetime")
# Calls that may give a time or a size of memory, in ways that are not followed exactly.
_MEASURING_CALL = re.compile(r"time|now$|today|clock|elapsed|bench|profil|memory|rusage|stat$|check_output", re.I)
# These match too, and only convert or model the times in the data.
_TIMES_OF_DATA = re.compile(r"(?:to_)?(?:py)?(?:datetime|timedelta)(?:64|index|_range)?|strptime|time_?series.*", re.I)
# Without a time of their own as an argument, these write out the present one.
_NOW_AS_TEXT = {"strftime": 1, "ctime": 0, "asctime": 0}
# Functions whose result is still a timing if their first argument, or the object that they belong to, is one.
_SUMMARIES = {
    *("round", "int", "float", "str", "sum", "mean", "median", "std", "min", "max", "total_seconds", "array"),
    *("asarray", "sorted", "average", "fmean", "stdev", "percentile", "quantile", "divmod", "format"),
}
# The modules that print no timing unless they are asked to be verbose, and return none but under SURELY_TIMED's names.
_UNTIMED_MODULES = {
    *("numpy", "scipy", "pandas", "polars", "sklearn", "joblib", "matplotlib", "networkx", "simpy", "repro_audit"),
    *sys.stdlib_module_names - {"timeit", "cProfile", "profile", "profiling", "resource", "tracemalloc", "unittest"},
} - {"subprocess", "ctypes", "importlib", "runpy", "asyncio"}
_SHOWING = {"print", "debug", "info", "warning", "error", "critical", "success"}


class ClockFlow:
    def __init__(self, names: NameFlow, imports: set[str]) -> None:
        self._names, self._own, self._values = names, names.own, names.values
        self._known: dict[str, bool] = {}
        self._reach = Reach(names, self._measures)
        self.reads_clock, self._reached = not self._reach.is_empty, self._reach.names
        self.stores_clock = self.reads_clock and any(map(self._may_store_clock, names.nodes))
        is_open = set(map(called_name, names.calls)) & {"system", "popen", "exec"} or names.keys & {"verbose", "disp"}
        # Whether every timing in the run is one that the script's own code took.
        self._takes_all = bool(names.nodes) and imports <= _UNTIMED_MODULES and not is_open
        # Whether, besides, it does nothing with a timing but print it, in lines that hold one of these labels.
        self.labels = {
            _label(call) for call in names.calls if called_name(call) in _SHOWING and self.may_be_clock(call)
        }
        self.labels_all = self._takes_all and not self.stores_clock and "" not in self.labels
        spelt = " ".join([names.fixed_text, *names.values, *map(name_of, names.nodes)])
        self._words = set(_WORD.findall(spelt.lower()))

    def may_be_clock(self, value: ast.AST) -> bool:
        """False only if no timing can have gone into the value."""
        return self._reach.includes(value)

    def reaches(self, key: str) -> bool:
        return key in self._reached

    def timed_files(self) -> set[str]:
        """The names of the files that get nothing but timings, as in `np.save("laps.npy", laps)`."""
        timed: dict[str, bool] = {}
        for node in self._names.nodes:
            match node:
                case ast.Call(function, [one, other, *_]) if name_of(function) in ("save", "savetxt", "dump"):
                    uses = [(one, other), (other, one)]
                case ast.With([ast.withitem(ast.Call(_, [path, *_]))], [ast.Expr(ast.Call(_, [value, *_]))]):
                    uses = [(path, value)]
                case _:
                    continue
            for path, value in uses:
                for file in _file_names(path):
                    timed[file] = timed.get(file, True) and self.is_clock(value)
        return {file for file, is_timed in timed.items() if is_timed}

    def time_formats(self) -> Iterator[str]:
        """The formats in which the script writes the present time."""
        for node in self._names.nodes:
            match node:
                case ast.Call(ast.Attribute(_, "strftime"), [ast.Constant(str(form))]) if self.is_clock(node):
                    yield form
                case ast.FormattedValue(value, _, ast.JoinedStr([ast.Constant(str(form))])) if self.is_clock(value):
                    yield form

    def key_may_be_clock(self, key: str, *, in_file: bool = False) -> bool:
        """The same for a heading or a key. With `in_file`, a timing that is only ever printed does not count."""
        if in_file and not self.stores_clock:
            return False
        if key in self._values:
            return key in self._reached
        # A title with no word of the script's in it came with the data.
        is_foreign = self._takes_all and self._words.isdisjoint(_WORD.findall(key.lower()))
        return self.reads_clock and not (self.labels_all or is_foreign)

    def titles(self) -> list[str]:
        """The keys and the titles of columns that have a space in them."""
        return [key for key in self._values if " " in key]

    def has_key(self, key: str) -> bool:
        return key in self._names.keys and key in self._values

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
            case ast.Call(function, arguments) if name_of(function) in _SUMMARIES:
                return self.is_clock(arguments[0] if arguments else getattr(function, "value", function), within)
            case ast.Call(function, [], [ast.keyword(_, amount)]) if name_of(function).lower() == "timedelta":
                return self.is_clock(amount, within)
            case ast.Call(function) if name_of(function) not in self._own:
                return self._is_reading(value)
            case ast.Name(name) | ast.Call(ast.Name(name)) | ast.Attribute(ast.Name("self"), name):
                return self._name_is_clock(name, within)
            case ast.Subscript(_, ast.Constant(str(key))):
                return self._name_is_clock(key, within)
            case ast.JoinedStr(parts):
                shown = [part.value for part in parts if isinstance(part, ast.FormattedValue)]
                return bool(shown) and all(self.is_clock(each, within) for each in shown)
            case ast.Dict(_, members) | ast.List(members):
                return bool(members) and all(self.is_clock(member, within) for member in members)
            case ast.ListComp(member) | ast.DictComp(_, member):
                return self.is_clock(member, within)
            case ast.Subscript(timings):
                return self.is_clock(timings, within)
        return False

    def _is_reading(self, call: ast.Call) -> bool:
        name, owner = (self._names.original(node) for node in (call.func, getattr(call.func, "value", None)))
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
                if name_of(function) in _SUMMARIES | _SHOWING and not any(each.arg == "file" for each in keywords):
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

    def _measures(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and called_name(node) not in self._own:
            name = self._names.original(node.func)
            if name == "time" and node.args:
                return False
            if name == "repeat":
                return (
                    isinstance(node.func, ast.Name)
                    or self._names.original(getattr(node.func, "value", None)) == "timeit"
                )
            measures = _MEASURING_CALL.search(name) and not _TIMES_OF_DATA.fullmatch(name)
            return bool(measures or _CLOCK_CALL.fullmatch(name))
        # In `tick = time.time`, the clock is read under another name.
        if isinstance(node, ast.Attribute) and name_of(node.value) == "time" and _CLOCK_CALL.fullmatch(node.attr):
            return True
        # As a column, `runtime` may be a film's.
        if isinstance(node, ast.Attribute) and node.attr == "runtime":
            return True
        return isinstance(node, ast.Attribute | ast.Subscript) and bool(SURELY_TIMED.search(name_of(node)))


def _is_empty(value: ast.AST) -> bool:
    """Whether it is what a total or a list of timings starts from."""
    match value:
        case ast.Constant(0 | None) | ast.List([]) | ast.Dict([]) | ast.Call(ast.Name("defaultdict")):
            return True
    return False


def _file_names(path: ast.expr) -> Iterator[str]:
    """The last fixed part of a path, if it is a whole file name."""
    match path:
        case ast.Constant(str(text)) if "." in text:
            yield text.rpartition("/")[2]
        case ast.BinOp(_, ast.Div(), last) | ast.Call(ast.Attribute(_, "join"), [*_, last]):
            yield from _file_names(last)
        case ast.JoinedStr([*_, ast.Constant(str(text)) as last]) if "/" in text:
            yield from _file_names(last)
        case ast.Call(ast.Name("open"), [first, *_]):
            yield from _file_names(first)


def _label(call: ast.Call) -> str:
    """The end of the longest word that the call always prints. A colour's escape code may cling to its start."""
    parts = (part for each in call.args for part in getattr(each, "values", [getattr(each, "left", each)]))
    texts = (re.sub(r"%\S+", " ", str(part.value)) for part in parts if isinstance(part, ast.Constant))
    return max((word for text in texts for word in _WORD.findall(text)), key=len, default="")[1:]
