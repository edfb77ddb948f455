"""Gamma, Dirichlet, binomial and Poisson samples, and the derivatives of `lgamma` that their densities need."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm, functions, random
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert, name_of
from repro_audit.frameworks.torch.exact.pointwise import reciprocal
from repro_audit.frameworks.torch.exact.sampling import next_key
from repro_audit.frameworks.torch.exact.table import apply_pointwise, evaluate, formula, pointwise, total, widened

# The Bernoulli numbers B2, B4, ... of the asymptotic series, which reach float64's precision from _LARGE on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_LARGE = 12


def _keys(generator: Any) -> Iterator[int]:
    """An op takes one key from the generator. Its further rounds count down from that key."""
    return itertools.count(next_key(generator), -1)


def _draw(like: Tensor, keys: Iterator[int], transform: Callable[..., Tensor]) -> Tensor:
    return random.draw(XP, next(keys), like, "float64", lambda words: transform(XP, words))


def _rough(name: str, x: Tensor) -> Tensor:
    """A function of float64 values to float32's precision, which is ample for a sample, and quick."""
    return functions.evaluate(XP, name, x, dtype="float32").double()


def _gamma(shapes: Tensor, keys: Iterator[int]) -> Tensor:
    """Marsaglia and Tsang's method, for float64 shapes from 1 up. Each round draws for those not yet accepted."""
    modes = shapes.reshape(-1) - 1 / 3
    result, waiting = modes.clone(), modes.isfinite().nonzero()[:, 0]
    while len(waiting):
        mode = modes[waiting]
        normal = _draw(mode, keys, random.normal)
        step = normal / evaluate("sqrt", mode * 9)
        cube = (step + 1) * (step + 1) * (step + 1)
        result[waiting] = mode * cube
        # The logarithm of the chance of acceptance. Its terms cancel for a large shape, where the series is used.
        series = -normal * normal * step * step * (1 / 12 - step * (1 / 15))
        chance = torch.where(step.abs() < 0.01, series, normal * normal * 0.5 + mode * (1 - cube + _rough("log", cube)))
        waiting = waiting[~(-_draw(mode, keys, random.exponential) < chance)]
    return result.reshape(shapes.shape)


def _log_gamma(shapes: Tensor, generator: Any) -> tuple[Tensor, Tensor]:
    """Samples for any positive shapes, as a factor and the logarithm of another, which alone could underflow."""
    keys, shapes = _keys(generator), shapes.double()
    if (shapes < 0).any():
        raise RuntimeError("the shape of a gamma distribution must not be negative")
    is_small = shapes < 1
    return _gamma(shapes + is_small, keys), torch.where(
        is_small, -_draw(shapes, keys, random.exponential) / shapes, 0.0
    )


@widened("_standard_gamma")
def _standard_gamma(shapes: Tensor, generator: Any = None) -> Tensor:
    factors, logarithms = _log_gamma(shapes, generator)
    return (factors * _rough("exp", logarithms)).clamp(min=torch.finfo(shapes.dtype).tiny)


@widened("_sample_dirichlet")
def _dirichlet(shapes: Tensor, generator: Any = None) -> Tensor:
    factors, logarithms = _log_gamma(shapes, generator)
    weights, limits = factors * _rough("exp", logarithms - logarithms.amax(-1, True)), torch.finfo(shapes.dtype)
    return (weights / total(weights, [-1])).clamp(limits.tiny, 1 - limits.eps / 2)


def _binomial(trials: Tensor, chances: Tensor, keys: Iterator[int]) -> Tensor:
    """The median of the trials' uniform numbers has a beta distribution, and settles half of them at once."""
    successes = torch.zeros_like(trials)
    while (is_open := (trials >= 1) & trials.isfinite()).any():
        rank = ((trials + 1) * 0.5).floor()
        below, above = (_gamma(torch.where(is_open, count, 1.0), keys) for count in (rank, trials + 1 - rank))
        median = below / (below + above)
        succeeds = is_open & (median <= chances)
        successes += torch.where(succeeds, rank, 0.0)
        trials = torch.where(succeeds, trials - rank, rank - 1)
        chances = torch.where(succeeds, (chances - median) / (1 - median), chances / median)
    return successes


@widened("binomial")
def _sample_binomial(trials: Tensor, chances: Tensor, generator: Any = None) -> Tensor:
    trials, chances = torch.broadcast_tensors(trials.double().floor(), chances.double())
    return _binomial(trials, chances, _keys(generator))


@widened("poisson")
def _poisson(rates: Tensor, generator: Any = None) -> Tensor:
    """The arrivals within a time. That of the nth has a gamma distribution, and those before it are uniform."""
    if not ((rates >= 0) & (rates < math.inf)).all():
        raise RuntimeError("invalid Poisson rate, expected rate to be non-negative and finite")
    keys, left = _keys(generator), rates.double()
    arrivals, trials, chances = (torch.zeros_like(left) for _ in range(3))
    while (is_open := left > 0).any():
        batch = (left * 0.875).floor().clamp(min=1)
        time = _gamma(batch, keys)
        is_last = is_open & (time >= left)
        trials, chances = torch.where(is_last, batch - 1, trials), torch.where(is_last, left / time, chances)
        arrivals += torch.where(time < left, batch, 0.0)
        left = left - time
    return arrivals + _binomial(trials, chances, keys)


def _polygamma(order: int, x: Tensor) -> Tensor:
    """Digamma or trigamma: the series at a raised argument, and the reflection for a negative one."""
    if order > 1:
        raise NoExactForm("it covers the orders 0 and 1")
    wide, dtype = x.double(), name_of(x.dtype)
    raised, result = torch.where(wide < 0, 1 - wide, wide), torch.zeros_like(wide)
    for _ in range(_LARGE):
        result += reciprocal(raised * raised) if order else -reciprocal(raised)
        raised += 1
    inverse, series = reciprocal(raised), torch.zeros_like(wide)
    for n, number in reversed(list(enumerate(_BERNOULLI, 1))):
        series = (series + (number if order else number / (2 * n))) * inverse * inverse
    if order:
        result += (series + 1 + inverse * 0.5) * inverse
    else:
        result += functions.evaluate(XP, "log", raised, dtype=dtype).double() - inverse * 0.5 - series
    if not (wide < 0).any():
        return convert(result, x.dtype)
    turns = functions.evaluate(XP, "sin" if order else "tan", (wide - wide.round()) * math.pi, dtype=dtype).double()
    pole = reciprocal(turns) * math.pi
    reflected = pole * pole - result if order else torch.where(turns == 0, math.nan, result - pole)
    return convert(torch.where(wide < 0, reflected, result), x.dtype)


pointwise("digamma", makes_floats=True)(lambda x: _polygamma(0, x))
formula("polygamma")(lambda order, x: apply_pointwise(lambda x: _polygamma(order, x), 1, True, x))
formula("polygamma_")(lambda x, order: apply_pointwise(lambda x: _polygamma(order, x), 1, True, x))
