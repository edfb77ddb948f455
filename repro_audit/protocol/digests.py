"""The xxHash digests of captures and traces. The tool and its workers get the same ones, on any Python."""

from typing import Any

from repro_audit.protocol.borrowed_libraries import is_borrowed

_xxhash: Any
if is_borrowed("xxhash._xxhash"):
    from repro_audit.protocol import xxhash_library as _xxhash
else:
    import xxhash as _xxhash

# The most that is read to digest the files that one run has read. That takes a few seconds, from the page cache.
WHOLE_BYTES = 16 << 30


def new_hasher(data: Any = b"") -> Any:
    """XXH3-128, with `update` and `hexdigest`. Like the others here, it takes bytes or any contiguous buffer."""
    return _xxhash.xxh3_128(data)


def short_hex(data: Any) -> str:
    """XXH3-64, as 16 hexadecimal digits."""
    digest: str = _xxhash.xxh3_64_hexdigest(data)
    return digest


def xxh64(data: Any) -> int:
    digest: int = _xxhash.xxh64_intdigest(data)
    return digest


def file_digest(path: str, whole_up_to: int = WHOLE_BYTES) -> str:
    """METHOD:HEX. A file of more than `whole_up_to` bytes is known by its size and 16 evenly spaced blocks."""
    with open(path, "rb", buffering=0) as file:
        size = file.seek(0, 2)
        hasher = new_hasher(b"%d " % size)
        whole = size <= whole_up_to
        block = 1 << 20 if whole else min(1 << 16, whole_up_to // 16)
        for offset in range(0, size, block) if whole else ((size - block) * step // 15 for step in range(16)):
            file.seek(offset)
            hasher.update(file.read(min(block, size)))
    return f"{'whole' if whole else 'sampled'}:{hasher.hexdigest()[:16]}"
