"""Native kernels that take every liberty that other hardware is allowed, or is known, to take."""

import math

import torch

from repro_audit.arithmetic.exact import functions
from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.exact import native

BITS = {4: torch.int32, 2: torch.int16, 8: torch.int64}
SUMS = {"sum", "mm", "bmm", "cumsum", "index_add"}
IEEE = {"add", "sub", "rsub", "mul", "div", "reciprocal", "round", "_to_copy", "copy"}
HARMLESS = {
    "scatter",
    "index_put",
    "index_copy",
    "put",
    "scatter_reduce",
    "_unsafe_view",
    "fmod",
    "addcmul",
    "threshold",
    "threshold_backward",
    "_to_dense",
}


class OtherDevice(dispatch.Mode):
    """It also fails on any op whose result another device might round differently."""

    def handle(self, func, facts, args, kwargs):
        name = facts.base
        floats = [x for x in args if torch.is_tensor(x) and x.is_floating_point()]
        if not floats or facts.view or name in native.UNCHANGED:
            return func(*args, **kwargs)
        assert kwargs.get("alpha", 1) == 1, f"{func} may fuse its alpha"
        if name == "div" and not torch.is_tensor(args[1]):
            raise AssertionError("CUDA would multiply by the reciprocal")
        if name == "linalg_vector_norm":
            # Norms serve only in error bounds, which allow for this much.
            return func(*args, **kwargs) * 0.999
        if name in ("mm", "bmm"):
            args = args[0].flip(-1), args[1].flip(-2)
        elif name == "sum" and len(args) == 1:
            return func(*args, **kwargs)
        elif name == "sum":
            args = args[0].flip(args[1]), *args[1:]
        if name in SUMS | functions.NAMES | {"addcmul"}:
            assert all(x.dtype is torch.float64 for x in floats), f"{func} runs in {floats[0].dtype}"
        else:
            assert name in IEEE | HARMLESS | native.EXACT_BUT_FOR_NAN | native.EXACT_BUT_FOR_ZERO, func
        if name in ("add", "sub", "rsub", "mul", "div") and any(x.itemsize == 2 for x in floats):
            assert torch.is_tensor(args[1]) or args[1] in (0, math.inf), f"{func} may round its number to 16 bits first"
        result = func(*args, **kwargs)
        if name in functions.NAMES:
            result.mul_(torch.where(result.abs() == 1, 1.0, result.new_full((), 1 + 2.0**-48)))
        if name in IEEE - {"copy", "_to_copy"} and result.is_floating_point():
            bits = result.view(BITS[result.itemsize])
            bits.masked_fill_(result.isnan(), torch.iinfo(bits.dtype).max)
        return result
