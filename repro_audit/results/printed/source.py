"""Reads a script's source, to learn which of the numbers that it prints come from a clock.

    wait = queue.mean()
    spent = time.time() - start
    print(f"mean wait {wait:.2f} s, fit: {spent:.2f}")

By its look alone, the first number is a duration and the second is not. The source shows the opposite: no clock can
reach `wait`, and `spent` is nothing but a difference of two clock readings. Names are followed without regard to scope
or order. Where that leaves any doubt the origin is UNKNOWN, and the look decides.
"""

import ast
import os
import re
import string
import warnings
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, cast

from repro_audit.results.printed.clock_flow import ClockFlow
from repro_audit.results.printed.format_strings import Phrase, phrase_of
from repro_audit.results.printed.log_formats import log_formats
from repro_audit.results.printed.name_flow import NameFlow, called_name
from repro_audit.results.printed.output_traits import Habits
from repro_audit.results.printed.sql_columns import dropped_tables
from repro_audit.results.selection import Reason

MAX_FILES = 200
_PRINTERS = {"print", "pprint", "write", "echo", "log", "debug", "info", "warning", "error", "critical", "success"}
_PERCENT_FIELD = re.compile(r"%(?:\(\w+\))?[-+ #0]*\d*(?:\.\d+)?[a-zA-Z]")

Part = str | ast.expr


class Origin(Enum):
    CLOCK = auto()
    COMPUTED = auto()
    # No clock can have reached it, but a version, a count of CPUs or a random id can.
    MACHINE = auto()
    UNKNOWN = auto()


class Slot(NamedTuple):
    """Where the value of one expression stands in a printed line."""

    start: int
    end: int
    origin: Origin


class _Message(NamedTuple):
    pattern: re.Pattern[str]
    origins: tuple[Origin, ...]
    # Its longest piece of fixed text, and the length of all of them.
    clue: str
    weight: int


class Source:
    """The script, and the modules beside it that it imports."""

    def __init__(self, script: Path | None = None) -> None:
        self.imports: set[str] = set()
        files = dict(self._parsed(script)) if script else {}
        trees = list(files.values())
        names = NameFlow(trees)
        calls = set(map(called_name, names.calls))
        self._runs_others = bool(self.imports & {"subprocess", "ctypes", "cffi"} or calls & {"system", "savetxt"})
        self.runs_programs = bool("subprocess" in self.imports or calls & {"system", "popen"})
        self.dropped_tables = set(dropped_tables(names.nodes))
        self.flow = ClockFlow(names, self.imports)
        self.habits = Habits(names, self.flow)
        self.fixed_text = names.fixed_text
        self._log_formats = [found for tree in trees for found in log_formats(tree)]
        self._phrases = {phrase for tree in trees for phrase in self._phrases_in(tree)}
        self.bare_timings = {
            (os.path.realpath(file), line): timed for file, tree in files.items() for line, timed in self._bare(tree)
        }
        self._messages = sorted(
            {message for tree in trees for message in self._messages_in(tree)}, key=lambda message: -message.weight
        )

    def log_prefix(self, line: str) -> list[tuple[int, int, Reason]]:
        """Where a log format of the script's put a time or an id at the start of this line."""
        for pattern, reasons in self._log_formats:
            if match := pattern.match(line):
                return [(*match.span(index), reason) for index, reason in enumerate(reasons, 1)]
        return []

    def slots_in_phrases(self, line: str) -> list[Slot]:
        """The numbers that a format string of the script's put into the line, if all that fit agree on their origin."""
        found = {Slot(*slot) for phrase in self._phrases for slot in phrase.find(line)}
        starts = Counter(slot.start for slot in found)
        return sorted(slot for slot in found if starts[slot.start] == 1)

    def slots(self, line: str) -> list[Slot] | None:
        """The values in a line that the script printed itself. None if no statement of the script fits the line."""
        best: list[Slot] | None = None
        weight = 0
        for message in self._messages:
            if best is not None and message.weight < weight:
                break
            if message.clue in line and (match := message.pattern.fullmatch(line)):
                slots = [Slot(*match.span(index), origin) for index, origin in enumerate(message.origins, 1)]
                if best is not None and slots != best:
                    slots = [slot if slot in best else slot._replace(origin=Origin.UNKNOWN) for slot in slots or best]
                best, weight = slots, message.weight
        return best

    def _parsed(self, script: Path) -> Iterator[tuple[Path, ast.Module]]:
        files = [script]
        for file in files:
            try:
                with warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(file.read_bytes())
            except SyntaxError, ValueError, OSError, RecursionError:
                self.imports.add(file.stem)
                continue
            yield file, tree
            for module, level in _imported(tree):
                root = file.parents[level - 1] if 0 < level <= len(file.parents) else script.parent
                base = root.joinpath(*module.split("."))
                local = [path for path in (base.parent / f"{base.name}.py", base / "__init__.py") if path.is_file()]
                files += [path for path in local if path not in files and len(files) < MAX_FILES]
                top = module.partition(".")[0]
                if not (level or (root / f"{top}.py").exists() or (root / top / "__init__.py").exists()):
                    self.imports.add(top)

    def _bare(self, tree: ast.Module) -> Iterator[tuple[int, tuple[bool, ...]]]:
        """The line of each `print(loss, elapsed)`, whose output has no word to tell it from another's."""
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and called_name(node) in _PRINTERS]
        on_line = Counter(call.lineno for call in calls)
        for call in calls:
            parts = [[part for part in _parts(each) if not isinstance(part, str) or part.strip()] for each in call.args]
            is_plain = not any(isinstance(part, str | ast.Starred) for each in parts for part in each)
            if called_name(call) == "print" and on_line[call.lineno] == 1 and is_plain:
                timed = tuple(len(each) == 1 and self.flow.is_clock(cast(ast.expr, each[0])) for each in parts)
                if any(timed):
                    yield call.lineno, timed

    def _phrases_in(self, tree: ast.Module) -> Iterator[Phrase[Origin]]:
        for node in ast.walk(tree):
            is_format = isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "op", None), ast.Mod)
            if isinstance(node, ast.expr) and (is_format or isinstance(node, ast.Call)):
                parts = _parts(node)
                origins = [self._origin(part) for part in parts if not isinstance(part, str)] if parts[1:] else []
                if phrase := phrase_of(_texts_between(parts), origins):
                    yield phrase

    def _messages_in(self, tree: ast.Module) -> Iterator[_Message]:
        verdicts = {id(call) for node in ast.walk(tree) if isinstance(node, ast.If) for call in _either_or(node)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and called_name(node) in _PRINTERS and id(node) not in verdicts:
                lines: list[list[Part]] = [[]]
                for part in _call_parts(node):
                    first, *others = part.split("\n") if isinstance(part, str) else [part]
                    lines[-1].append(first)
                    lines += [[other] for other in others]
                is_log = called_name(node) not in ("print", "pprint", "write", "echo")
                yield from filter(None, (self._message(parts, is_log) for parts in lines))

    def _message(self, parts: list[Part], is_log: bool) -> _Message | None:
        words = [word for part in parts if isinstance(part, str) for word in part.split()]
        values = [part for part in parts if not isinstance(part, str)]
        if not words and (not values or is_log):
            return None
        if not words and len(values) == 1:
            # A lone number could as well have been printed by another program or by native code.
            origin = Origin.UNKNOWN if self._runs_others else self._origin(values[0])
            return _Message(re.compile(r"\s*(\d+\.\d+(?:e-\d+)?|\d+e-\d+|\d+:\d\d:[\d.]+)\s*"), (origin,), "", 0)
        pattern, pieces = "", _texts_between(parts)
        # Where only spaces separate two values, each value has to be one word, or they could not be told apart.
        crowded = any(not piece.strip() for piece in pieces[1:-1])
        for index, piece in enumerate(pieces):
            fixed = r"\s*".join(map(re.escape, piece.split()))
            end = r"\s*\Z" * (index == len(pieces) - 1)
            if not index:
                pattern = rf"(?>{r'(?:.*?\W)??' * is_log}\s*{fixed}{end})" if fixed else ""
            elif crowded:
                pattern += rf"(?>\s*+(\S+?)\s*{fixed}{end})" if fixed or end else r"\s*+(\S++)"
            else:
                pattern += rf"(?>\s*+(.*?)\s*{fixed}{end})"
        origins = tuple(map(self._origin, values))
        return _Message(re.compile(pattern), origins, max(words, key=len, default=""), sum(map(len, words)))

    def _origin(self, value: ast.expr) -> Origin:
        if self.flow.is_clock(value):
            return Origin.CLOCK
        if self.flow.may_be_clock(value):
            return Origin.UNKNOWN
        return Origin.MACHINE if self.habits.machine.includes(value) else Origin.COMPUTED


def _texts_between(parts: list[Part]) -> list[str]:
    """The fixed text before, between and after the values."""
    texts = [""]
    for part in parts:
        if isinstance(part, str):
            texts[-1] += part
        else:
            texts.append("")
    return texts


def _imported(tree: ast.Module) -> Iterator[tuple[str, int]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [node.module, *(f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)]
            yield from ((name, node.level) for name in names if name)


def _either_or(node: ast.If) -> list[ast.Call]:
    """The calls of `if p > 0.5: print("cat") else: print("dog")`, whose fixed text is a result."""
    if not node.orelse:
        return []
    branches = [branch for branch in (*node.body, *node.orelse) if not isinstance(branch, ast.If)]
    calls = [branch.value for branch in branches if isinstance(branch, ast.Expr) and isinstance(branch.value, ast.Call)]
    is_fixed = all(called_name(call) in _PRINTERS for call in calls)
    is_fixed &= all(isinstance(argument, ast.Constant) for call in calls for argument in call.args)
    return calls if is_fixed and len(calls) == len(branches) else []


def _call_parts(call: ast.Call) -> list[Part]:
    match call.args:
        case [ast.Constant(str(text)), *values] if values and called_name(call) != "print":
            return _filled(_PERCENT_FIELD.split(text), values, call)
    separator = next((_parts(keyword.value) for keyword in call.keywords if keyword.arg == "sep"), [" "])
    return [part for index, argument in enumerate(call.args) for part in (*separator * bool(index), *_parts(argument))]


def _parts(node: ast.expr) -> list[Part]:
    """The fixed text and the expressions that a string is made of."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.JoinedStr(values):
            return [part for value in values for part in _parts(value)]
        case ast.Tuple([first, *others]) if others and not any(isinstance(each, ast.Starred) for each in node.elts):
            return ["(", first, *(part for other in others for part in (", ", other)), ")"]
        case ast.FormattedValue(value):
            return [value]
        case ast.BinOp(ast.Constant(str(text)), ast.Mod(), right):
            pieces = [piece.replace("\0", "%") for piece in _PERCENT_FIELD.split(text.replace("%%", "\0"))]
            return _filled(pieces, right.elts if isinstance(right, ast.Tuple) else [right], node)
        case ast.BinOp(left, ast.Add(), right):
            parts = [*_parts(left), *_parts(right)]
            return parts if any(isinstance(part, str) for part in parts) else [node]
        case ast.Call(ast.Attribute(ast.Constant(str(text)), "format"), arguments, keywords):
            named = {keyword.arg: keyword.value for keyword in keywords}
            named |= {str(index): argument for index, argument in enumerate(arguments)}
            try:
                fields = list(string.Formatter().parse(text))
            except ValueError:
                return [node]
            parts, position = [], 0
            for fixed, name, _, _ in fields:
                parts += [fixed] if name is None else [fixed, named.get(name or str(position), node)]
                position += name == ""
            return parts
    return [node]


def _filled(pieces: list[str], values: list[ast.expr], whole: ast.expr) -> list[Part]:
    if len(values) != len(pieces) - 1:
        values = [whole] * (len(pieces) - 1)
    return [pieces[0], *(part for pair in zip(values, pieces[1:], strict=True) for part in pair)]
