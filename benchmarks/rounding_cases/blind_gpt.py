"""A GPT-2 style and a Llama style decoder in torch, with inference optimisations."""

import math

import torch
import torch.nn.functional as F
from torch import nn

VOCAB, WIDTH, HEADS, LAYERS, LENGTH = 96, 64, 4, 3, 24
HEAD_DIM = WIDTH // HEADS
KV_HEADS = 2


def split_heads(x):
    return x.unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2)


def merge_heads(x):
    return x.transpose(1, 2).flatten(2)


def causal_mask(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)


def eager_attention(q, k, v):
    scores = q @ k.transpose(-2, -1) / math.sqrt(HEAD_DIM)
    scores = scores.masked_fill(~causal_mask(q.size(2), k.size(2)), -math.inf)
    return scores.softmax(-1) @ v


def library_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def score_tiles(q, k, v, tile=8):
    mask = causal_mask(q.size(2), k.size(2))
    q = q * HEAD_DIM**-0.5
    for start in range(0, k.size(2), tile):
        span = slice(start, start + tile)
        scores = q @ k[:, :, span].mT
        yield scores.masked_fill(~mask[:, span], -math.inf), v[:, :, span]


def online_attention(q, k, v):
    peak = torch.full_like(q[..., :1], -math.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(q)
    for scores, values in score_tiles(q, k, v):
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
        decay = (peak - new_peak).exp()
        p = (scores - new_peak).exp()
        total = total * decay + p.sum(-1, keepdim=True)
        out = out * decay + p @ values
        peak = new_peak
    return out / total


def streaming_attention(q, k, v):
    peak = torch.full_like(q[..., :1], -math.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(q)
    for scores, values in score_tiles(q, k, v):
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
        decay = (peak - new_peak).exp()
        p = (scores - new_peak).exp()
        total = total + p.sum(-1, keepdim=True)  # planted: gpt_tile_denominator
        out = out * decay + p @ values
        peak = new_peak
    return out / total


class FastGELU(nn.Module):
    def forward(self, x):
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
        return 0.5 * x * (1 + torch.tanh(inner))  # planted: gpt_gelu_tanh


class ExportableLayerNorm(nn.LayerNorm):
    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        var = x.var(-1, keepdim=True)  # planted: gpt_sample_variance
        return (x - mean) * torch.rsqrt(var + self.eps) * self.weight + self.bias


class Block(nn.Module):
    def __init__(self, attend, norm, act):
        super().__init__()
        self.attend = attend
        self.ln_1, self.ln_2 = norm(WIDTH), norm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.proj = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), act(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x, cache=None):
        q, k, v = map(split_heads, self.qkv(self.ln_1(x)).chunk(3, -1))
        if cache is not None:
            if cache:
                k, v = torch.cat([cache["k"], k], 2), torch.cat([cache["v"], v], 2)
            cache.update(k=k, v=v)
        x = x + self.proj(merge_heads(self.attend(q, k, v)))
        return x + self.mlp(self.ln_2(x))


class GPT(nn.Module):
    def __init__(self, attend=eager_attention, norm=nn.LayerNorm, act=nn.GELU):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCAB, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.ModuleList(Block(attend, norm, act) for _ in range(LAYERS))
        self.ln_f = nn.LayerNorm(WIDTH)

    def forward(self, ids, start=0, caches=(None,) * LAYERS):
        x = self.wte(ids) + self.wpe(torch.arange(start, start + ids.size(1)))
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, cache)
        return F.linear(self.ln_f(x), self.wte.weight)


def initialise(model, dtype):
    gen = torch.Generator().manual_seed(0)
    model.requires_grad_(False)
    for name, p in model.named_parameters():
        p.copy_(torch.randn(p.shape, generator=gen) * 0.08)
        if p.ndim == 1 and name.endswith("weight"):
            p.add_(1)
    return model.to(getattr(torch, dtype)).eval()


def tokens():
    return torch.randint(VOCAB, (2, LENGTH), generator=torch.Generator().manual_seed(1))


def gpt(dtype="float32"):
    return initialise(GPT(), dtype)(tokens())


def gpt_sdpa(dtype="float32"):
    return initialise(GPT(attend=library_attention), dtype)(tokens())


def gpt_online(dtype="float32"):
    return initialise(GPT(attend=online_attention), dtype)(tokens())


def gpt_streaming(dtype="float32"):
    return initialise(GPT(attend=streaming_attention), dtype)(tokens())


def gpt_fast_gelu(dtype="float32"):
    return initialise(GPT(act=FastGELU), dtype)(tokens())


def gpt_exportable(dtype="float32"):
    return initialise(GPT(norm=ExportableLayerNorm), dtype)(tokens())


def gpt_cached(dtype="float32", prompt=20):
    model, ids = initialise(GPT(), dtype), tokens()
    caches = [{} for _ in range(LAYERS)]
    logits = [model(ids[:, :prompt], 0, caches)]
    for t in range(prompt, LENGTH):
        logits.append(model(ids[:, t : t + 1], t, caches))
    return torch.cat(logits, 1)


def gpt_incremental(dtype="float32", prompt=20):
    model, ids = initialise(GPT(), dtype), tokens()
    caches = [{} for _ in range(LAYERS)]
    logits = [model(ids[:, :prompt], 0, caches)]
    for token in ids[:, prompt:].split(1, dim=1):
        position = caches[0]["k"].size(2) - 1  # planted: gpt_cache_position
        logits.append(model(token, position, caches))
    return torch.cat(logits, 1)


def rotary(x):
    frequency = 10000.0 ** (-torch.arange(0, HEAD_DIM, 2, dtype=torch.float64) / HEAD_DIM)
    angle = torch.outer(torch.arange(x.size(2)), frequency)
    cos, sin = angle.cos().to(x.dtype), angle.sin().to(x.dtype)
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class RMSNorm(nn.Module):
    def __init__(self, width, eps=1e-5):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width)), eps

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps))


class FusedRMSNorm(RMSNorm):
    def forward(self, x):
        return F.rms_norm(x, (WIDTH,), self.weight, 1e-6)  # planted: llama_norm_epsilon


class LlamaBlock(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.attn_norm, self.mlp_norm = norm(WIDTH), norm(WIDTH)
        self.q, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, KV_HEADS * HEAD_DIM, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, 160, bias=False) for _ in range(2))
        self.down = nn.Linear(160, WIDTH, bias=False)

    def expand_kv(self, x):
        return x.repeat_interleave(HEADS // KV_HEADS, dim=1)

    def mlp(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))

    def forward(self, x):
        h = self.attn_norm(x)
        q = rotary(split_heads(self.q(h)))
        k = self.expand_kv(rotary(split_heads(self.k(h))))
        v = self.expand_kv(split_heads(self.v(h)))
        x = x + self.o(merge_heads(eager_attention(q, k, v)))
        return x + self.mlp(self.mlp_norm(x))


class TiledKVBlock(LlamaBlock):
    def expand_kv(self, x):
        return x.repeat(1, HEADS // KV_HEADS, 1, 1)  # planted: llama_kv_head_order


class ShardedBlock(LlamaBlock):
    def mlp(self, x, ranks=4):
        gates, ups = self.gate.weight.chunk(ranks), self.up.weight.chunk(ranks)
        downs = self.down.weight.chunk(ranks, dim=1)
        partials = [
            F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)
            for gate, up, down in zip(gates, ups, downs, strict=True)
        ]
        return sum(partials)


def run_llama(dtype, block=LlamaBlock, norm=RMSNorm):
    model = nn.Sequential(
        nn.Embedding(VOCAB, WIDTH),
        *(block(norm) for _ in range(LAYERS)),
        norm(WIDTH),
        nn.Linear(WIDTH, VOCAB, bias=False),
    )
    return initialise(model, dtype)(tokens())


def llama(dtype="float32"):
    return run_llama(dtype)


def llama_fused_norm(dtype="float32"):
    return run_llama(dtype, norm=FusedRMSNorm)


def llama_tiled_kv(dtype="float32"):
    return run_llama(dtype, block=TiledKVBlock)


def llama_sharded(dtype="float32"):
    return run_llama(dtype, block=ShardedBlock)


CASES = [
    {"name": "gpt_sdpa", "a": "gpt", "b": "gpt_sdpa", "kind": "rewrite", "frameworks": ["torch"]},
    {
        "name": "gpt_online_softmax",
        "a": "gpt",
        "b": "gpt_online",
        "kind": "rewrite",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {"name": "gpt_kv_cache", "a": "gpt", "b": "gpt_cached", "kind": "rewrite", "frameworks": ["torch"]},
    {
        "name": "llama_tensor_parallel",
        "a": "llama",
        "b": "llama_sharded",
        "kind": "rewrite",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "gpt_tile_denominator",
        "a": "gpt",
        "b": "gpt_streaming",
        "kind": "bug",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "gpt_gelu_tanh",
        "a": "gpt",
        "b": "gpt_fast_gelu",
        "kind": "bug",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "gpt_sample_variance",
        "a": "gpt",
        "b": "gpt_exportable",
        "kind": "bug",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {"name": "gpt_cache_position", "a": "gpt", "b": "gpt_incremental", "kind": "bug", "frameworks": ["torch"]},
    {
        "name": "llama_norm_epsilon",
        "a": "llama",
        "b": "llama_fused_norm",
        "kind": "bug",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {"name": "llama_kv_head_order", "a": "llama", "b": "llama_tiled_kv", "kind": "bug", "frameworks": ["torch"]},
]
