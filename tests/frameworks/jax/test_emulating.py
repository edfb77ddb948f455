"""The emulations inside JAX's transformations. `tests/arithmetic/test_emulation.py` has those of every framework."""

import numpy as np
import pytest

from tests.support import capture, function, same

pytest.importorskip("jax")


def test_they_reach_into_loops_branches_and_ahead_of_time_code(tmp_path):
    source = """
        import jax, jax.numpy as jnp
        from jax import lax

        def main():
            x = jnp.full((1, 1), 1.001)
            square = lambda x: x @ x
            custom = jax.custom_jvp(square)
            custom.defjvp(lambda primals, tangents: (square(*primals), *tangents))
            return {
                "scan": lax.scan(lambda carry, row: (carry, square(row)), 0, x[None])[1],
                "while": lax.while_loop(lambda state: state[0] < 1, lambda state: (1, square(state[1])), (0, x))[1],
                "cond": lax.cond(x[0, 0] > 0, square, jnp.negative, x),
                "nested": jax.jit(jax.vmap(jax.checkpoint(custom)))(x[None]),
                "ahead": jax.jit(square).lower(x).compile()(x),
                "wide": x * x,
            }
    """
    got = capture(tmp_path, function(tmp_path, source), "matmul_precision=bf16")
    assert same(got.pop("wide").ravel(), np.float32([1.001]) ** 2)
    assert {name: values.item() for name, values in got.items()} == dict.fromkeys(got, 1.0) and len(got) == 5
