"""Gives Eigen the same cache sizes on every CPU. It cuts long sums to fit the caches, so their sizes decide its bits.

TensorFlow does not expose `Eigen::setCpuCacheSizes`, so this writes the variable that that function would.
"""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np

# Haswell's L1, L2 and L3.
SIZES = [32 << 10, 256 << 10, 8 << 20]

_VARIABLE = b"ZN5Eigen8internal20manage_caching_sizesENS_6ActionEPlS2_S2_E12m_cacheSizes"
_SECTION = np.dtype({"names": ["type", "offset", "size", "link"], "formats": ["<u4", "<u8", "<u8", "<u4"],
                     "offsets": [4, 24, 32, 40], "itemsize": 64})  # fmt: skip
_SYMBOL = np.dtype([("name", "<u4"), ("kind", "<u4"), ("address", "<u8"), ("size", "<u8")])
_SYMBOL_TABLE = 2


def fix_cache_sizes(package: Path) -> list["ctypes.Array[ctypes.c_int64]"]:
    """Each library has a copy of the variable. Returns them, or nothing if one cannot be found."""
    copies = []
    for path in package.glob("libtensorflow_*.so.2"):
        sizes, guard = _addresses(path, {b"_Z" + _VARIABLE: 24, b"_ZGV" + _VARIABLE: 8})
        if not (sizes and guard):
            return []
        # glibc's handle is a `link_map`, which starts with the address that the library was loaded at.
        base = ctypes.c_size_t.from_address(ctypes.CDLL(str(path), os.RTLD_NOLOAD)._handle).value
        copies.append((ctypes.c_int64 * 3).from_address(base + sizes))
        copies[-1][:] = [*SIZES]
        # It is a function's static variable. With its guard set, the first call does not ask the CPU.
        ctypes.c_uint8.from_address(base + guard).value = 1
    return copies


def _addresses(path: Path, sizes: dict[bytes, int]) -> list[int]:
    """Of the ELF symbols with these names and sizes, among a million others. 0 for one that is missing."""
    with path.open("rb") as file:
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    sections = np.frombuffer(
        image, _SECTION, int.from_bytes(image[60:62], "little"), int.from_bytes(image[40:48], "little")
    )
    found = dict.fromkeys(sizes, 0)
    for table in sections[sections["type"] == _SYMBOL_TABLE]:
        symbols = np.frombuffer(image, _SYMBOL, int(table["size"]) // _SYMBOL.itemsize, int(table["offset"]))
        names = int(sections[table["link"]]["offset"])
        for name, size in sizes.items():
            for start, _, address, _ in symbols[symbols["size"] == size].tolist():
                if image[names + start : names + start + len(name) + 1] == name + b"\0":
                    found[name] = address
    return list(found.values())
