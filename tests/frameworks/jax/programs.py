"""JAX programs for the tests of shadows. Under x64, with `dtype="float64"`, each is its own oracle."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def draws(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(shape, np.float32), dtype) for shape in shapes]


def layer(x, w, eps=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    return jax.nn.gelu(centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + eps) @ w * 0.3)


def loops(x, w):
    last, rows = lax.scan(lambda carry, row: (jnp.tanh(carry @ w * 0.1 + row), carry), x[0], x, reverse=True)
    long = lax.fori_loop(0, 300, lambda i, v: v * 0.9 + jnp.sin(v + x[1]) * 0.1, last)
    grown = lax.while_loop(lambda state: state[0] < 3, lambda state: (state[0] + 1, state[1] * 1.1), (0, long))[1]
    return lax.cond(grown.sum() > -99, jnp.exp, jnp.log, grown) + rows


def everything(dtype="float32"):
    jax.config.update("jax_enable_x64", dtype == "float64")
    x, w = draws(dtype, (6, 8), (8, 8))
    ahead = jax.jit(layer).lower(x, w).compile()
    return {
        "eager": layer(x, w),
        "jit": jax.jit(layer)(x, w),
        "ahead": ahead(x, w),
        "grad": jax.grad(lambda w: jax.nn.softmax(layer(x, w))[:, 0].sum())(w),
        "vmap": jax.jit(jax.vmap(jax.grad(lambda row: lax.erf(layer(row, w)).sum())))(x),
        "loops": jax.jit(loops)(x, w),
        "scatter": jax.jit(lambda x: x.at[jnp.array([0, 0, 2])].add(x[:3] * jnp.array([0.1] * 8, x.dtype)))(x),
        "donated": jax.jit(lambda v: v / 3, donate_argnums=0)(x * 0.7),
        "moved": jax.device_put(x * 0.7, jax.devices()[0]) + 0.1,
        "numpy": jnp.asarray(np.asarray(x * 0.7)) * 0.1,
        "python": x * float((x * 0.7).sum()),
        "dtype": str(jnp.zeros(1).dtype),
    }


def solve(dtype="float32"):
    jax.config.update("jax_enable_x64", dtype == "float64")
    x, w = draws(dtype, (8,), (8, 8))
    return {"solve": jnp.linalg.solve(w + 3 * jnp.eye(8, dtype=dtype), x), "fft": jnp.abs(jnp.fft.rfft(x))}


def model(dtype="float32", eps=1e-5, jit=True):
    function = lambda x, w: layer(layer(x, w), w, eps)  # noqa: E731
    return (jax.jit(function) if jit else function)(*draws(dtype, (6, 8), (8, 8)))


def model_by_rows(dtype="float32"):
    x, w = draws(dtype, (6, 8), (8, 8))
    return lax.map(lambda row: layer(layer(row, w), w), x)


def model_in_torch(eps=1e-5):
    import torch
    from torch.nn import functional

    rng = np.random.default_rng(0)
    x, w = (torch.from_numpy(rng.standard_normal(shape, np.float32)) for shape in ((6, 8), (8, 8)))
    for each in (1e-5, eps):
        x = functional.gelu(functional.layer_norm(x, (8,), eps=each) @ w * 0.3, approximate="tanh")
    return x


def model_in_numpy():
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((6, 8), (8, 8)))
    for _ in range(2):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) @ w * 0.3
        x = 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    return x


def noisy(seed=0, jit=True):
    function = lambda x, key: jnp.tanh(x + 0.1 * jax.random.normal(key, x.shape)) * 3 + x  # noqa: E731
    return (jax.jit(function) if jit else function)(*draws("float32", (6, 8)), jax.random.key(seed))


def through_a_callback(scale=1.0):
    (x,) = draws("float32", (6, 8))
    return jax.jit(lambda x: jax.pure_callback(lambda v: np.asarray(v) * np.float32(scale), x, x * 0.7) + 1)(x)


def training(decay_from=99, jit=True, steps=4):
    import flax.linen as nn
    import optax

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(nn.gelu(nn.LayerNorm()(nn.Dense(8)(x))))

    x, y = draws("float32", (16, 4), (16, 1))
    shapes, tree = jax.tree.flatten(jax.eval_shape(lambda: Network().init(jax.random.key(0), x)))
    parameters, optimiser = tree.unflatten(draws("float32", *(each.shape for each in shapes))), optax.adam(1e-2)

    def step(parameters, state, decay):
        gradients = jax.grad(lambda each: ((Network().apply(each, x) - y) ** 2).mean())(parameters)
        updates, state = optimiser.update(gradients, state)
        shrunk = jax.tree.map(lambda each: each * decay, parameters)
        return optax.apply_updates(shrunk, updates), state

    state, step = optimiser.init(parameters), jax.jit(step) if jit else step
    for number in range(steps):
        parameters, state = step(parameters, state, 0.999999 if number >= decay_from else 1.0)
    return parameters


def miscompiled(factor=1.0):
    """XLA is given another `exp` than the program asked for."""
    from jax.interpreters import mlir

    wrong = mlir.lower_fun(lambda x, **_: (jnp.expm1(x) + 1) * factor, multiple_results=False)
    mlir.register_lowering(jax.lax.exp_p, wrong, platform="cpu")
    return jax.jit(lambda x: jnp.exp(x).sum(0))(np.random.default_rng(0).standard_normal((9, 40), np.float32))
