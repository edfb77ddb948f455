"""The textbook factorisations that layers, initialisers and geometry use. Each takes one Python step for each row."""

from typing import Any

import torch

from repro_audit.frameworks.torch.exact.arrays import Tensor
from repro_audit.frameworks.torch.exact.linear import bmm
from repro_audit.frameworks.torch.exact.reductions import vector_norm
from repro_audit.frameworks.torch.exact.table import evaluate, widened


def batched(x: Tensor) -> Tensor:
    return x.reshape(x.shape[:-2].numel(), *x.shape[-2:]).clone()


@widened("linalg_qr")
def qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Householder reflections with LAPACK's signs, which `nn.init.orthogonal_` is built on."""
    r, (m, n) = batched(x), x.shape[-2:]
    reflections = []
    for j in range(min(m - 1, n)):
        normal = r[:, j:, j : j + 1].clone()
        is_done = (normal[:, 1:] == 0).all(1, keepdim=True)
        normal[:, :1] += vector_norm(normal, 2, 1, True).copysign(normal[:, :1])
        reflections.append(torch.where(is_done, 0.0, normal / vector_norm(normal, 2, 1, True)))
        reflect(r[:, j:, j:], reflections[-1])
    kept = m if mode == "complete" else min(m, n)
    q = torch.eye(m, kept, dtype=x.dtype, device=x.device).repeat(len(r), 1, 1)
    for j in reversed(range(len(reflections))):
        reflect(q[:, j:, j:], reflections[j])
    r = r[:, :kept].triu().reshape(*x.shape[:-2], kept, n)
    return x.new_empty(0) if mode == "r" else q.reshape(*x.shape[:-2], m, kept), r


def reflect(x: Tensor, normal: Tensor, scale: Any = 2) -> None:
    x -= normal * (bmm(normal.mT, x) * scale)


@widened("geqrf")
def _packed_qr(x: Tensor) -> tuple[Tensor, Tensor]:
    """As LAPACK stores it: R, with the normals below its diagonal, and the scale of each reflection."""
    packed = batched(x)
    scales = x.new_zeros((len(packed), min(x.shape[-2:]), 1))
    for j in range(scales.shape[1]):
        normal = packed[:, j:, j : j + 1].clone()
        head, is_done = normal[:, :1].clone(), (normal[:, 1:] == 0).all(1, keepdim=True)
        length = vector_norm(normal, 2, 1, True).copysign(head)
        normal = torch.where(is_done, 0.0, normal / (head + length))
        normal[:, 0], scales[:, j : j + 1] = 1.0, torch.where(is_done, 0.0, (head + length) / length)
        reflect(packed[:, j:, j:], normal, scales[:, j : j + 1])
        packed[:, j + 1 :, j : j + 1] = normal[:, 1:]
    return packed.reshape(x.shape), scales.reshape(*x.shape[:-2], scales.shape[1])


@widened("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """Substitution, one row at a time."""
    if not left:
        return solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, x = (batched(matrix.expand(*batch, *matrix.shape[-2:])) for matrix in (a, b))
    for row in reversed(range(a.shape[1])) if upper else range(a.shape[1]):
        this, known = slice(row, row + 1), slice(row + 1, None) if upper else slice(row)
        x[:, this] -= bmm(a[:, this, known], x[:, known])
        if not unitriangular:
            x[:, this] /= a[:, this, this]
    return x.reshape(*batch, *b.shape[-2:])


@widened("linalg_cholesky_ex")
def _cholesky(x: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    factor = batched(x.mT if upper else x).tril()
    for j in range(x.shape[-1]):
        column = factor[:, j:, j : j + 1] - bmm(factor[:, j:, :j], factor[:, j : j + 1, :j].mT)
        factor[:, j:, j : j + 1] = column / evaluate("sqrt", column[:, :1])
    factor = factor.reshape(x.shape)
    return factor.mT if upper else factor, first_failure(~(factor.diagonal(0, -2, -1) > 0), check_errors)


@widened("linalg_inv_ex")
def _inverse(x: Tensor, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """Gaussian elimination with partial pivoting, on the matrix beside the identity."""
    n, rows = x.shape[-1], batched(x)
    rows = torch.cat([rows, torch.eye(n, dtype=x.dtype, device=x.device).expand(rows.shape)], 2)
    batch = torch.arange(len(rows), device=x.device)
    for j in range(n):
        pivot = rows[:, j:, j].abs().argmax(1) + j
        rows[batch, pivot], rows[:, j] = rows[:, j].clone(), rows[batch, pivot]
        rows[:, j + 1 :] -= rows[:, j + 1 :, j : j + 1] / rows[:, j : j + 1, j : j + 1] * rows[:, j : j + 1]
    triangle, rest = (half.reshape(x.shape) for half in (rows[:, :, :n], rows[:, :, n:]))
    return solve_triangular(triangle, rest, True), first_failure(triangle.diagonal(0, -2, -1) == 0, check_errors)


def first_failure(failed: Tensor, check_errors: bool) -> Any:
    """LAPACK's `info`: the number of the first pivot that failed, from 1, or else 0."""
    if check_errors and failed.any():
        raise torch.linalg.LinAlgError("the matrix is singular, or is not positive definite")
    return (((failed.cumsum(-1) == 0).sum(-1) + 1) * failed.any(-1)).int()
