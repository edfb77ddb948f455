"""A small GPT. Each case replaces one part of it."""

import math

import torch
from torch import nn
from torch.nn import functional as F

WIDTH, HEADS, LAYERS, VOCABULARY, LENGTH = 32, 4, 3, 61, 12
HEAD = WIDTH // HEADS


def heads(x):
    return x.unflatten(-1, (HEADS, HEAD)).transpose(1, 2)


def attention(q, k, v):
    scores = q @ k.mT / math.sqrt(HEAD)
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    scores = scores.masked_fill(future, -math.inf)
    return scores.softmax(-1) @ v


def norm(x, layer):
    return layer(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.after = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x, attention=attention, norm=norm, activation=F.gelu, heads=heads):
        q, k, v = map(heads, self.qkv(norm(x, self.before)).chunk(3, -1))
        x = x + self.out(attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(activation(self.up(norm(x, self.after))))


def build(dtype):
    torch.manual_seed(0)
    parts = nn.ModuleList([nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(64, WIDTH), *(Block() for _ in range(LAYERS))])
    for name, parameter in parts.named_parameters():
        if "before" in name or "after" in name:
            parameter.data += 0.1 * torch.randn(WIDTH)
    return parts.to(getattr(torch, dtype)).requires_grad_(False), torch.randint(VOCABULARY, (3, LENGTH))


def forward(parts, ids, positions=None, only_in=None, **changes):
    tokens, places, *blocks = parts
    x = tokens(ids) + places(torch.arange(ids.shape[1]) if positions is None else positions)
    for number, block in enumerate(blocks):
        x = block(x, **changes) if only_in in (None, number) else block(x)
    return x @ tokens.weight.T


def reference(dtype="float32"):
    return forward(*build(dtype))


def fused_attention(dtype="float32"):
    return forward(*build(dtype), attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True))


def spelt_out_norm(dtype="float32"):
    def norm(x, layer):
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.pow(2).mean(-1, keepdim=True)
        return centred * torch.rsqrt(variance + 1e-5) * layer.weight + layer.bias

    return forward(*build(dtype), norm=norm)


def row_by_row(dtype="float32"):
    parts, ids = build(dtype)
    return torch.cat([forward(parts, row[None]) for row in ids])


def decode(parts, ids, place_of):
    tokens, places, *blocks = parts
    caches, logits = [([], []) for _ in blocks], []
    for step in range(LENGTH):
        x = tokens(ids[:, step : step + 1]) + place_of(places, step)
        for block, (keys, values) in zip(blocks, caches, strict=True):

            def cached(q, k, v, keys=keys, values=values):
                keys.append(k)
                values.append(v)
                return F.scaled_dot_product_attention(q, torch.cat(keys, 2), torch.cat(values, 2))

            x = block(x, attention=cached)
        logits.append(x @ tokens.weight.T)
    return torch.cat(logits, 1)


def kv_cache(dtype="float32"):
    return decode(*build(dtype), lambda places, step: places(torch.arange(step, step + 1)))


def cache_forgets_position(dtype="float32"):
    def place_of(places, step):
        return places(torch.arange(1))  # planted: cache_forgets_position

    return decode(*build(dtype), place_of)


def epsilon_in_one_norm(dtype="float32"):
    def norm(x, layer):
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.pow(2).mean(-1, keepdim=True)
        scale = torch.rsqrt(variance + 1.1e-5)  # planted: epsilon_in_one_norm
        return centred * scale * layer.weight + layer.bias

    return forward(*build(dtype), only_in=1, norm=norm)


def unbiased_variance(dtype="float32"):
    def norm(x, layer):
        centred = x - x.mean(-1, keepdim=True)
        variance = x.var(-1, keepdim=True)  # planted: unbiased_variance
        return centred / (variance + 1e-5).sqrt() * layer.weight + layer.bias

    return forward(*build(dtype), norm=norm)


def epsilon_outside_root(dtype="float32"):
    def norm(x, layer):
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.square().mean(-1, keepdim=True)
        deviation = variance.sqrt() + 1e-5  # planted: epsilon_outside_root
        return centred / deviation * layer.weight + layer.bias

    return forward(*build(dtype), norm=norm)


def tanh_gelu(dtype="float32"):
    def activation(x):
        return F.gelu(x, approximate="tanh")  # planted: tanh_gelu

    return forward(*build(dtype), only_in=2, activation=activation)


def scale_by_width(dtype="float32"):
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=WIDTH**-0.5)  # planted: scale_by_width

    return forward(*build(dtype), attention=attention)


def scale_dropped(dtype="float32"):
    def attention(q, k, v):
        scores = q @ k.mT  # planted: scale_dropped
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, -math.inf)
        return scores.softmax(-1) @ v

    return forward(*build(dtype), attention=attention)


def mask_sees_next(dtype="float32"):
    def attention(q, k, v):
        scores = q @ k.mT / math.sqrt(HEAD)
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(2)  # planted: mask_sees_next
        scores = scores.masked_fill(future, -math.inf)
        return scores.softmax(-1) @ v

    return forward(*build(dtype), attention=attention)


def heads_by_reshape(dtype="float32"):
    def heads(x):
        return x.reshape(len(x), HEADS, LENGTH, HEAD)  # planted: heads_by_reshape

    return forward(*build(dtype), heads=heads)


def positions_from_one(dtype="float32"):
    positions = torch.arange(1, LENGTH + 1)  # planted: positions_from_one
    return forward(*build(dtype), positions)


def _case(function, kind, dtype):
    names = {"name": function.__name__, "a": "reference", "b": function.__name__}
    return {**names, "kind": kind, "frameworks": ["torch"], "kwargs": {"dtype": dtype}}


CASES = [
    _case(fused_attention, "rewrite", "bfloat16"),
    _case(spelt_out_norm, "rewrite", "float32"),
    _case(row_by_row, "rewrite", "float32"),
    _case(kv_cache, "rewrite", "bfloat16"),
    _case(cache_forgets_position, "bug", "float32"),
    _case(epsilon_in_one_norm, "bug", "float32"),
    _case(unbiased_variance, "bug", "bfloat16"),
    _case(epsilon_outside_root, "bug", "bfloat16"),
    _case(tanh_gelu, "bug", "bfloat16"),
    _case(scale_by_width, "bug", "float32"),
    _case(scale_dropped, "bug", "float32"),
    _case(mask_sees_next, "bug", "bfloat16"),
    _case(heads_by_reshape, "bug", "float32"),
    _case(positions_from_one, "bug", "float32"),
]
