"""Checks that the tests of every framework's shadows share."""

import numpy as np


def assert_faithful(plain, shadowed, wide, name, same_bits=True):
    output, expected = shadowed.output(name), wide.tensors[name].load().ravel()
    assert not same_bits or output.digest == plain.tensors[name].digest()
    assert np.abs(output.actual - expected).max() > 1e-9 * np.abs(expected).max()
    np.testing.assert_allclose(output.shadow, expected, rtol=0, atol=1e-12 * np.abs(expected).max())
