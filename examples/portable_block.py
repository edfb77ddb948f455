"""One transformer block whose bits are the same on every x86-64 machine with AVX2, under the `portable` profile.

repro-audit check
"""

import torch
from torch.nn import functional

TOKENS, WIDTH = 24, 64


def weights(*shape: int, generator: torch.Generator) -> torch.Tensor:
    """Integers scaled by a power of two. `torch.randn` goes through log and sin, whose last bits vary."""
    return torch.randint(-(1 << 20), 1 << 20, shape, generator=generator) / (1 << 23)


def forward() -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(1)
    x = functional.layer_norm(weights(TOKENS, WIDTH, generator=generator), (WIDTH,))
    query, key, value = (x @ weights(WIDTH, 3 * WIDTH, generator=generator)).chunk(3, dim=1)
    attention = (query @ key.T / 8).softmax(dim=1)
    x = x + attention @ value
    x = x / (x * x).mean(dim=1, keepdim=True).sqrt()
    hidden = functional.silu(x @ weights(WIDTH, 4 * WIDTH, generator=generator))
    return {"attention": attention, "output": x + hidden @ weights(4 * WIDTH, WIDTH, generator=generator)}
