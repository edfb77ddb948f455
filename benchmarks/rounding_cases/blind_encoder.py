"""A BERT style sentence encoder in JAX, with padded batches and mean pooling."""

import jax
import jax.numpy as jnp
import numpy as np

VOCAB, WIDTH, HEADS, LAYERS, LENGTH = 80, 48, 4, 2, 16
HEAD_DIM = WIDTH // HEADS
EPS = 1e-12


def setup(dtype):
    rng = np.random.default_rng(3)

    def normal(*shape, mean=0.0, std=0.1):
        return jnp.asarray(rng.normal(mean, std, shape).astype(np.float32), dtype)

    def linear(n_in, n_out):
        return {"w": normal(n_in, n_out, std=n_in**-0.5), "b": normal(n_out)}

    def norm():
        return {"scale": normal(WIDTH, mean=1.0), "bias": normal(WIDTH)}

    layers = [
        {name: linear(WIDTH, WIDTH) for name in "qkvo"}
        | {"up": linear(WIDTH, 128), "down": linear(128, WIDTH), "ln1": norm(), "ln2": norm()}
        for _ in range(LAYERS)
    ]
    params = {"words": normal(VOCAB, WIDTH), "positions": normal(LENGTH, WIDTH), "ln": norm(), "layers": layers}
    return params, jnp.asarray(rng.integers(VOCAB, size=(3, LENGTH))), jnp.array([16, 11, 14])


def dense(p, x):
    return x @ p["w"] + p["b"]


def layer_norm(p, x):
    centred = x - x.mean(-1, keepdims=True)
    var = jnp.square(centred).mean(-1, keepdims=True)
    return centred / jnp.sqrt(var + EPS) * p["scale"] + p["bias"]


def moment_norm(p, x):
    mean = x.mean(-1, keepdims=True)
    var = jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean)
    return (x - mean) * (jax.lax.rsqrt(var + EPS) * p["scale"]) + p["bias"]


def library_norm(p, x):
    x = jax.nn.standardize(x, axis=-1)  # planted: encoder_default_epsilon
    return x * p["scale"] + p["bias"]


def attention(p, x, mask):
    q, k, v = (dense(p[name], x).reshape(*x.shape[:2], HEADS, HEAD_DIM) for name in "qkv")
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / HEAD_DIM**0.5
    weights = jax.nn.softmax(jnp.where(mask[:, None, None], scores, -1e9))
    return dense(p["o"], jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape))


def packed_projection(p, x):
    packed = {key: jnp.concatenate([p[name][key] for name in "qkv"], -1) for key in "wb"}
    return dense(packed, x).reshape(*x.shape[:2], 3, HEADS, HEAD_DIM).transpose(2, 0, 3, 1, 4)


def packed_attention(p, x, mask):
    q, k, v = packed_projection(p, x)
    scores = (q * HEAD_DIM**-0.5) @ k.mT
    weights = jax.nn.softmax(scores, where=mask[:, None, None])
    return dense(p["o"], (weights @ v).swapaxes(1, 2).reshape(x.shape))


def prescaled_attention(p, x, mask):
    q, k, v = packed_projection(p, x)
    q = q * x.shape[-1] ** -0.5  # planted: encoder_scale_by_width
    weights = jax.nn.softmax(q @ k.mT, where=mask[:, None, None])
    return dense(p["o"], (weights @ v).swapaxes(1, 2).reshape(x.shape))


def feed_forward(p, x):
    return dense(p["down"], jax.nn.gelu(dense(p["up"], x), approximate=False))


def inlined_feed_forward(p, x):
    hidden = jnp.einsum("btd,df->btf", x, p["up"]["w"]) + p["up"]["b"]
    hidden = jax.nn.gelu(hidden)  # planted: encoder_gelu_default
    return jnp.einsum("btf,fd->btd", hidden, p["down"]["w"]) + p["down"]["b"]


def layer(p, x, mask, attend=attention, norm=layer_norm, ffn=feed_forward):
    x = norm(p["ln1"], x + attend(p, x, mask))
    return norm(p["ln2"], x + ffn(p, x))


def embed(params, ids):
    return layer_norm(params["ln"], params["words"][ids] + params["positions"])


def pool(x, mask):
    weights = mask[..., None].astype(x.dtype)
    return (x * weights).sum(1) / weights.sum(1)


def padding_mask(lengths):
    return jnp.arange(LENGTH) < lengths[:, None]


def inclusive_mask(lengths):
    return jnp.arange(LENGTH)[None, :] <= lengths[:, None]  # planted: encoder_mask_off_by_one


def encode(dtype, make_mask=padding_mask, **parts):
    params, ids, lengths = setup(dtype)
    x, mask = embed(params, ids), make_mask(lengths)
    for p in params["layers"]:
        x = layer(p, x, mask, **parts)
    return pool(x, padding_mask(lengths))


@jax.jit
def scanned(params, ids, lengths):
    mask = padding_mask(lengths)
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *params["layers"])
    x, _ = jax.lax.scan(lambda x, p: (layer(p, x, mask), None), embed(params, ids), stacked)
    return pool(x, mask)


def encoder(dtype="float32"):
    return encode(dtype)


def encoder_scanned(dtype="float32"):
    return scanned(*setup(dtype))


def encoder_packed(dtype="float32"):
    return encode(dtype, attend=packed_attention)


def encoder_moments(dtype="float32"):
    return encode(dtype, norm=moment_norm)


def encoder_library_norm(dtype="float32"):
    return encode(dtype, norm=library_norm)


def encoder_prescaled(dtype="float32"):
    return encode(dtype, attend=prescaled_attention)


def encoder_inlined(dtype="float32"):
    return encode(dtype, ffn=inlined_feed_forward)


def encoder_inclusive(dtype="float32"):
    return encode(dtype, make_mask=inclusive_mask, attend=packed_attention)


CASES = [
    {"name": "encoder_jit_scan", "a": "encoder", "b": "encoder_scanned", "kind": "rewrite", "frameworks": ["jax"]},
    {
        "name": "encoder_packed_qkv",
        "a": "encoder",
        "b": "encoder_packed",
        "kind": "rewrite",
        "frameworks": ["jax"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "encoder_one_pass_variance",
        "a": "encoder",
        "b": "encoder_moments",
        "kind": "rewrite",
        "frameworks": ["jax"],
    },
    {
        "name": "encoder_default_epsilon",
        "a": "encoder",
        "b": "encoder_library_norm",
        "kind": "bug",
        "frameworks": ["jax"],
    },
    {
        "name": "encoder_scale_by_width",
        "a": "encoder",
        "b": "encoder_prescaled",
        "kind": "bug",
        "frameworks": ["jax"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "encoder_gelu_default",
        "a": "encoder",
        "b": "encoder_inlined",
        "kind": "bug",
        "frameworks": ["jax"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {"name": "encoder_mask_off_by_one", "a": "encoder", "b": "encoder_inclusive", "kind": "bug", "frameworks": ["jax"]},
]
