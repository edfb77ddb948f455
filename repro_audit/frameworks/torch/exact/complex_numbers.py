"""Complex arithmetic and FFTs. Each is a formula over the real and the imaginary parts."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm, fourier
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor
from repro_audit.frameworks.torch.exact.linear import bmm
from repro_audit.frameworks.torch.exact.table import (
    COMPLEX,
    FORMULAS,
    Formula,
    divide,
    evaluate,
    formula,
    promoted,
)

# A product of more factors than this would lose more than the logarithm does.
_GREATEST_POWER = 64


def _parts(x: Any, dtype: Any, device: Any) -> tuple[Tensor, Tensor]:
    if dtype is torch.complex32:
        raise NoExactForm("it works on complex32")
    # A matrix product gets a conjugate as a flag, which the ops in a formula would not see.
    x = torch.as_tensor(x, dtype=dtype, device=device).resolve_conj()
    return x.real, x.imag


def _enter(name: str, operands: int, of_parts: Formula) -> None:
    """`of_parts` gets each operand as its two parts, and returns two parts or one real tensor."""

    def run(*args: Any, **kwargs: Any) -> Tensor:
        dtype = promoted(args[:operands])
        device = next((x.device for x in args if isinstance(x, torch.Tensor) and not x.is_cpu), "cpu")
        result = of_parts(
            *(part for x in args[:operands] for part in _parts(x, dtype, device)), *args[operands:], **kwargs
        )
        return torch.complex(*result) if isinstance(result, tuple) else result

    formula(name, COMPLEX)(run)


def _times(a: Tensor, b: Tensor, c: Any, d: Any) -> tuple[Tensor, Tensor]:
    return a * c - b * d, a * d + b * c


def _plus(a: Tensor, b: Tensor, c: Tensor, d: Tensor, alpha: complex = 1) -> tuple[Tensor, Tensor]:
    c, d = _times(c, d, alpha.real, alpha.imag) if alpha.imag else (c * float(alpha.real), d * float(alpha.real))
    return a + c, b + d


def _over(a: Tensor, b: Tensor, c: Tensor, d: Tensor, rounding_mode: str | None = None) -> tuple[Tensor, Tensor]:
    """Smith's method, which squares nothing and so does not overflow early."""
    if rounding_mode:
        raise RuntimeError("a complex quotient cannot be rounded")
    is_flat = c.abs() >= d.abs()
    larger, smaller = torch.where(is_flat, c, d), torch.where(is_flat, d, c)
    ratio = torch.where(smaller == 0, 0.0, smaller / larger)
    size = larger + smaller * ratio
    real, imaginary = (
        torch.where(is_flat, a + b * ratio, a * ratio + b),
        torch.where(is_flat, b - a * ratio, b * ratio - a),
    )
    return real / size, imaginary / size


def _polar(size: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return size * evaluate("cos", angle), size * evaluate("sin", angle)


def _log(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return evaluate("log", evaluate("hypot", a, b)), evaluate("atan2", b, a)


def _direction(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    size = evaluate("hypot", a, b)
    return torch.where(size == 0, 0.0, a / size), torch.where(size == 0, 0.0, b / size)


def _power(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
    if not c.ndim and d == 0 and c.item() in range(_GREATEST_POWER + 1):
        result = torch.ones_like(a), torch.zeros_like(a)
        for _ in range(int(c)):
            result = _times(*result, a, b)
        return result
    size, angle = _times(*_log(a, b), c, d)
    is_zero = (a == 0) & (b == 0) & (c > 0)
    real, imaginary = _polar(evaluate("exp", size), angle)
    return real.masked_fill(is_zero, 0.0), imaginary.masked_fill(is_zero, 0.0)


def _bmm(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
    """Each part is one exact dot product of twice the length."""
    right = torch.cat([c, d], 1)
    return bmm(torch.cat([a, -b], 2), right), bmm(torch.cat([b, a], 2), right)


def _part_by_part(name: str, a: Tensor, b: Tensor, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    return tuple(FORMULAS[name](part, *args, dtype=dtype and dtype.to_real(), **kwargs) for part in (a, b))


_enter("add", 2, _plus)
_enter("sub", 2, lambda a, b, c, d, alpha=1: _plus(a, b, c, d, -alpha))
_enter("rsub", 2, lambda a, b, c, d, alpha=1: _plus(c, d, a, b, -alpha))
_enter("mul", 2, _times)
_enter("div", 2, _over)
_enter("pow", 2, _power)
_enter("reciprocal", 1, lambda a, b: _over(torch.ones_like(a), torch.zeros_like(a), a, b))
_enter("neg", 1, lambda a, b: (-a, -b))
_enter("abs", 1, lambda a, b: evaluate("hypot", a, b))
_enter("angle", 1, lambda a, b: evaluate("atan2", b, a))
_enter("sgn", 1, _direction)
_enter("exp", 1, lambda a, b: _polar(evaluate("exp", a), b))
_enter("log", 1, _log)
_enter("sqrt", 1, lambda a, b: _power(a, b, a.new_full((), 0.5), a.new_zeros(())))
_enter("bmm", 2, _bmm)
_enter("mm", 2, lambda *parts: tuple(x[0] for x in _bmm(*(part[None] for part in parts))))
_enter(
    "mv", 2, lambda a, b, c, d: tuple(x[0, :, 0] for x in _bmm(a[None], b[None], c[None, :, None], d[None, :, None]))
)
_enter("mean", 1, functools.partial(_part_by_part, "mean"))
_enter("cumsum", 1, functools.partial(_part_by_part, "cumsum"))
formula("polar")(lambda size, angle: torch.complex(*_polar(size, angle)))


@formula("addmm", COMPLEX)
def _addmm(bias: Tensor, a: Tensor, b: Tensor, beta: complex = 1, alpha: complex = 1) -> Tensor:
    product = COMPLEX["mul"](COMPLEX["mm"](a, b), alpha)
    return COMPLEX["add"](product, bias, alpha=beta) if beta else product


def _transformed(x: fourier.Pair, dims: Sequence[int], inverse: bool) -> fourier.Pair:
    for dim in dims:
        real, imaginary = fourier.transform(XP, (x[0].movedim(dim, -1), x[1].movedim(dim, -1)), inverse)
        x = real.movedim(-1, dim), imaginary.movedim(-1, dim)
    return x


def _normalized(part: Tensor, count: int, normalization: int, like: Tensor) -> Tensor:
    """torch's numbers for a normalisation are 0 for none, 1 for the root of the count, and 2 for the count."""
    if like.dtype.to_real() not in (torch.float32, torch.float64):
        raise NoExactForm("it takes float32 or float64")
    return divide(part, (1, math.sqrt(count), count)[normalization]).to(like.dtype.to_real()).contiguous()


@formula("_fft_c2c")
def _complex_to_complex(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    count, parts = math.prod(x.shape[dim] for dim in dims), _transformed((x.real, x.imag), dims, not forward)
    return torch.complex(*(_normalized(part, count, normalization, x) for part in parts))


@formula("_fft_r2c")
def _real_to_complex(x: Tensor, dims: Sequence[int], normalization: int, one_sided: bool) -> Tensor:
    length, count = x.shape[dims[-1]], math.prod(x.shape[dim] for dim in dims)
    parts = _transformed((x, torch.zeros_like(x)), dims[-1:], False)
    # The constant and the fastest wave of a real signal are real.
    for place in [0] if length % 2 else [0, length // 2]:
        parts[1].select(dims[-1], place).zero_()
    real, imaginary = (part.narrow(dims[-1], 0, length // 2 + 1 if one_sided else length) for part in parts)
    parts = _transformed((real, imaginary), dims[:-1], False)
    return torch.complex(*(_normalized(part, count, normalization, x) for part in parts))


@formula("_fft_c2r")
def _complex_to_real(x: Tensor, dims: Sequence[int], normalization: int, length: int) -> Tensor:
    real, imaginary = _transformed((x.real, x.imag), dims[:-1], True)
    # The upper half of a real signal's spectrum is the conjugate of the lower half, in reverse.
    places = torch.arange(length, device=x.device)
    mirrored = torch.minimum(places, length - places)
    real, imaginary = (part.movedim(dims[-1], -1).index_select(-1, mirrored) for part in (real, imaginary))
    signs = (length - 2 * places).sign() * (places > 0)
    signal = fourier.transform(XP, (real, imaginary * signs), True)[0].movedim(-1, dims[-1])
    return _normalized(signal, math.prod(signal.shape[dim] for dim in dims), normalization, x)
