"""A normalised attention block in bfloat16, and two rewrites of it. One has a bug. Needs torch.

repro-audit explain examples/rewrite.py:original -b target=examples/rewrite.py:fused
repro-audit explain examples/rewrite.py:original -b target=examples/rewrite.py:tidied
"""

import torch
from torch.nn import functional


def tokens():
    return torch.randn(1, 64, 32, generator=torch.Generator().manual_seed(0)).bfloat16()


def original():
    x = functional.layer_norm(tokens(), [32], eps=1e-5)
    return (x @ x.mT / 32**0.5).softmax(-1) @ x


def fused():
    x = functional.layer_norm(tokens(), [32], eps=1e-5)
    return functional.scaled_dot_product_attention(x, x, x)


def tidied():
    x = functional.layer_norm(tokens(), [32], eps=1e-6)
    return functional.scaled_dot_product_attention(x, x, x)
