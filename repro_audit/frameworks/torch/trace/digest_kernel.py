"""The Triton kernel that makes the summary of `protocol/chunked_digest.py` on a device, in one pass over a tensor.

It has only integer ops, and its sums wrap round, so their order does not matter. It takes addresses and not tensors,
so one compilation serves every dtype.
"""

# A kernel's annotations are Triton's to read.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"
import struct

import numpy as np
import triton
import triton.language as tl

from repro_audit.protocol.chunked_digest import CHUNK_BYTES, SECRET

# How much of the rest, after the last whole chunk, each program copies.
PIECE_BYTES = 4096
NAN, INF = 1, 2

# XXH3 reads stripes of eight words. Word i of stripe s has word s + i of the secret as its key.
_STRIPES = CHUNK_BYTES // 64
_PRIMES_32 = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D
_PRIMES_64 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_ACCUMULATORS = _PRIMES_32[2], *_PRIMES_64[:4], _PRIMES_32[1], _PRIMES_64[4], _PRIMES_32[0]
_AVALANCHE = 0x165667919E3779F9
# For each float format: its bits, the least magnitude that is not finite, and the least that is a NaN.
_FORMATS = {
    "float64": (64, 0x7FF << 52, (0x7FF << 52) + 1),
    "float32": (32, 0x7F800000, 0x7F800001),
    "bfloat16": (16, 0x7F80, 0x7F81),
    "float16": (16, 0x7C00, 0x7C01),
    "float8_e5m2": (8, 0x7C, 0x7D),
    "float8_e4m3fn": (8, 0x7F, 0x7F),
}

# Where the parts of `constants` start, in words.
_LAST_KEYS = tl.constexpr(_STRIPES + 7)
_INITIAL = tl.constexpr(_STRIPES + 15)
_MERGE_KEYS = tl.constexpr(_STRIPES + 23)
_FINAL = tl.constexpr(_STRIPES + 31)
INTEGER_LIMITS = _STRIPES + 33
LIMITS = {name: INTEGER_LIMITS + 3 * number for number, name in enumerate(_FORMATS, 1)}

_CHUNK_BYTES, _PIECE_BYTES, _CHUNK_STRIPES = map(tl.constexpr, (CHUNK_BYTES, PIECE_BYTES, _STRIPES))
_ROWS, _WARPS = tl.constexpr(128), 8


def constants() -> np.ndarray:
    """The words that the kernel looks up."""

    def secret(start: int, words: int) -> list[int]:
        return list(struct.unpack_from(f"<{words}Q", SECRET, start))

    words = [*secret(0, _STRIPES + 7), *secret(len(SECRET) - 71, 8), *_ACCUMULATORS, *secret(11, 8)]
    words += [CHUNK_BYTES * _PRIMES_64[0] % 2**64, _AVALANCHE, 0, 0, 0]
    for bits, not_finite, nan in _FORMATS.values():
        # A word holds several elements. Adding one of these to a magnitude carries into its sign bit, or does not.
        each, sign = (2**64 - 1) // (2**bits - 1), 1 << (bits - 1)
        words += [each * (sign - 1), each * (sign - not_finite), each * (sign - nan)]
    return np.array(words, np.uint64)


@triton.jit
def summarise(source, size, target, table, limits):
    """At `target`, write the summary of `size` bytes, and after it one byte for each chunk with `NAN` and `INF`."""
    program, size = tl.program_id(0).to(tl.int64), size.to(tl.int64)
    source, target = source.to(tl.int64), target.to(tl.int64)
    chunks, rest = size // _CHUNK_BYTES, size % _CHUNK_BYTES
    if program < chunks:
        words = tl.multiple_of((source + program * _CHUNK_BYTES).to(tl.pointer_type(tl.uint64)), 16)
        lookup = table.to(tl.int64).to(tl.pointer_type(tl.uint64))
        magnitude_bits = tl.load(lookup + limits)
        to_not_finite, to_nan = tl.load(lookup + limits + 1), tl.load(lookup + limits + 2)
        lane = tl.arange(0, 8)[None, :]
        products, sums = tl.zeros((_ROWS, 8), tl.uint64), tl.zeros((_ROWS, 8), tl.uint64)
        nans, infs = tl.zeros((_ROWS, 8), tl.uint64), tl.zeros((_ROWS, 8), tl.uint64)
        for first in range(0, _CHUNK_STRIPES, _ROWS):
            stripe = first + tl.arange(0, _ROWS)[:, None]
            word = tl.load(words + stripe * 8 + lane)
            keyed = word ^ tl.load(lookup + tl.where(stripe == _CHUNK_STRIPES - 1, _LAST_KEYS, stripe) + lane)
            products += keyed.to(tl.uint32).to(tl.uint64) * (keyed >> 32)
            sums += word
            magnitudes = word & magnitude_bits
            nans |= magnitudes + to_nan
            infs |= (magnitudes + to_not_finite) ^ (magnitudes + to_nan)

        # Each accumulator has the products of its own lane, and the plain words of its neighbour's.
        even_products, odd_products = tl.split(tl.reshape(products, (_ROWS, 4, 2)))
        even_sums, odd_sums = tl.split(tl.reshape(sums, (_ROWS, 4, 2)))
        pair = lookup + 2 * tl.arange(0, 4)
        even = (tl.sum(even_products + odd_sums, 0) + tl.load(pair + _INITIAL)) ^ tl.load(pair + _MERGE_KEYS)
        odd = (tl.sum(odd_products + even_sums, 0) + tl.load(pair + _INITIAL + 1)) ^ tl.load(pair + _MERGE_KEYS + 1)
        digest = tl.sum((even * odd) ^ tl.umulhi(even, odd), 0) + tl.load(lookup + _FINAL)
        digest = (digest ^ (digest >> 37)) * tl.load(lookup + _FINAL + 1)
        tl.store(target.to(tl.pointer_type(tl.uint64)) + program, digest ^ (digest >> 32))

        has_nan = tl.max(((nans | magnitude_bits) != magnitude_bits).to(tl.int32))
        has_inf = tl.max(((infs | magnitude_bits) != magnitude_bits).to(tl.int32))
        flags = (target + 8 * chunks + rest).to(tl.pointer_type(tl.uint8))
        tl.store(flags + program, (has_nan + 2 * has_inf).to(tl.uint8))
    else:
        offsets = (program - chunks) * _PIECE_BYTES + tl.arange(0, _PIECE_BYTES)
        piece = tl.load((source + chunks * _CHUNK_BYTES).to(tl.pointer_type(tl.uint8)) + offsets, offsets < rest)
        tl.store((target + 8 * chunks).to(tl.pointer_type(tl.uint8)) + offsets, piece, offsets < rest)


def is_interpreted() -> bool:
    """Whether TRITON_INTERPRET is set, under which a kernel runs on the host and reads only the host's memory."""
    return not isinstance(summarise, triton.JITFunction)


def compiled(target: object = None) -> object:
    """The kernel for the current device. Launching it skips Triton's inspection of the arguments at each call."""
    source = triton.compiler.ASTSource(summarise, dict.fromkeys(summarise.arg_names, "i64"))
    return triton.compile(source, target, {"num_warps": _WARPS, "enable_fp_fusion": False})
