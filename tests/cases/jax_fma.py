"""XLA contracts a multiply and an add into one FMA, so a jitted function and its eager run differ in the last bits."""

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def blend(a, b, c):
    gate = jnp.maximum(a, 0.0)
    mixed = gate * b + c
    return jnp.abs(mixed)


def main():
    a, b, c = np.random.default_rng(3).standard_normal((3, 512), dtype=np.float32)
    return {"blended": blend(jnp.asarray(a), jnp.asarray(b), jnp.asarray(c))}
