"""The digest of a large tensor in a trace, which a GPU computes as quickly as it reads the tensor.

XXH3 scrambles its state after each block, so that one block has to wait for the one before. But a block is as long as
the secret allows, and with `SECRET` a whole chunk is one block. Its digest is then made of sums that can be taken in
any order, in which each 8-byte word is multiplied under a key that depends on its position:

    tensor      | chunk 0 | chunk 1 | rest |
    summary     | 8 bytes | 8 bytes | rest |      XXH3-64 of each chunk, with SECRET, and the rest as it is
    digest      "C" and the XXH3-64 of the summary

A tensor of less than one chunk has the plain XXH3-64 of its bytes.
"""

import hashlib
from typing import Any

import numpy as np

from repro_audit.protocol.digests import short_hex

CHUNK_BYTES = 1 << 16
# XXH3 moves on by 8 bytes of the secret for each 64 of the input, and keeps the last 64 for scrambling.
SECRET = hashlib.shake_128(b"repro-audit chunked digest").digest(CHUNK_BYTES // 8 + 64)
# No other digest has this letter.
MARK = "C"


def chunked_digest(data: Any) -> str:
    """Of a contiguous buffer with at least `CHUNK_BYTES`."""
    return digest_of_summary(summary_of(data))


def summary_of(data: Any) -> bytes:
    """The summaries of a tensor's pieces can be joined, if each but the last is a whole number of chunks."""
    from repro_audit.protocol.xxhash_library import xxh3_64_with_secret_at

    values = np.frombuffer(data, np.uint8)
    address, whole = values.ctypes.data, len(values) - len(values) % CHUNK_BYTES
    secret, secret_bytes = SECRET, len(SECRET)
    starts = range(address, address + whole, CHUNK_BYTES)
    chunks = [xxh3_64_with_secret_at(start, CHUNK_BYTES, secret, secret_bytes) for start in starts]
    return np.array(chunks, "<u8").tobytes() + values[whole:].tobytes()


def digest_of_summary(summary: Any) -> str:
    return MARK + short_hex(summary)
