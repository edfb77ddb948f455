"""Random ops. Each takes one 64-bit key from torch's generator, and `arithmetic.exact.random` makes the elements.

The keys are the outputs of the CPU's Mersenne Twister, whatever the device, so seeding, saving and restoring the
generator work as usual.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from repro_audit.arithmetic.exact import random
from repro_audit.arithmetic.exact.rounding import FORMATS
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert, name_of
from repro_audit.frameworks.torch.exact.sorting import topk
from repro_audit.frameworks.torch.exact.table import Formula, divide, evaluate, formula, widen, widened, working

# A GPU generator's offset moves in steps of this size.
_OFFSET_STEP = 4


def next_key(generator: Any) -> int:
    position = 0
    if generator is not None and generator.device.type != "cpu":
        # Its offset counts the keys that it gave. The next is the one that a CPU generator with its seed would give.
        position = generator.get_offset() // _OFFSET_STEP
        generator.set_offset((position + 1) * _OFFSET_STEP)
        generator = torch.Generator("cpu").manual_seed(generator.initial_seed())
    return int(torch.empty(position + 1, dtype=torch.int64, device="cpu").random_(generator=generator)[-1])


def _draw(like: Tensor, generator: Any, transform: Callable[[Tensor], Tensor], dtype: Any = None) -> Tensor:
    return random.draw(XP, next_key(generator), like, name_of(dtype or like.dtype), transform)


def _draw_floats(like: Tensor, generator: Any, transform: Callable[[Tensor, Any], Tensor]) -> Tensor:
    """`transform` also gets the dtype to work in."""
    dtype = working(like.dtype)
    return _draw(like, generator, lambda words: convert(transform(words, dtype), like.dtype))


@formula("uniform")
def _uniform(x: Tensor, low: float = 0, high: float = 1, generator: Any = None) -> Tensor:
    if x.is_complex():
        return torch.view_as_complex(_uniform(torch.view_as_real(x), low, high, generator))
    working(x.dtype)
    if not low <= high:
        raise RuntimeError(f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    return _draw(x, generator, lambda words: random.uniform(XP, words, low, high, name_of(x.dtype)))


@formula("normal_ normal_functional")
def _normal(x: Tensor, mean: float = 0, std: float = 1, generator: Any = None) -> Tensor:
    if not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    if x.is_complex():
        return torch.view_as_complex(_normal(torch.view_as_real(x), mean, std * math.sqrt(0.5), generator))
    return _draw_floats(x, generator, lambda words, dtype: random.normal(XP, words).to(dtype) * std + mean)


@formula("normal")
def _normal_of(mean: Any, std: Any = 1, size: Any = None, generator: Any = None, **options: Any) -> Tensor:
    if size is not None:
        return _normal(torch.empty(size, **options), mean, std, generator)
    like = torch.broadcast_tensors(*(x for x in (mean, std) if isinstance(x, torch.Tensor)))[0]
    return convert(_normal(widen(like), generator=generator) * widen(std) + widen(mean), like.dtype)


@formula("exponential")
def _exponential(x: Tensor, rate: float = 1, generator: Any = None) -> Tensor:
    return _draw_floats(x, generator, lambda words, dtype: divide(random.exponential(XP, words).to(dtype), rate))


@widened("log_normal")
def _log_normal(x: Tensor, mean: float = 1, std: float = 2, generator: Any = None) -> Tensor:
    return evaluate("exp", _normal(x, mean, std, generator))


@widened("cauchy")
def _cauchy(x: Tensor, median: float = 0, sigma: float = 1, generator: Any = None) -> Tensor:
    return evaluate("tan", (_uniform(x, generator=generator) - 0.5) * math.pi) * sigma + median


@formula("geometric")
def _geometric(x: Tensor, p: float, generator: Any = None) -> Tensor:
    rate = -evaluate("log1p", x.new_full((), -p, dtype=torch.float32))
    return _draw(x, generator, lambda words: convert((random.exponential(XP, words) / rate).ceil(), x.dtype))


@formula("bernoulli")
def _bernoulli(x: Tensor, p: Any = None, generator: Any = None) -> Tensor:
    """With no `p`, `x` holds the probabilities."""
    p = x if p is None else p
    if not (((p >= 0) & (p <= 1)).all() if isinstance(p, torch.Tensor) else 0 <= p <= 1):
        raise RuntimeError("bernoulli expects all probabilities to be in [0, 1]")
    if isinstance(p, torch.Tensor):
        return (_draw(x, generator, lambda words: random.unit(XP, words), torch.float64) < p.to(x.device)).to(x.dtype)
    return _draw(x, generator, lambda words: random.top_bits(words, 53) < math.ceil(p * 2**53))


formula("bernoulli_")(lambda x, p=0.5, generator=None: _bernoulli(x, p, generator))


@formula("random")
def _random(x: Tensor, *bounds: int | None, generator: Any = None) -> Tensor:
    low, high = (0, None, *bounds)[-2:] if len(bounds) == 2 else (0, bounds[0] if bounds else None)
    if high is None and x.is_floating_point():
        high = (1 << FORMATS[name_of(x.dtype)][0]) + 1
    elif high is None:
        high = 2 if x.dtype is torch.bool else torch.iinfo(x.dtype).max + 1
    if low is None or low >= high:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    return _draw(x, generator, lambda words: convert(random.integers(words, low, high), x.dtype))


def _enter_factory(name: str, fill: Formula, default: Any = None) -> None:
    def by_size(*args: Any, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
        return fill(torch.empty(args[-1], dtype=dtype or default, **options), *args[:-1], generator=generator)

    def like(x: Tensor, *args: Any, generator: Any = None, **options: Any) -> Tensor:
        result = torch.empty_like(x, **options)
        return result.copy_(fill(result, *map(int, args), generator=generator))

    formula(name)(by_size)
    formula(f"{name}_like")(like)


_enter_factory("rand", _uniform)
_enter_factory("randn", _normal)
_enter_factory("randint", _random, torch.int64)


@formula("randperm")
def _randperm(count: int, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    words = _draw(torch.empty(count, dtype=torch.int64, **options), generator, lambda words: words)
    return convert(XP.argsort(words), dtype or torch.int64)


@formula("multinomial")
def _multinomial(weights: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Tensor:
    peak = weights.amax(-1, keepdim=True)
    if not ((peak > 0) & (peak < math.inf)).all() or (weights < 0).any():
        raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0, or sums to 0")
    shares = weights.double() / peak.double()
    if count > 1 and not replacement:
        return topk(shares / _exponential(shares, generator=generator), count)[1]
    # As integers, the weights add up alike in any order.
    ends = (shares * 2.0 ** (62 - weights.shape[-1].bit_length())).long().cumsum(-1)
    fractions = _uniform(shares.new_empty((*weights.shape[:-1], count)), generator=generator)
    points = torch.minimum((fractions * ends[..., -1:].double()).long(), ends[..., -1:] - 1)
    return torch.searchsorted(ends.contiguous(), points, right=True)


@widened("native_dropout")
def _dropout(x: Tensor, p: float, training: bool | None) -> tuple[Tensor, Tensor]:
    p = 0 if training is False else p
    kept = _bernoulli(torch.empty_like(x, dtype=torch.bool), 1 - p) if p else torch.ones_like(x, dtype=torch.bool)
    return _dropout_backward(x, kept, 1 / (1 - p) if p < 1 else 0), kept


@widened("native_dropout_backward")
def _dropout_backward(grad: Tensor, kept: Tensor, scale: float) -> Tensor:
    return grad * kept * scale


def truncated_normal(x: Tensor, mean: float, std: float, low: float, high: float, generator: Any = None) -> Tensor:
    """In place of `nn.init.trunc_normal_`, whose algorithm changes between releases. Its ops go through the mode."""
    if x.is_meta:
        return x
    with torch.no_grad():
        ends = torch.tensor([(low - mean) / std, (high - mean) / std], dtype=torch.float64, device="cpu")
        least, greatest = (ends * math.sqrt(0.5)).erf().tolist()
        values = torch.empty_like(x, dtype=working(x.dtype)).uniform_(least, greatest, generator=generator)
        # The lower end may be drawn. Where it rounds to -1, its erfinv is infinite.
        values = values.clamp(min=max(least, 2.0**-24 - 1)).erfinv() * (std * math.sqrt(2)) + mean
        return x.copy_(values.clamp(low, high))
