"""The clocks of `time` and `datetime`."""

import ctypes
import datetime
import functools
import gc
import time
from dataclasses import replace
from typing import Any

from repro_audit.protocol.outside import Read, Stage
from repro_audit.worker.outside.call_site import Place
from repro_audit.worker.outside.hooks import Function, hook
from repro_audit.worker.outside.log import Log, Reader

_INTERVAL_CLOCKS = ("perf_counter", "monotonic", "process_time")
_ADVICE = "Use a fixed value here, such as a seed that is an argument, or a number of steps in place of a time limit."
_now, _localtime = time.time, time.localtime


def watch_clocks(log: Log) -> None:
    def number(reader: Reader, original: Function) -> Any:
        site = log.site(reader)
        return site.taped(original()) if site and site.held else original()

    def held_time(reader: Reader) -> float | None:
        site = log.site(reader)
        return site.taped(_now()) if site and site.held else None

    def calendar(reader: Reader, original: Function, /, *args: Any) -> Any:
        return original(held_time(reader)) if args in ((), (None,)) else original(*args)

    def strftime(reader: Reader, original: Function, /, *args: Any) -> Any:
        held = held_time(reader) if len(args) == 1 else None
        return original(*args) if held is None else original(*args, _localtime(held))

    arounds: dict[str, Function] = {"localtime": calendar, "gmtime": calendar, "ctime": calendar, "strftime": strftime}
    arounds |= {name + unit: number for name in ("time", *_INTERVAL_CLOCKS) for unit in ("", "_ns")}
    for name, around in arounds.items():
        hook(time, name, functools.partial(around, _reader(f"time.{name}")))

    real_now, now_reader = vars(datetime.datetime)["now"], _reader("datetime.now")
    real_utcnow, utcnow_reader = vars(datetime.datetime)["utcnow"], _reader("datetime.utcnow")

    def now(cls: Any, tz: Any = None) -> Any:
        held = held_time(now_reader)
        return real_now(cls, tz) if held is None else cls.fromtimestamp(held, tz)

    def utcnow(cls: Any) -> Any:
        held = held_time(utcnow_reader)
        return real_utcnow(cls) if held is None else cls.fromtimestamp(held, datetime.UTC).replace(tzinfo=None)

    # `datetime` refuses new attributes, and a subclass in its place would break `isinstance`, pickles and C extensions.
    (attributes,) = gc.get_referents(vars(datetime.datetime))
    attributes.update(now=classmethod(now), utcnow=classmethod(utcnow))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))


def _reader(function: str) -> Reader:
    return Reader("clock", f"{function}(), the clock", _ADVICE, Stage.USER, _describe)


def _describe(read: Read, place: Place) -> Read:
    if place.inner_source:
        advice = "Give this call a seed, a date or a fixed amount of work, so that it does not depend on the time."
        return replace(read, advice=advice, verifiable=False)
    return read
