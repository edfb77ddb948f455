"""Shadows of random numbers.

torch turns its generator's bits into floats with other last bits on each instruction set. So where it can, the shadow
repeats the draw in float64 from the same bits, and is then the same on every CPU. Any other draw is copied.
"""

import math
from typing import Any

import torch

from repro_audit.frameworks.torch.shadow.memory import WIDE

_UNIFORM = ("uniform", "rand", "rand_like")
_NORMAL = ("normal", "randn", "randn_like")
_FROM_PROBABILITIES = (torch.ops.aten.multinomial.default, torch.ops.aten.bernoulli.default)
# The kernel for normal numbers fills this many elements at a time.
_GROUP = 16


def generator_state(named: dict[str, Any], device: Any) -> Any:
    """A copy of the generator that the op is about to use, if that is the CPU's."""
    if torch.device(device).type != "cpu":
        return None
    return (named.get("generator") or torch.default_generator).clone_state()


def shadow_of_draw(
    func: Any, base: str, named: dict[str, Any], wide: dict[str, Any], results: list[Any], generator: Any
) -> list[Any] | None:
    """`named` and `wide` are the arguments and their shadows. None if it cannot follow shadows that it depends on."""
    result = results[0]
    if base == "native_dropout":
        kept = 1.0 - wide["p"] if wide["train"] is not False else 1.0
        return [wide["input"] * results[1] / (kept or 1.0), results[1].clone()]
    if generator is not None and result.is_floating_point() and result.dtype is not torch.float64:
        replayed = None
        if base in _UNIFORM:
            low, high = wide.get("from", 0.0), wide.get("to", 1.0)
            replayed = _uniform(result.numel(), generator).mul_(high - low).add_(low)
            replayed = replayed.as_strided(result.shape, result.stride()) if _is_dense(result) else None
        elif base in _NORMAL and result.is_contiguous():
            replayed = _normal(result.numel(), generator).view(result.shape)
            replayed = replayed.mul_(wide.get("std", 1.0)).add_(wide.get("mean", 0.0))
        if replayed is not None and (checked := _checked(replayed, result)) is not None:
            return [checked]
    if generator is not None and func in _FROM_PROBABILITIES:
        # Rounded shadows have the same bits on both sides, so a near tie falls the same way on both.
        others = {name: value for name, value in named.items() if name != "self"} | {"generator": generator}
        return [func(wide["self"].to(named["self"].dtype), **others).to(WIDE[result.dtype])]
    if any(isinstance(wide.get(name), torch.Tensor) for name in ("mean", "std", "input")) or "rrelu" in base:
        return None
    return [each.detach().to(WIDE[each.dtype], copy=True) for each in results]


def _uniform(count: int, generator: Any) -> Any:
    """Multiples of 2^-24, which need no rounding."""
    return torch.rand(count, generator=generator, dtype=torch.float32, device="cpu").double()


def _normal(count: int, generator: Any) -> Any:
    if count < _GROUP:
        return torch.randn(count, generator=generator, dtype=torch.float64, device="cpu")
    normal = _uniform(count, generator)
    _box_muller(normal[: count - count % _GROUP])
    if count % _GROUP:
        normal[-_GROUP:] = _box_muller(_uniform(_GROUP, generator))
    return normal


def _box_muller(uniform: Any) -> Any:
    first, second = uniform.view(-1, 2, _GROUP // 2).unbind(1)
    radius, angle = (1 - first).log_().mul_(-2).sqrt_(), second * (2 * math.pi)
    first.copy_(angle.cos().mul_(radius))
    second.copy_(angle.sin_().mul_(radius))
    return uniform


def _is_dense(tensor: Any) -> bool:
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return bool(span == tensor.numel())


def _checked(replayed: Any, result: Any) -> Any:
    """The replay, if it is the program's draw. It is not where a version of torch draws in another way."""
    if not result.numel():
        return replayed
    low, high = torch.aminmax(replayed)
    limit = 16 * torch.finfo(result.dtype).eps * max(-float(low), float(high))
    far = (replayed - result).abs_() > limit
    # A draw that rounds up to the end of its range is moved to the start.
    strays = int(far.count_nonzero())
    if strays > result.numel() // 16:
        return None
    return torch.where(far, result.detach().double(), replayed) if strays else replayed
