"""torch's own transformer encoder on a padded batch, with mean pooling."""

import torch
from torch import nn

LENGTHS = [9, 5, 7]


def build(dtype):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    parts = nn.ModuleList([nn.Embedding(50, 32), nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)])
    real = torch.arange(9) < torch.tensor(LENGTHS)[:, None]
    return *parts.to(getattr(torch, dtype)).requires_grad_(False), torch.randint(1, 50, (3, 9)) * real, real


def reference(dtype="float32"):
    embed, encoder, ids, real = build(dtype)
    states = encoder(embed(ids), src_key_padding_mask=~real)
    total = (states * real[..., None]).sum(1)
    return total / real.sum(1, keepdim=True)


def unpadded(dtype="float32"):
    embed, encoder, ids, _ = build(dtype)
    return torch.cat([encoder(embed(row[None, :length])).mean(1) for row, length in zip(ids, LENGTHS, strict=True)])


@torch.no_grad()
def nested_fast_path(dtype="float32"):
    embed, encoder, ids, real = build(dtype)
    encoder.use_nested_tensor = True
    states = encoder.eval()(embed(ids), src_key_padding_mask=~real)
    return states.sum(1) / real.sum(1, keepdim=True)


def mask_forgotten(dtype="float32"):
    embed, encoder, ids, real = build(dtype)
    states = encoder(embed(ids))  # planted: mask_forgotten
    total = (states * real[..., None]).sum(1)
    return total / real.sum(1, keepdim=True)


def pooled_over_padding(dtype="float32"):
    embed, encoder, ids, real = build(dtype)
    states = encoder(embed(ids), src_key_padding_mask=~real)
    total = (states * real[..., None]).sum(1)
    return total / ids.shape[1]  # planted: pooled_over_padding


def guarded_count(dtype="float32"):
    embed, encoder, ids, real = build(dtype)
    states = encoder(embed(ids), src_key_padding_mask=~real)
    total = (states * real[..., None]).sum(1)
    return total / (real.sum(1, keepdim=True) + 1e-6)  # planted: guarded_count


def _case(function, kind, dtype):
    names = {"name": function.__name__, "a": "reference", "b": function.__name__}
    return {**names, "kind": kind, "frameworks": ["torch"], "kwargs": {"dtype": dtype}}


CASES = [
    _case(unpadded, "rewrite", "bfloat16"),
    _case(nested_fast_path, "rewrite", "float32"),
    _case(mask_forgotten, "bug", "float32"),
    _case(pooled_over_padding, "bug", "bfloat16"),
    _case(guarded_count, "bug", "float32"),
]
