"""The calling thread's flush-to-zero mode. A new thread starts with the mode of the thread that made it."""

import functools
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Where glibc's and musl's fenv_t keep the control register, and its flush bits (FTZ and DAZ in MXCSR; FZ in FPCR).
_CONTROL = {"x86_64": (28, 0x8040), "aarch64": (0, 1 << 24)}


def flushing(smallest: float = sys.float_info.min) -> bool:
    """Whether subnormals turn into zero on this thread, measured by making one and reading it."""
    return smallest / 2 * 2 != smallest


def can_set_flushing() -> bool:
    import platform

    return sys.platform == "linux" and platform.machine() in _CONTROL


def set_flushing(on: bool) -> None:
    import ctypes
    import platform

    offset, bits = _CONTROL[platform.machine()]
    state = ctypes.create_string_buffer(64)
    _libm().fegetenv(state)
    (register,) = struct.unpack_from("I", state, offset)
    struct.pack_into("I", state, offset, register | bits if on else register & ~bits)
    _libm().fesetenv(state)


@contextmanager
def keep_subnormals() -> Iterator[None]:
    """Compute with subnormals inside this block, whatever a loaded library did to the thread."""
    restore = flushing() and can_set_flushing()
    if restore:
        set_flushing(False)
    try:
        yield
    finally:
        if restore:
            set_flushing(True)


@functools.cache
def _libm() -> Any:
    import ctypes

    return ctypes.CDLL(None)
