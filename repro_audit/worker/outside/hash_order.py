"""The hooks of rewritten code: sets, `hash()` and data frames. Holding one of them is the change that is advised."""

import builtins
import itertools
import numbers
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.outside import LogLine, Read, Stage, TableRows
from repro_audit.worker.outside.call_site import Callers, Place
from repro_audit.worker.outside.files import append
from repro_audit.worker.outside.log import Log, Reader, Site
from repro_audit.worker.outside.rewriting import HASH, POP, SET, TABLE, rewrite_users_code
from repro_audit.worker.trace.python_values import look_up
from repro_audit.worker.user_code import is_users

# Only the first few data frames that one call returns are digested.
MAX_TABLES = 8
# A set counts as one of numbers, whose order is the same in every run, if this many of its members are.
_SAMPLED_MEMBERS = 32


class _TableKind(NamedTuple):
    row_hashes: Callable[[Any], Any]
    sorted: Callable[[Any], Any]
    advice: str


_KEEP_ORDER = "Sort the result here, or pass maintain_order=True to the group_by, unique or join."
_TABLES = {
    ("polars", "DataFrame"): _TableKind(lambda df: df.hash_rows(), lambda df: df.sort(df.columns), _KEEP_ORDER),
    ("polars", "Series"): _TableKind(lambda series: series.hash(), lambda series: series.sort(), _KEEP_ORDER),
    ("pandas", "DataFrame"): _TableKind(
        lambda df: sys.modules["pandas"].util.hash_pandas_object(df, index=False),
        lambda df: df.sort_values(list(df.columns), ignore_index=True),
        "Sort the result here, with sort_values() or the query's ORDER BY.",
    ),
}


def watch_hash_order(log: Log) -> None:
    hooks = _Hooks(log)
    vars(builtins).update({SET: hooks.set, POP: hooks.pop, HASH: hooks.hash, TABLE: hooks.table})
    rewrite_users_code(log.watch)


class _Hooks:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._tables: Counter[str] = Counter()

    def set(self, value: Any, code: str, callee: tuple[str, ...]) -> Any:
        if not _has_hash_order(value) or _is_users(callee):
            return value
        return self._in_order(value, code, "Write sorted({}).") or value

    def pop(self, value: Any, code: str) -> Any:
        """The object whose `pop()` is about to be called."""
        advice = "Take min({}) and remove it, since pop() takes any member."
        if not (_has_hash_order(value) and (members := self._in_order(value, code, advice))):
            return value
        value.remove(members[0])
        return members[:1]

    def _in_order(self, value: Any, code: str, advice: str) -> list[Any] | None:
        """The members of a set that is held at this line. `advice` has a place for the arguments that sort it."""
        key: Callable[[Any], str] | None = None
        sampled = list(itertools.islice(value, _SAMPLED_MEMBERS))
        if not _can_sort(sampled):
            key = _fields if any(_inherits(member, "__repr__") for member in sampled) else repr
        keys = {None: "", repr: ", key=repr", _fields: ", key=lambda each: each.FIELD"}
        advice = advice.format(code + keys[key]) + " FIELD has to tell the members apart." * (key is _fields)
        site = self._site(f"the order of the set {code}", advice, value)
        if not (site and site.held):
            return None
        members = sorted(value, key=key)
        if site.variant:
            random.Random(site.variant).shuffle(members)
        return members

    def hash(self, function: Callable[[Any], int], value: Any) -> int:
        live = function(value)
        if function is not hash or isinstance(value, numbers.Number):
            return live
        advice = "Use a hash that is the same in every process, such as zlib.crc32(repr(value).encode())."
        site = self._site("hash(), which each process salts anew", advice, [value])
        return zlib.crc32(repr(value).encode(errors="replace"), site.variant) if site and site.held else live

    def _site(self, what: str, advice: str, members: Iterable[Any]) -> Site | None:
        def describe(read: Read, place: Place) -> Read:
            sampled = list(itertools.islice(members, _SAMPLED_MEMBERS))
            # A fixed hash seed does nothing for objects that are hashed by their address.
            by_address = any(_inherits(member, "__hash__") for member in sampled if member is not None)
            sample = short_hex(str([hash(member) for member in sampled]).encode())
            return replace(read, sample=sample, setting="" if by_address else "seed")

        return self._log.site(Reader("hash-order", what, advice, describe=describe), Callers.USER)

    def table(self, value: Any, code: str, methods: str) -> Any:
        kind = _TABLES.get((str(type(value).__module__).partition(".")[0], type(value).__name__))
        if kind is None:
            return value
        reader = Reader("hash-order", f"the order of the rows of {code}", kind.advice, Stage.TABLES)
        if not (site := self._log.site(reader, Callers.USER)):
            return value
        try:
            if self._tables[site.read.id] < MAX_TABLES:
                self._tables[site.read.id] += 1
                hashes = kind.row_hashes(value).to_numpy().copy()
                ordered = short_hex(hashes)
                hashes.sort()
                # Rows that were shuffled on purpose are not put right by sorting them.
                read = replace(site.read, verifiable={"sample", "shuffle"}.isdisjoint(methods.split()))
                append(self._log.scratch, LogLine(table=TableRows(read, code, ordered, short_hex(hashes))))
            return kind.sorted(value) if site.held else value
        except Exception:
            # Each library has errors of its own for the columns that it cannot hash or sort.
            return value


def _has_hash_order(value: Any) -> bool:
    if type(value) not in (set, frozenset) or len(value) < 2:
        return False
    return not all(isinstance(member, numbers.Number) for member in itertools.islice(value, _SAMPLED_MEMBERS))


def _is_users(callee: tuple[str, ...]) -> bool:
    """A set that is passed to the user's own function is seen there, if that function iterates over it."""
    frame = sys._getframe(2)
    function = look_up(callee, frame.f_locals, frame.f_globals) if callee else None
    module = sys.modules.get(str(getattr(function, "__module__", "")))
    return is_users(getattr(module, "__file__", None) or "<none>")


def _inherits(member: Any, method: str) -> bool:
    return getattr(type(member), method) is getattr(object, method)


def _fields(member: Any) -> str:
    """Stands in for the repr of an object that has only the default one, which shows its address."""
    names = getattr(member, "__dict__", None) or getattr(member, "__slots__", ())
    fields = (getattr(member, name, None) for name in names)
    return repr([type(member).__name__, *(each for each in fields if isinstance(each, str | numbers.Number))])


def _can_sort(members: list[Any]) -> bool:
    try:
        sorted(members)
    except TypeError:
        return False
    return not any(isinstance(member, frozenset) for member in members)
