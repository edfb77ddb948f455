"""A difference that the digest misses would put the origin at a later op."""

import itertools

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from repro_audit.protocol.chunked_digest import CHUNK_BYTES, SECRET, chunked_digest

WORDS = CHUNK_BYTES // 8
# The same lane and neighbouring ones, the first and the last stripe, two chunks, and the rest after them.
PLACES = [0, 1, 8, 9, 16, 128, WORDS - 8, WORDS - 1, WORDS, WORDS + 8, 2 * WORDS, 2 * WORDS + 2]


@pytest.fixture(params=["zeros", "ones", "random"])
def words(request):
    size = 2 * WORDS + 3
    floats = {"zeros": np.zeros(size), "ones": np.ones(size), "random": np.random.default_rng(0).random(size)}
    return floats[request.param].view(np.uint64)


def all_differ(arrays):
    digests = [chunked_digest(each) for each in arrays]
    return len(set(digests)) == len(digests)


def flipped(words, places, bit):
    words = words.copy()
    words[list(places)] ^= np.uint64(1 << bit)
    return words


def by_the_specification(data):
    """XXH3's formula for one block, in Python's integers."""
    primes = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
    summary, whole = b"", len(data) // CHUNK_BYTES * CHUNK_BYTES

    def word(source, at):
        return int.from_bytes(source[at : at + 8], "little")

    for chunk in range(0, whole, CHUNK_BYTES):
        sums = [0xC2B2AE3D, *primes[:4], 0x85EBCA77, primes[4], 0x9E3779B1]
        for stripe, lane in itertools.product(range(1024), range(8)):
            value = word(data, chunk + 64 * stripe + 8 * lane)
            keyed = value ^ word(SECRET, (8 * stripe if stripe < 1023 else len(SECRET) - 71) + 8 * lane)
            sums[lane ^ 1] += value
            sums[lane] += (keyed >> 32) * (keyed % 2**32)
        keyed = [total % 2**64 ^ word(SECRET, 11 + 8 * lane) for lane, total in enumerate(sums)]
        products = [a * b for a, b in zip(keyed[::2], keyed[1::2], strict=True)]
        digest = (CHUNK_BYTES * primes[0] + sum(each >> 64 ^ each % 2**64 for each in products)) % 2**64
        digest = (digest ^ digest >> 37) * 0x165667919E3779F9 % 2**64
        summary += (digest ^ digest >> 32).to_bytes(8, "little")
    return "C" + xxh3_64_hexdigest(summary + data[whole:])


def test_it_is_the_documented_digest(words):
    assert chunked_digest(words) == by_the_specification(words.tobytes())


def test_every_single_bit_counts(words):
    assert all_differ([words, *(flipped(words, [place], bit) for place in PLACES for bit in range(64))])


def test_changes_that_cancel_in_a_sum_or_an_xor_count(words):
    pairs = list(itertools.combinations(PLACES, 2))
    assert all_differ([words, *(flipped(words, pair, bit) for pair in pairs for bit in (0, 31, 32, 63))])
    moved = [words.copy() for _ in pairs]
    for each, pair in zip(moved, pairs, strict=True):
        each[list(pair)] += np.array([1, 2**64 - 1], np.uint64)
    assert all_differ([words, *moved])


@pytest.mark.parametrize("value", [1, 1 << 32, 1 << 63])
def test_one_value_counts_at_each_of_its_positions(value):
    words, digests = np.zeros(WORDS, np.uint64), set()
    for place in range(WORDS):
        words[place - 1], words[place] = 0, value
        digests.add(chunked_digest(words))
    assert len(digests) == WORDS


def test_permutations_count():
    values = np.random.default_rng(0).random((256, 256), np.float32)
    stripes, chunks = values.reshape(-1, 16), values.reshape(4, -1)
    others = values.T, values[::-1], values[:, ::-1], np.roll(values, 1), np.roll(stripes, 1, 0), chunks[[1, 0, 2, 3]]
    assert all_differ(map(np.ascontiguousarray, (values, *others)))
