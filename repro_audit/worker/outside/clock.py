"""The clocks of `time` and `datetime`."""

import ctypes
import datetime
import functools
import gc
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from repro_audit.protocol.outside import OtherDay, Read, Stage, seconds_earlier
from repro_audit.worker.outside.call_site import Place, locate
from repro_audit.worker.outside.hooks import Function, hook
from repro_audit.worker.outside.log import Log, Reader

_INTERVAL_CLOCKS = ("perf_counter", "monotonic", "process_time")
_ADVICE = "Use a fixed value here, such as a seed that is an argument, or a number of steps in place of a time limit."
_localtime = time.localtime

# Given the name of the function that is being called: what turns the clock's real value into the one to give, if any.
Adjust = Callable[[str], Function | None]


def watch_clocks(log: Log) -> None:
    def adjust(function: str) -> Function | None:
        site = log.site(_reader(function))
        return site.taped if site and site.held else None

    _replace_clocks(adjust, ("time", *_INTERVAL_CLOCKS))


def set_date_back(day: OtherDay) -> None:
    lines = {os.path.basename(line) for line in day.lines}

    def earlier(value: float) -> float:
        return value - seconds_earlier(day.number) * (10**9 if isinstance(value, int) else 1)

    def adjust(function: str) -> Function | None:
        place = locate()
        return earlier if place and os.path.basename(place.source) in lines else None

    _replace_clocks(adjust, ("time",))


def _replace_clocks(adjust: Adjust, clocks: tuple[str, ...]) -> None:
    seconds = time.time

    def number(function: str, original: Function) -> Any:
        change = adjust(function)
        return change(original()) if change else original()

    def moment(function: str) -> float | None:
        change = adjust(function)
        return change(seconds()) if change else None

    def calendar(function: str, original: Function, /, *args: Any) -> Any:
        return original(moment(function)) if args in ((), (None,)) else original(*args)

    def strftime(function: str, original: Function, /, *args: Any) -> Any:
        given = moment(function) if len(args) == 1 else None
        return original(*args) if given is None else original(*args, _localtime(given))

    arounds: dict[str, Function] = {"localtime": calendar, "gmtime": calendar, "ctime": calendar, "strftime": strftime}
    arounds |= {name + unit: number for name in clocks for unit in ("", "_ns")}
    for name, around in arounds.items():
        hook(time, name, functools.partial(around, f"time.{name}"))

    real_now, real_utcnow = (vars(datetime.datetime)[name] for name in ("now", "utcnow"))

    def now(cls: Any, tz: Any = None) -> Any:
        given = moment("datetime.now")
        return real_now.__get__(None, cls)(tz) if given is None else cls.fromtimestamp(given, tz)

    def utcnow(cls: Any) -> Any:
        if (given := moment("datetime.utcnow")) is None:
            return real_utcnow.__get__(None, cls)()
        return cls.fromtimestamp(given, datetime.UTC).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(moment("date.today") or seconds())

    _set_class_methods(datetime.datetime, now, utcnow)
    _set_class_methods(datetime.date, today)


def _set_class_methods(owner: type, *methods: Function) -> None:
    """The class refuses new attributes, and a subclass in its place would break `isinstance` and pickles."""
    (attributes,) = gc.get_referents(vars(owner))
    attributes.update({method.__name__: classmethod(method) for method in methods})
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


@functools.cache
def _reader(function: str) -> Reader:
    return Reader("clock", f"{function}(), the clock", _ADVICE, Stage.USER, _describe)


def _describe(read: Read, place: Place) -> Read:
    if place.inner_source:
        advice = "Give this call a seed, a date or a fixed amount of work, so that it does not depend on the time."
        return replace(read, advice=advice, verifiable=False)
    return read
