import numpy as np
import pytest
import xxhash

from repro_audit.floats.convert import decode
from repro_audit.floats.formats import DTYPES
from repro_audit.floats.fpu import can_set_flushing, set_flushing
from repro_audit.suite.catalog import OPS
from repro_audit.suite.inputs import draw, generate


def splitmix64(state):
    while True:
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_floats_are_integer_draws_scaled_exactly():
    stream = splitmix64(xxhash.xxh64_intdigest(b"x"))
    expected = [(next(stream) % (2**53 + 1) - 2**52) / 2**52 for _ in range(50)]
    assert draw("x", (50,), "float64", -1, 1).load().tolist() == expected


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "complex64", "int8", "uint64"])
def test_draws_fill_their_range(name):
    tensor = draw("x", (40, 50), DTYPES[name], 2, 6)
    values = decode(tensor.load(), tensor.dtype).real
    assert (tensor.dtype.name, values.shape) == (name, (40, 50))
    assert 2 <= values.min() < 2.1
    assert 5.9 < values.max() <= 6 if tensor.dtype.inexact else values.max() == 5


def test_scalars_empty_shapes_and_booleans():
    assert draw("x", (), "float32", 0, 1).load().shape == ()
    assert draw("x", (0, 3), "int64", 0, 9).load().shape == (0, 3)
    assert np.unique(draw("x", (99,), "bool", 0, 1).load()).tolist() == [False, True]


@pytest.mark.skipif(not can_set_flushing(), reason="flush-to-zero cannot be set here")
def test_flush_to_zero_does_not_change_the_inputs():
    wanted = {(operand, dtype) for op in OPS.values() for operand in op.operands for dtype in op.dtypes}
    plain = [generate(*pair).digest() for pair in wanted]
    set_flushing(True)
    try:
        assert [generate(*pair).digest() for pair in wanted] == plain
    finally:
        set_flushing(False)
