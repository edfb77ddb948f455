"""The textbook factorisations that layers, initialisers and geometry use. Each takes one Python step for each row."""

from typing import Any

import torch

from repro_audit.frameworks.torch.exact.arrays import Tensor
from repro_audit.frameworks.torch.exact.linear import bmm
from repro_audit.frameworks.torch.exact.reductions import vector_norm
from repro_audit.frameworks.torch.exact.table import evaluate, widened


def _batched(x: Tensor) -> Tensor:
    return x.reshape(x.shape[:-2].numel(), *x.shape[-2:]).clone()


@widened("linalg_qr")
def _qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Householder reflections with LAPACK's signs, which `nn.init.orthogonal_` is built on."""
    r, (m, n) = _batched(x), x.shape[-2:]
    reflections = []
    for j in range(min(m - 1, n)):
        normal = r[:, j:, j : j + 1].clone()
        is_done = (normal[:, 1:] == 0).all(1, keepdim=True)
        normal[:, :1] += vector_norm(normal, 2, 1, True).copysign(normal[:, :1])
        reflections.append(torch.where(is_done, 0.0, normal / vector_norm(normal, 2, 1, True)))
        _reflect(r[:, j:, j:], reflections[-1])
    kept = m if mode == "complete" else min(m, n)
    q = torch.eye(m, kept, dtype=x.dtype, device=x.device).repeat(len(r), 1, 1)
    for j in reversed(range(len(reflections))):
        _reflect(q[:, j:, j:], reflections[j])
    r = r[:, :kept].triu().reshape(*x.shape[:-2], kept, n)
    return x.new_empty(0) if mode == "r" else q.reshape(*x.shape[:-2], m, kept), r


def _reflect(x: Tensor, normal: Tensor) -> None:
    x -= normal * (bmm(normal.mT, x) * 2)


@widened("linalg_solve_triangular")
def _solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """Substitution, one row at a time."""
    if not left:
        return _solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, x = (_batched(matrix.expand(*batch, *matrix.shape[-2:])) for matrix in (a, b))
    for row in reversed(range(a.shape[1])) if upper else range(a.shape[1]):
        this, known = slice(row, row + 1), slice(row + 1, None) if upper else slice(row)
        x[:, this] -= bmm(a[:, this, known], x[:, known])
        if not unitriangular:
            x[:, this] /= a[:, this, this]
    return x.reshape(*batch, *b.shape[-2:])


@widened("linalg_cholesky_ex")
def _cholesky(x: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    factor = _batched(x.mT if upper else x).tril()
    for j in range(x.shape[-1]):
        column = factor[:, j:, j : j + 1] - bmm(factor[:, j:, :j], factor[:, j : j + 1, :j].mT)
        factor[:, j:, j : j + 1] = column / evaluate("sqrt", column[:, :1])
    factor = factor.reshape(x.shape)
    return factor.mT if upper else factor, _first(~(factor.diagonal(0, -2, -1) > 0), check_errors)


@widened("linalg_inv_ex")
def _inverse(x: Tensor, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """Gaussian elimination with partial pivoting, on the matrix beside the identity."""
    n, rows = x.shape[-1], _batched(x)
    rows = torch.cat([rows, torch.eye(n, dtype=x.dtype, device=x.device).expand(rows.shape)], 2)
    batch = torch.arange(len(rows), device=x.device)
    for j in range(n):
        pivot = rows[:, j:, j].abs().argmax(1) + j
        rows[batch, pivot], rows[:, j] = rows[:, j].clone(), rows[batch, pivot]
        rows[:, j + 1 :] -= rows[:, j + 1 :, j : j + 1] / rows[:, j : j + 1, j : j + 1] * rows[:, j : j + 1]
    triangle, rest = (half.reshape(x.shape) for half in (rows[:, :, :n], rows[:, :, n:]))
    return _solve_triangular(triangle, rest, True), _first(triangle.diagonal(0, -2, -1) == 0, check_errors)


def _first(failed: Tensor, check_errors: bool) -> Any:
    """LAPACK's `info`: the number of the first pivot that failed, from 1, or else 0."""
    if check_errors and failed.any():
        raise torch.linalg.LinAlgError("the matrix is singular, or is not positive definite")
    return (((failed.cumsum(-1) == 0).sum(-1) + 1) * failed.any(-1)).int()
