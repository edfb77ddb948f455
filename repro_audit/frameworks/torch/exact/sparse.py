"""Sparse matrices times dense ones, as graph networks use them, and the sparse gradients of embeddings.

Entries with the same coordinates count as their exact sum.
"""

import functools
from typing import Any, NoReturn

import torch

from repro_audit.arithmetic.exact import NoExactForm, sums
from repro_audit.arithmetic.exact.products import spans
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor, convert, name_of
from repro_audit.frameworks.torch.exact.indexing import scatter_sum
from repro_audit.frameworks.torch.exact.pointwise import scaled
from repro_audit.frameworks.torch.exact.table import FORMULAS, SPARSE, formula, widen


def _with_entries(like: Tensor, indices: Tensor, values: Tensor, is_coalesced: bool) -> Tensor:
    return torch.sparse_coo_tensor(indices, values, like.shape, is_coalesced=is_coalesced, check_invariants=False)


def _positions(x: Tensor) -> Tensor:
    """The row-major position of each entry among the sparse axes."""
    positions = x._indices().new_zeros(x._nnz())
    for size, coordinates in zip(x.shape, x._indices(), strict=False):
        positions = positions * size + coordinates
    return positions


@formula("_coalesce", SPARSE)
def _coalesced(x: Tensor) -> Tensor:
    if x.layout is not torch.sparse_coo:
        return x.to_sparse(layout=torch.sparse_coo)
    if x.is_coalesced():
        return x
    if not (x.is_floating_point() or x.is_complex()):
        return x.coalesce()
    if not x.sparse_dim():
        _refuse()
    positions, slots = _positions(x).unique(return_inverse=True)
    indices = torch.stack(sums.unravel(positions, x.shape[: x.sparse_dim()]))
    return _with_entries(x, indices, scatter_sum(len(positions), slots, x._values()), True)


def _refuse() -> NoReturn:
    raise NoExactForm("it does not cover these sparse arguments")


def _change_layout(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return op(_coalesced(x) if x.is_sparse else x, *args, **kwargs)


for _name in "_to_dense", "_to_sparse", "_to_sparse_csr", "_to_sparse_csc":
    formula(_name, SPARSE)(functools.partial(_change_layout, getattr(torch.ops.aten, _name)))
formula("sparse_mask", SPARSE)(lambda x, mask: x.sparse_mask(mask) if x.layout is torch.strided else _refuse())


@formula("_to_copy", SPARSE)
def _to_copy(x: Tensor, **options: Any) -> Tensor:
    """A cast from float64 to 16 bits is the one that devices round differently."""
    dtype = options.get("dtype") or x.dtype
    if x.is_floating_point() and (not dtype.is_floating_point or (x.itemsize == 8 and dtype.itemsize < 4)):
        _refuse()
    return torch.ops.aten._to_copy(_coalesced(x) if x.is_sparse and dtype is not x.dtype else x, **options)


@formula("mm", SPARSE)
def _mm(a: Tensor, b: Tensor) -> Tensor:
    """The same bits as the product of the dense matrices, as long as those hold no Inf or NaN."""
    if a.layout is torch.strided:
        return _mm(b.t(), a.t()).t().contiguous()
    a = _coalesced(a)
    if b.layout is not torch.strided or a.sparse_dim() != 2 or not a.is_floating_point() or a.itemsize > 4:
        raise NoExactForm("it takes one sparse matrix and one dense one, of float32 or 16 bits")
    if a.dtype is not b.dtype or a.shape[1] != len(b):
        raise RuntimeError(f"{a.dtype} {tuple(a.shape)} and {b.dtype} {tuple(b.shape)} cannot be multiplied")
    (rows, columns), values, result = a._indices(), a._values().double()[:, None], b.new_empty(len(a), b.shape[1])
    for some in spans(b.shape[1], 4 * XP.block(b) // max(len(values), 1)):
        result[:, some] = sums.scattered_total(XP, len(a), rows, values * b[columns, some], name_of(a.dtype))
    return result


@formula("addmm _sparse_addmm", SPARSE)
def _addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    result = scaled(widen(_mm(a, b)), alpha)
    return convert(result + scaled(widen(bias), beta) if beta else result, a.dtype)


@formula("add", SPARSE)
def _add(a: Tensor, b: Tensor, alpha: float = 1) -> Tensor:
    if not (b.is_sparse and b.is_floating_point() and a.dtype is b.dtype and a.shape == b.shape):
        _refuse()
    if a.is_sparse:
        values = torch.cat([a._values(), convert(scaled(widen(b._values()), alpha), b.dtype)])
        return _coalesced(_with_entries(a, torch.cat([a._indices(), b._indices()], 1), values, False))
    b = _coalesced(b)
    result, where = a.clone(), tuple(b._indices())
    return result.index_put_(where, FORMULAS["add"](a[where], b._values(), alpha=alpha))


def _enter_scaling(name: str) -> None:
    def run(x: Tensor, factor: Any, **kwargs: Any) -> Tensor:
        if not x.is_sparse or not x.is_floating_point() or getattr(factor, "ndim", 0) > 0:
            _refuse()
        x = _coalesced(x)
        return _with_entries(x, x._indices().clone(), FORMULAS[name](x._values(), factor, **kwargs), True)

    formula(name, SPARSE)(run)


_enter_scaling("mul")
_enter_scaling("div")
