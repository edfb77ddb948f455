"""Finds the lines of a workload that read the date, and then seed a generator or compute with it.

Runs that follow each other within a day agree all the same, so one more run gets another date for its seeds. Names are
followed without regard to scope. That may find a seed too many, and the run then shows that it does not matter.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from repro_audit.protocol.manifest import Manifest
from repro_audit.results.printed.name_flow import NameFlow, called_name, name_of

_MAX_FILES = 200
_MAY_READ = re.compile(rb"\b(?:today|now|utcnow|time|time_ns|localtime|gmtime|strftime|ctime) ?\(|import +time")
_READS = {"today", "now", "utcnow"}
_READS_OF_TIME = {"time", "time_ns", "localtime", "gmtime", "strftime", "ctime"}
# A variable, a key or an option that is a seed. `seed_dir` and `time_per_seed` are not.
_SEED = re.compile(r"(?<!per_)(?<!by_)seed(?:s|_?\d+|_?val(?:ue)?)?$|random[-_]state$", re.IGNORECASE)
_TAKES_SEED = re.compile(r"(?i:seed)|^(?:default_rng|RandomState|Random|PRNGKey|PCG64\w*|MT19937|Philox|SFC64)$")
_CALENDAR = re.compile(r"year|month|days?|hour|(?:iso)?weekday|toordinal|isocalendar|tm_\w+|week|minute|second")


class DateReads(NamedTuple):
    """Each is a list of lines, as FILE:NUMBER."""

    seeding: list[str]
    computing: list[str]


def date_reads(manifest: Manifest, folder: str) -> DateReads:
    """In the source files that the run of this manifest executed."""
    files = [file.path for file in manifest.files if file.path.endswith(".py")][:_MAX_FILES]
    sources = {}
    for file in files:
        with suppress(OSError):
            sources[file] = Path(folder, os.path.expanduser(file)).read_bytes()
    trees = {}
    for file, source in sources.items() if any(map(_MAY_READ.search, sources.values())) else ():
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
            trees[file] = ast.parse(source)
    names = NameFlow(trees.values())
    lines = {
        id(node): f"{file}:{node.func.end_lineno}"
        for file, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and _reads_date(node, names)
    }
    seeding, computing = (
        {lines[id(node)] for node in _behind(uses, names) if id(node) in lines}
        for uses in (_seeds(names), _dates_in_sums(names))
    )
    return DateReads(sorted(seeding), sorted(computing - seeding))


def _reads_date(call: ast.Call, names: NameFlow) -> bool:
    name = names.original(call.func)
    return name in _READS or (name in _READS_OF_TIME and names.owner(call) in ("", "time"))


def _seeds(names: NameFlow) -> Iterator[ast.AST]:
    for name, values in names.values.items():
        if _SEED.search(name):
            yield from (value for value, _ in values)
    for call in names.calls:
        is_option = any(isinstance(each, ast.Constant) and _SEED.search(str(each.value)) for each in call.args[:1])
        # The script's own functions are followed through their parameters.
        is_own = isinstance(call.func, ast.Name) and call.func.id in names.own
        takes_seed = _TAKES_SEED.search(called_name(call)) and not is_own
        yield from (each for each in call.keywords if each.arg == "rng")
        if takes_seed or (names.owner(call), called_name(call)) == ("random", "key"):
            yield from (*call.args, *call.keywords)
        elif is_option:
            yield from (*call.args[1:] * (called_name(call) in ("get", "getenv")), *call.keywords)


def _dates_in_sums(names: NameFlow) -> Iterator[ast.AST]:
    """As in `today.year - born`. A date that is only written out is a timestamp."""
    for node in names.nodes:
        if isinstance(node, ast.BinOp | ast.Compare):
            operands = (each.func if isinstance(each, ast.Call) else each for each in ast.iter_child_nodes(node))
            yield from (each for each in operands if isinstance(each, ast.Attribute) and _CALENDAR.fullmatch(each.attr))


def _behind(uses: Iterable[ast.AST], names: NameFlow) -> Iterator[ast.AST]:
    """The expressions whose values may have gone into these."""
    pending, followed = list(uses), set()
    methods = {id(call.func) for call in names.calls}
    for node in pending:
        yield node
        if (name := names.used_name(node)) not in followed:
            followed.add(name)
            pending += (value for value, _ in names.values.get(name, ()))
        # The rest of `config` has no part in `config.seed`.
        is_member = isinstance(node, ast.Attribute | ast.Subscript) and name_of(node) and id(node) not in methods
        if not is_member or _CALENDAR.fullmatch(name_of(node)):
            pending += ast.iter_child_nodes(node)
