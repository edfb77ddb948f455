"""The xxHash digests of captures and traces. The tool and its workers get the same ones, on any Python."""

from typing import Any

from repro_audit.protocol.borrowed import is_borrowed

_xxhash: Any
if is_borrowed("xxhash._xxhash"):
    from repro_audit.protocol import xxhash_library as _xxhash
else:
    import xxhash as _xxhash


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


def short_hex_at(address: int, size: int) -> str:
    """`short_hex` of the memory at an address. Only a worker has this."""
    return f"{_xxhash.xxh3_64_at(address, size):016x}"
