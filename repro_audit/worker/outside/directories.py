"""Gives `os.listdir` and `os.scandir`, and so `glob`, `os.walk` and `pathlib`, another order."""

import array
import binascii
import glob
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.outside import SORTED
from repro_audit.worker.outside.call_site import locate
from repro_audit.worker.outside.hooks import Function, hook


def describe_order(names: Sequence[str]) -> tuple[str, str]:
    """`Listing.names` and `Listing.order`."""
    ordered = sorted(names)
    ranks = {name: rank for rank, name in enumerate(ordered)}
    packed = zlib.compress(array.array("I", map(ranks.__getitem__, names)).tobytes())
    return _digest(ordered), binascii.b2a_base64(packed, newline=False).decode()


def reorder_directories(setting: str, orders: Mapping[str, str]) -> None:
    """A listing whose id is in `orders` gets that order. Any other follows `setting`, the value of directory_order."""

    def arranged(entries: list[Any], name_of: Callable[[Any], str]) -> list[Any]:
        ordered = sorted(entries, key=name_of)
        place = locate() if orders else None
        if place and (order := orders.get(f"{_digest(list(map(name_of, ordered)))}@{place.source}")):
            ranks = range(len(ordered)) if order == SORTED else _ranks(order, len(ordered))
            return entries if ranks is None else [ordered[rank] for rank in ranks]
        return entries if setting == "native" else ordered[:: -1 if setting == "reversed" else 1]

    def listdir(original: Function, /, *args: Any, **named: Any) -> Any:
        return arranged(original(*args, **named), os.fsdecode)

    def scandir(original: Function, /, *args: Any, **named: Any) -> Any:
        with original(*args, **named) as entries:
            return _Entries(arranged(list(entries), lambda entry: os.fsdecode(entry.name)))

    hook(os, "listdir", listdir)
    hook(os, "scandir", scandir)
    # Python 3.13's pathlib keeps the function that it found when it was imported.
    if (globber := getattr(glob, "_StringGlobber", None)) and globber.scandir == os.scandir:
        globber.scandir = os.scandir


class _Entries:
    """What `os.scandir` returns: an iterator that can be closed."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> Iterator[Any]:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _digest(ordered: Sequence[str]) -> str:
    return short_hex(os.fsencode("\0".join(ordered)))


def _ranks(order: str, count: int) -> Sequence[int] | None:
    """None unless it is an order of `count` names. It may come from a damaged capture."""
    try:
        ranks = array.array("I", zlib.decompressobj().decompress(binascii.a2b_base64(order), 4 * count + 4))
    except (ValueError, zlib.error):
        return None
    return ranks if sorted(ranks) == list(range(count)) else None
