"""torch's tensors as the arrays that the primitives work on, and the conversions between dtypes."""

from collections.abc import Sequence
from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm
from repro_audit.arithmetic.exact.arrays import Arrays
from repro_audit.arithmetic.exact.rounding import narrow

Tensor = Any
# The dtype in which the formulas for each dtype are worked out.
WORKING = {
    torch.float64: torch.float64,
    torch.float32: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float16: torch.float32,
}
_INTEGERS = {8: torch.int64, 4: torch.int32, 2: torch.int16}
_RUN = 128
_NANS = {torch.float64: 0x7FF8 << 48, torch.float32: 0x7FC0 << 16, torch.bfloat16: 0x7FC0, torch.float16: 0x7E00}


def name_of(dtype: Any) -> str:
    return str(dtype)[len("torch.") :]


class TorchArrays:
    lib = torch

    def block(self, like: Tensor) -> int:
        # A CPU wants its work to fit in the cache, and a GPU wants few and large kernels.
        return 1 << 20 if like.is_cpu else 1 << 26

    def dtype(self, x: Tensor) -> str:
        return name_of(x.dtype)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x.to(getattr(torch, dtype))

    def packed(self, x: Tensor, dtype: str) -> Tensor:
        return self.empty(x.shape, dtype, x).copy_(x)

    def bits(self, x: Tensor) -> Tensor:
        return x.view(_INTEGERS[x.itemsize])

    def from_bits(self, x: Tensor) -> Tensor:
        return x.view(torch.float64)

    def nonzero(self, x: Tensor) -> Tensor:
        if len(x) < 1 << 15 or x.is_floating_point() or not x.is_contiguous():
            return x.nonzero().view(-1)
        # The kernel is slow, so runs of zeros are first ruled out by a vectorised maximum of their bytes.
        whole = len(x) // _RUN * _RUN
        runs = x[:whole].view(-1, _RUN)
        occupied = runs.view(torch.uint8).amax(1).nonzero().view(-1)
        run, offset = runs.index_select(0, occupied).nonzero().unbind(1)
        found = occupied[run] * _RUN + offset
        return found if whole == len(x) else torch.cat([found, x[whole:].nonzero().view(-1) + whole])

    def empty(self, shape: Sequence[int], dtype: str, like: Tensor) -> Tensor:
        return like.new_empty(shape, dtype=getattr(torch, dtype))

    def arange(self, start: int, stop: int, like: Tensor) -> Tensor:
        return torch.arange(start, stop, device=like.device)

    def to_host(self, x: Tensor) -> Any:
        return x.detach().to("cpu", copy=True).numpy()

    def from_host(self, x: Any, like: Tensor) -> Tensor:
        return torch.from_numpy(x).to(like.device)

    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(axes)

    def take(self, x: Tensor, index: Tensor, axis: int) -> Tensor:
        if x.ndim == 2 and not axis and x.stride(0) == 1 and not x.is_contiguous():
            # Walk the memory in its own order. `index_select` is the quicker, but it first makes its input contiguous.
            return (
                x.T.index_select(1, index) if x.T.is_contiguous() else x.T.gather(1, index.expand(x.shape[1], -1))
            ).T
        return x.index_select(axis, index)

    def largest(self, x: Tensor) -> float:
        least, greatest = x.aminmax() if x.is_contiguous() else (x.amin(), x.amax())
        return float(max(greatest.item(), -least.item()))

    def norms(self, x: Tensor) -> Tensor:
        return torch.linalg.vector_norm(x, dim=-1, keepdim=True)

    def is_row_major(self, x: Tensor) -> bool:
        return bool(x.stride(1) <= x.stride(0))

    def add_product(self, x: Tensor, a: Tensor, b: Tensor, in_place: bool = False) -> Tensor:
        return x.addcmul_(a, b) if in_place else torch.addcmul(x, a, b)

    def divide(self, x: Tensor, divisor: float) -> Tensor:
        # CUDA multiplies by the reciprocal unless the divisor is on the device.
        return x / x.new_full((), divisor, dtype=torch.float64).to(x.dtype)

    def add_rows(self, count: int, index: Tensor, rows: Tensor) -> Tensor:
        return rows.new_zeros((count, *rows.shape[1:])).index_add_(0, index, rows)

    def windows(self, x: Tensor, size: int, axis: int) -> Tensor:
        return x.unfold(axis, size, 1)

    def function(self, name: str, *operands: Tensor) -> Tensor:
        return getattr(torch, name)(*operands)

    def argsort(self, x: Tensor) -> Tensor:
        return x.argsort(stable=True)


XP: Arrays = TorchArrays()


def convert(x: Tensor, dtype: Any) -> Tensor:
    """`x` in another dtype, by the same rule on every device. It may be `x` itself."""
    if x.dtype is dtype:
        return x
    if dtype.is_floating_point:
        if dtype not in WORKING:
            raise NoExactForm(f"it rounds to {name_of(dtype)}")
        if x.dtype is torch.float64:
            return narrow(XP, x, name_of(dtype))
        return x.to(WORKING[dtype]).to(dtype)
    if not x.is_floating_point() or dtype.is_complex or dtype is torch.bool:
        return x.to(dtype)
    # Hardware disagrees on NaN and on values out of range. Here NaN is 0, int64 saturates, and narrower types wrap.
    wide = x.double().nan_to_num(0.0)
    whole = wide.clamp(-(2.0**63), 2.0**63 - 1024).long()
    return whole.masked_fill_(wide >= 2.0**63, (1 << 63) - 1).to(dtype)


def settle_nans(x: Tensor) -> None:
    """Give every NaN the same bits. x86, Arm and CUDA each make their own."""
    if x.dtype in _NANS:
        total = x.sum().item()
        if total != total:
            XP.bits(x).masked_fill_(x != x, _NANS[x.dtype])
    elif x.is_complex():
        settle_nans(torch.view_as_real(x))
