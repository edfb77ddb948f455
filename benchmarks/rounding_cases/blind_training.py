"""Short training loops for a residual MLP classifier, in torch and in JAX."""

import numpy as np
import torch
import torch.nn.functional as F

STEPS, BATCH, FEATURES, HIDDEN, CLASSES = 5, 24, 16, 32, 6
LR, BETAS, EPS, DECAY = 1e-2, (0.9, 0.999), 1e-8, 0.01


def problem():
    rng = np.random.default_rng(7)
    shapes = {"stem": (FEATURES, HIDDEN), "block": (HIDDEN, HIDDEN), "head": (HIDDEN, CLASSES)}
    weights = {k: rng.normal(0, s[0] ** -0.5, s).astype(np.float32) for k, s in shapes.items()}
    inputs = rng.normal(size=(STEPS, BATCH, FEATURES)).astype(np.float32)
    return weights, inputs, (inputs @ rng.normal(size=(FEATURES, CLASSES))).argmax(-1)


def setup(dtype):
    weights, inputs, labels = problem()
    dtype = getattr(torch, dtype)
    params = {k: torch.tensor(w, dtype=dtype, requires_grad=True) for k, w in weights.items()}
    return params, zip(torch.tensor(inputs, dtype=dtype), torch.tensor(labels), strict=True)


def forward(params, x):
    h = torch.tanh(x @ params["stem"])
    h = h + F.silu(h @ params["block"])
    return h @ params["head"]


def criterion(logits, y):
    return F.cross_entropy(logits, y, label_smoothing=0.1)


def detached(params):
    return {name: p.detach() for name, p in params.items()}


def whole_batch(params, x, y):
    criterion(forward(params, x), y).backward()


def weighted_micro_batches(params, x, y):
    for xs, ys in zip(x.split(10), y.split(10), strict=True):
        loss = criterion(forward(params, xs), ys) * (len(xs) / len(x))
        loss.backward()


def averaged_micro_batches(params, x, y):
    chunks = list(zip(x.split(10), y.split(10), strict=True))
    for xs, ys in chunks:
        loss = criterion(forward(params, xs), ys) / len(chunks)  # planted: training_uneven_accumulation
        loss.backward()


def soft_targets(params, x, y):
    log_probs = forward(params, x).log_softmax(-1)
    hot = F.one_hot(y, CLASSES).to(log_probs.dtype)
    targets = 0.9 * hot + 0.1 / (CLASSES - 1) * (1 - hot)  # planted: training_smoothing_mass
    (-(targets * log_probs).sum(-1).mean()).backward()


def fit(dtype, backward):
    params, batches = setup(dtype)
    optimiser = torch.optim.SGD(params.values(), lr=0.1, momentum=0.9)
    for x, y in batches:
        optimiser.zero_grad()
        backward(params, x, y)
        optimiser.step()
    return detached(params)


def sgd(dtype="float32"):
    return fit(dtype, whole_batch)


def sgd_weighted(dtype="float32"):
    return fit(dtype, weighted_micro_batches)


def sgd_averaged(dtype="float32"):
    return fit(dtype, averaged_micro_batches)


def sgd_soft_targets(dtype="float32"):
    return fit(dtype, soft_targets)


def adamw(dtype="float32"):
    params, batches = setup(dtype)
    optimiser = torch.optim.AdamW(params.values(), LR, BETAS, EPS, DECAY)
    for x, y in batches:
        optimiser.zero_grad()
        whole_batch(params, x, y)
        optimiser.step()
    return detached(params)


def fit_adam(dtype, update):
    params, batches = setup(dtype)
    moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in params.values()]
    for step, (x, y) in enumerate(batches, 1):
        grads = torch.autograd.grad(criterion(forward(params, x), y), list(params.values()))
        with torch.no_grad():
            for p, g, (m, v) in zip(params.values(), grads, moments, strict=True):
                m.copy_(BETAS[0] * m + (1 - BETAS[0]) * g)
                v.copy_(BETAS[1] * v + (1 - BETAS[1]) * g * g)
                update(p, m, v, 1 - BETAS[0] ** step, 1 - BETAS[1] ** step)
    return detached(params)


def textbook_update(p, m, v, bias1, bias2):
    p -= LR * (m / bias1 / ((v / bias2).sqrt() + EPS) + DECAY * p)


def folded_update(p, m, v, bias1, bias2):
    p.mul_(1 - LR * DECAY)
    denominator = v.sqrt() + EPS  # planted: training_adam_epsilon
    p.addcdiv_(m, denominator, value=-LR * bias2**0.5 / bias1)


def two_pass_update(p, m, v, bias1, bias2):
    direction = m / bias1 / ((v / bias2).sqrt() + EPS)
    p.copy_((p - LR * direction) * (1 - LR * DECAY))  # planted: training_decay_after_step


def adamw_textbook(dtype="float32"):
    return fit_adam(dtype, textbook_update)


def adamw_folded(dtype="float32"):
    return fit_adam(dtype, folded_update)


def adamw_two_pass(dtype="float32"):
    return fit_adam(dtype, two_pass_update)


def fit_jax(dtype, accumulate):
    import jax
    import jax.numpy as jnp

    def loss(params, x, y):
        h = jnp.tanh(x @ params["stem"])
        h = h + jax.nn.silu(h @ params["block"])
        targets = 0.9 * jax.nn.one_hot(y, CLASSES, dtype=dtype) + 0.1 / CLASSES
        return -(targets * jax.nn.log_softmax(h @ params["head"])).sum(-1).mean()

    weights, inputs, labels = problem()
    params = {name: jnp.asarray(w, dtype) for name, w in weights.items()}
    velocity = jax.tree.map(jnp.zeros_like, params)
    for x, y in zip(inputs, labels, strict=True):
        grads = jax.grad(loss)(params, jnp.asarray(x, dtype), y)
        velocity = jax.tree.map(accumulate, velocity, grads)
        params = jax.tree.map(lambda p, v: p - 0.1 * v, params, velocity)
    return params


def heavy_ball(velocity, grad):
    return 0.9 * velocity + grad


def moving_average(velocity, grad):
    return 0.9 * velocity + (1 - 0.9) * grad  # planted: training_damped_momentum


def sgd_jax(dtype="float32"):
    return fit_jax(dtype, heavy_ball)


def sgd_jax_averaged(dtype="float32"):
    return fit_jax(dtype, moving_average)


CASES = [
    {
        "name": "training_accumulation",
        "a": "sgd",
        "b": "sgd_weighted",
        "kind": "rewrite",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "training_textbook_adamw",
        "a": "adamw",
        "b": "adamw_textbook",
        "kind": "rewrite",
        "frameworks": ["torch"],
    },
    {"name": "training_jax_port", "a": "sgd", "b": "sgd_jax", "kind": "rewrite", "frameworks": ["torch", "jax"]},
    {"name": "training_uneven_accumulation", "a": "sgd", "b": "sgd_averaged", "kind": "bug", "frameworks": ["torch"]},
    {
        "name": "training_smoothing_mass",
        "a": "sgd",
        "b": "sgd_soft_targets",
        "kind": "bug",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {"name": "training_adam_epsilon", "a": "adamw", "b": "adamw_folded", "kind": "bug", "frameworks": ["torch"]},
    {
        "name": "training_decay_after_step",
        "a": "adamw",
        "b": "adamw_two_pass",
        "kind": "bug",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "training_damped_momentum",
        "a": "sgd",
        "b": "sgd_jax_averaged",
        "kind": "bug",
        "frameworks": ["torch", "jax"],
    },
]
