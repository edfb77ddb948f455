"""The parts of the `xxhash` package that a worker uses, called through the C interface of its extension module.

The extension was built for the tool's Python, so a worker's cannot import it. Its C functions make no call to Python.
The tool comes here too, for XXH3 with a secret, which the package does not offer.
"""

import ctypes
import os
from typing import Any

from repro_audit.errors import AuditError
from repro_audit.protocol.borrowed_libraries import path_of

_SYSTEM_LIBRARY = "libxxhash.so.0"
_DATA = ctypes.c_void_p, ctypes.c_size_t
# sizeof(XXH3_state_t), and the alignment that it needs.
_STATE_BYTES, _STATE_ALIGNMENT = 576, 64


class _Hash128(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


def _open_library() -> ctypes.CDLL:
    # ctypes itself would resolve every symbol at once, and this Python may lack some that the extension refers to.
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.restype = ctypes.c_void_p
    for path in (path_of("xxhash._xxhash"), _SYSTEM_LIBRARY):
        if handle := dlopen(os.fsencode(path), os.RTLD_LAZY):
            library = ctypes.CDLL(path, handle=handle)
            if hasattr(library, "XXH3_128bits_digest"):
                return library
    raise AuditError(
        f"this Python cannot load repro-audit's copy of xxHash, as on another architecture, nor {_SYSTEM_LIBRARY}.\n"
        "Install the system's xxHash library there. Debian calls it libxxhash0."
    )


def _function(name: str, result: Any, *arguments: Any) -> Any:
    # On x86, the variant named `_dispatch` uses the CPU's widest vectors.
    function = getattr(_LIBRARY, f"{name}_dispatch", None) or getattr(_LIBRARY, name)
    function.restype, function.argtypes = result, arguments
    return function


_LIBRARY = _open_library()
_xxh64 = _function("XXH64", ctypes.c_uint64, *_DATA, ctypes.c_uint64)
_xxh3_64 = _function("XXH3_64bits", ctypes.c_uint64, *_DATA)
xxh3_64_with_secret_at = _function("XXH3_64bits_withSecret", ctypes.c_uint64, *_DATA, ctypes.c_char_p, ctypes.c_size_t)
_reset = _function("XXH3_128bits_reset", ctypes.c_int, ctypes.c_void_p)
_update = _function("XXH3_128bits_update", ctypes.c_int, ctypes.c_void_p, *_DATA)
_digest = _function("XXH3_128bits_digest", _Hash128, ctypes.c_void_p)


def xxh64_intdigest(data: Any) -> int:
    return int(_xxh64(*_memory_of(data), 0))


def xxh3_64_hexdigest(data: Any) -> str:
    return f"{_xxh3_64(*_memory_of(data)):016x}"


class xxh3_128:
    def __init__(self, data: Any) -> None:
        self._memory = ctypes.create_string_buffer(_STATE_BYTES + _STATE_ALIGNMENT)
        self._state = (ctypes.addressof(self._memory) + _STATE_ALIGNMENT - 1) & -_STATE_ALIGNMENT
        _reset(self._state)
        self.update(data)

    def update(self, data: Any) -> None:
        _update(self._state, *_memory_of(data))

    def hexdigest(self) -> str:
        digest = _digest(self._state)
        return f"{digest.high:016x}{digest.low:016x}"


def _memory_of(data: Any) -> tuple[Any, int]:
    """A pointer to a contiguous buffer, and its size in bytes."""
    if isinstance(data, bytes):
        return data, len(data)
    view = memoryview(data)
    if view.nbytes < 4096:
        return view.tobytes(), view.nbytes
    # ctypes gives no address for a read-only buffer. Seeding hashes short texts before NumPy may be imported.
    import numpy as np

    return np.frombuffer(view, np.uint8).ctypes.data, view.nbytes
