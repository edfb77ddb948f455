"""Attaches a value to an array for as long as it lives. Arrays take no attributes, and cannot be keys of a dict."""

import weakref
from typing import Generic, TypeVar

T = TypeVar("T")


class Attachments(Generic[T]):
    def __init__(self) -> None:
        self._values: dict[int, T] = {}

    def get(self, array: object) -> T | None:
        return self._values.get(id(array))

    def set(self, array: object, value: T) -> None:
        if id(array) not in self._values:
            weakref.finalize(array, self._values.pop, id(array), None).atexit = False
        self._values[id(array)] = value
