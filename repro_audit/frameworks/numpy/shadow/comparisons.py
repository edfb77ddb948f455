"""Comparisons of floats that are not in the user's code: those of `min` and `sorted`, and those inside a library."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow.callees import Callee
from repro_audit.frameworks.numpy.shadow.memory import value_of
from repro_audit.frameworks.numpy.shadow.store import Store
from repro_audit.protocol.shadow import Call, Kind
from repro_audit.registry import FRAMEWORKS
from repro_audit.worker.shadow.source_locations import place_here

# The attributes of an object that watches a metric, as a scheduler or an early stopper does, and of its limits.
_WATCHES = re.compile(r"patience|(^|_)best($|_)|min_delta")
_LIMITS = re.compile(r"threshold|delta|(^|_)[ar]?tol|baseline|margin")
# These only show or store the numbers that they get.
_LOGGERS = re.compile(
    r"(tqdm|wandb|mlflow|tensorboard|matplotlib|seaborn|plotly|rich|loguru|tabulate).*"
    r"|.*\.(log|add_scalar|plot|print|write|info|debug|warning)[^.]*"
)
# What a framework's own ops do with a number has a shadow.
_FRAMEWORKS = tuple(f"{spec.module}." for spec in FRAMEWORKS.values())
_LONGEST_SERIES = 256


class Choice:
    """Stands in as the `key` of one call of `min`, `max` or a sort, and sees whether the shadows choose alike."""

    def __init__(self, store: Store, name: str, key: Callable[[Any], Any] | None) -> None:
        self._store = store
        self._name = name
        self._key = key
        self._numbers: list[Any] = []

    def key(self, item: Any) -> Any:
        key = item if self._key is None else self._key(item)
        number = key[0] if type(key) in (tuple, list) and key else key
        if isinstance(number, float | np.floating):
            self._numbers.append(number)
        return key

    def finish(self, result: object) -> None:
        known = list(map(self._store.number, self._numbers))
        if not any(known):
            return
        own = list(map(float, self._numbers))
        wide = [float(number.shadow) if number else x for x, number in zip(own, known, strict=True)]
        for chosen, in_shadow in zip(self._chosen(own), self._chosen(wide), strict=True):
            if chosen != in_shadow:
                first, second = wide[chosen], wide[in_shadow]
                margin = abs(first - second) / (max(abs(first), abs(second)) or 1.0)
                nodes = [number.node for number in (known[chosen], known[in_shadow]) if number]
                recorder, place = self._store.recorder, place_here()
                value = value_of(np.array(1), np.array(0))
                node = recorder.add(Call(self._name, Kind.COMPUTE, place), value, nodes, margin)
                recorder.carry(1, 0, node, place)
                return

    def _chosen(self, numbers: list[float]) -> list[int]:
        positions, key = range(len(numbers)), numbers.__getitem__
        if self._name in ("min", "max"):
            return [(min if self._name == "min" else max)(positions, key=key)]
        return sorted(positions, key=key)


def may_compare_floats(values: tuple[Any, ...], key: object) -> bool:
    """`values` are the positional arguments of a choice."""
    first: Any = values[0] if values else 0
    if len(values) == 1 and type(first) in (list, tuple):
        first = first[0] if first else 0
    return key is not None or type(first) not in (int, str, range)


class Libraries:
    """Tells the recorder which numbers a library may compare, and with which limits."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._watches: dict[type, bool] = {}

    def note_watcher(self, owner: object) -> bool:
        """Whether a library's object watches a metric. If it does, its limits are recorded."""
        if self._watches.get(type(owner)) is False:
            return False
        attributes = vars(owner) if type(owner).__dictoffset__ else {}
        watches = self._watches[type(owner)] = any(_WATCHES.search(str(name)) for name in attributes)
        if watches:
            limits = _finite(value for name, value in attributes.items() if _LIMITS.search(str(name)))
            self._store.recorder.compared.add_limits(limits or [0.0], of_watcher=True)
        return watches

    def called(self, callee: Callee, function: Any, receiver: Any, arguments: list[Any], members: list[Any]) -> None:
        """`members` are the things among a call's `arguments` that have shadows."""
        watches = receiver is not None and self.note_watcher(receiver)
        if not members or not (watches or _may_decide(callee.op)):
            return
        if self.given(members) and not watches:
            constants = getattr(getattr(function, "__code__", None), "co_consts", ())
            defaults = getattr(function, "__defaults__", None) or ()
            plain = (x for x in (*arguments, *constants, *defaults) if type(x) is float and not self._store.number(x))
            self._store.recorder.compared.add_limits(_finite(plain))

    def given(self, members: Iterable[Any]) -> bool:
        """Whether any was a number, or a short series of them."""
        store, pairs = self._store, []
        for member in members:
            if isinstance(member, float | np.floating) and (number := store.number(member)):
                pairs.append((float(member), float(number.shadow)))
            elif type(member) is np.ndarray and member.dtype.kind == "f" and member.ndim == 1:
                is_short = member.size <= _LONGEST_SERIES
                pairs += zip(member.tolist(), store.memory.read(member)[0].tolist(), strict=True) if is_short else ()
        if pairs:
            store.recorder.compare_unseen(pairs, place_here()._replace(inner_source=""))
        return bool(pairs)


def _may_decide(op: str) -> bool:
    return not (op.startswith(_FRAMEWORKS) or _LOGGERS.fullmatch(op))


def _finite(values: Iterable[Any]) -> list[float]:
    return [float(x) for x in values if isinstance(x, int | float) and type(x) is not bool and math.isfinite(x)]
