"""LU, SVD and symmetric eigenvalues, and the functions of matrices that are built on them."""

from typing import Any

import torch

from repro_audit.arithmetic.exact import NoExactForm, jacobi
from repro_audit.frameworks.torch.exact.arrays import XP, Tensor
from repro_audit.frameworks.torch.exact.linear import bmm
from repro_audit.frameworks.torch.exact.solvers import batched, first_failure, qr, reflect, solve_triangular
from repro_audit.frameworks.torch.exact.table import composite, divide, total, widened


@widened("linalg_lu_factor_ex")
def _lu_factor(x: Tensor, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Gaussian elimination with partial pivoting, packed as LAPACK does it."""
    rows, steps = batched(x), min(x.shape[-2:])
    batch, pivots = torch.arange(len(rows), device=x.device), x.new_empty((len(rows), steps), dtype=torch.int32)
    for j in range(steps):
        column = rows[:, j:, j : j + 1]
        column -= bmm(rows[:, j:, :j], rows[:, :j, j : j + 1])
        chosen = column[:, :, 0].abs().argmax(1) * pivot + j
        pivots[:, j] = chosen + 1
        rows[batch, chosen], rows[:, j] = rows[:, j].clone(), rows[batch, chosen]
        column[:, 1:] /= torch.where(column[:, :1] == 0, 1.0, column[:, :1])
        rows[:, j : j + 1, j + 1 :] -= bmm(rows[:, j : j + 1, :j], rows[:, :j, j + 1 :])
    packed = rows.reshape(x.shape)
    return packed, pivots.reshape(*x.shape[:-2], steps), first_failure(packed.diagonal(0, -2, -1) == 0, check_errors)


def _row_order(pivots: Tensor, count: int) -> Tensor:
    """For each row of the factors, the row of the matrix that the swaps brought there."""
    order = torch.arange(count, device=pivots.device).repeat(*pivots.shape[:-1], 1)
    for j, chosen in enumerate((pivots.long() - 1).unsqueeze(-1).unbind(-2)):
        here, there = order[..., j : j + 1].clone(), order.gather(-1, chosen)
        order.scatter_(-1, chosen, here)[..., j : j + 1] = there
    return order


@widened("lu_unpack")
def _lu_unpack(packed: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    m, steps = packed.shape[-2], min(packed.shape[-2:])
    identity = torch.eye(m, dtype=packed.dtype, device=packed.device)
    permutation = identity[_row_order(pivots, m)].mT if unpack_pivots else packed.new_empty(0)
    if not unpack_data:
        return permutation, packed.new_empty(0), packed.new_empty(0)
    return permutation, packed[..., :steps].tril(-1) + identity[:, :steps], packed[..., :steps, :].triu()


widened("linalg_lu")(lambda x, pivot=True: _lu_unpack(*_lu_factor(x, pivot)[:2], True, pivot))


@widened("linalg_lu_solve")
def _lu_solve(packed: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False) -> Tensor:
    if not left:
        return _lu_solve(packed, pivots, b.mT, True, not adjoint).mT
    b = b.expand(*torch.broadcast_shapes(packed.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    order = _row_order(pivots, packed.shape[-1])[..., None].expand(b.shape)
    if adjoint:
        x = solve_triangular(packed.mT, solve_triangular(packed.mT, b, False), True, True, True)
        return torch.empty_like(x).scatter_(-2, order, x)
    return solve_triangular(packed, solve_triangular(packed, b.gather(-2, order), False, True, True), True)


def _square(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or not (x.is_floating_point() or x.is_complex()):
        raise RuntimeError(f"expected square matrices of floats, but got {x.dtype} of shape {list(x.shape)}")
    return x


# These are composites because torch factors either the matrix or its transpose, by its memory order.
@composite("linalg_solve_ex")
def _solve(a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    packed, pivots, info = torch.linalg.lu_factor_ex(_square(a), check_errors=check_errors)
    x = torch.linalg.lu_solve(packed, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, info


composite("linalg_solve")(lambda a, b, left=True: _solve(a, b, left, True)[0])


def _diagonal_and_sign(x: Tensor) -> tuple[Tensor, Tensor]:
    packed, pivots, _ = torch.linalg.lu_factor_ex(_square(x))
    swaps = (pivots != torch.arange(1, x.shape[-1] + 1, device=x.device)).sum(-1)
    return packed.diagonal(0, -2, -1), 1 - swaps % 2 * 2


@composite("linalg_det")
def _determinant(x: Tensor) -> Tensor:
    diagonal, sign = _diagonal_and_sign(x)
    return diagonal.prod(-1) * sign


@composite("linalg_slogdet")
def _log_determinant(x: Tensor) -> tuple[Tensor, Tensor]:
    diagonal, sign = _diagonal_and_sign(x)
    return diagonal.detach().sign().prod(-1) * sign, diagonal.abs().log().sum(-1)


@widened("cholesky_solve")
def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b, False), True)


@widened("cholesky_inverse")
def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return _cholesky_solve(torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device), factor, upper)


@widened("linalg_householder_product")
def _householder_product(x: Tensor, scales: Tensor) -> Tensor:
    normals, scales = batched(x), batched(scales[..., None])
    q = torch.eye(*x.shape[-2:], dtype=x.dtype, device=x.device).repeat(len(normals), 1, 1)
    for j in reversed(range(scales.shape[1])):
        normals[:, j, j] = 1.0
        reflect(q[:, j:, j:], normals[:, j:, j : j + 1], scales[:, j : j + 1])
    return q.reshape(x.shape)


def _on_host(x: Tensor) -> Any:
    if not x.isfinite().all():
        raise torch.linalg.LinAlgError("the algorithm failed to converge, because the matrix holds an Inf or a NaN")
    return XP.to_host(batched(x).double())


def _from_host(values: Any, like: Tensor) -> Tensor:
    return XP.from_host(values, like).to(like.dtype).reshape(*like.shape[:-2], *values.shape[1:])


@widened("_linalg_svd")
def _svd(x: Tensor, full_matrices: bool = False, compute_uv: bool = True, driver: str | None = None) -> Any:
    if x.shape[-2] > x.shape[-1]:
        u, values, vh = _svd(x.mT, full_matrices, compute_uv)
        return (vh.mT, values, u.mT) if compute_uv else (u, values, vh)
    values, left, right = (_from_host(each, x) for each in jacobi.singular(_on_host(x)))
    if not compute_uv:
        return x.new_empty(0), values, x.new_empty(0)
    # QR normalises the right vectors, and makes up those that a zero singular value or `full_matrices` leaves open.
    q, r = qr(right.mT, "complete" if full_matrices else "reduced")
    return torch.where(r.diagonal(0, -2, -1)[..., None] < 0, -left, left).mT, values, q.mT


@widened("_linalg_eigh")
def _eigh(x: Tensor, triangle: str = "L", compute_vectors: bool = True) -> tuple[Tensor, Tensor]:
    lower = _square(x if triangle.upper() == "L" else x.mT).tril()
    values, vectors = (_from_host(each, x) for each in jacobi.symmetric(_on_host(lower + lower.tril(-1).mT)))
    return values, vectors.mT if compute_vectors else x.new_empty(0)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    product = bmm(*(batched(x.expand(*batch, *x.shape[-2:])) for x in (a, b)))
    return product.reshape(*batch, *product.shape[1:])


def _pseudoinverse(x: Tensor, atol: Any, rtol: Any) -> tuple[Tensor, Tensor, Tensor]:
    """With the singular values, and which of them count."""
    u, values, vh = _svd(x)
    wide = values.double()
    atol = wide.new_zeros(()) if atol is None else atol.to(wide)
    rtol = (atol <= 0).to(wide) * (torch.finfo(x.dtype).eps * max(x.shape[-2:])) if rtol is None else rtol
    rtol = torch.as_tensor(rtol, dtype=wide.dtype, device=x.device)
    counts = wide > torch.maximum(atol[..., None], rtol[..., None] * wide[..., :1])
    return _matmul(torch.where(counts[..., None], vh / values[..., None], 0.0).mT, u.mT), values, counts


@widened("linalg_pinv")
def _pinv(x: Tensor, atol: Tensor = None, rtol: Tensor = None, hermitian: bool = False) -> Tensor:
    return _pseudoinverse(x.tril() + x.tril(-1).mT if hermitian else x, atol, rtol)[0]


@widened("linalg_lstsq")
def _least_squares(a: Tensor, b: Tensor, rcond: float | None = None, driver: str | None = None) -> Any:
    """The driver chooses only which results are filled in. With none, they are those of the CPU's default."""
    is_vector, (m, n) = b.ndim == 1 or b.shape == a.shape[:-1], a.shape[-2:]
    b, driver = b[..., None] if is_vector else b, driver or "gelsy"
    inverse, values, counts = _pseudoinverse(a, None, 0.0 if driver == "gels" else rcond)
    x, residuals = _matmul(inverse, b), a.new_empty(0)
    if m > n and driver != "gelsy" and counts.all():
        errors = _matmul(a, x) - b
        residuals = total(errors * errors, [-2]).squeeze(-2)
    rank = a.new_empty(0, dtype=torch.int64) if driver == "gels" else counts.sum(-1)
    return x[..., 0] if is_vector else x, residuals, rank, values if driver in ("gelsd", "gelss") else a.new_empty(0)


@widened("linalg_matrix_exp")
def _matrix_exp(x: Tensor) -> Tensor:
    """Each matrix is halved until its norm is below 1, goes through the Taylor series, and is squared as often."""
    if not _square(x).numel():
        return x.clone()
    scaled, identity = batched(x).double(), torch.eye(x.shape[-1], dtype=torch.float64, device=x.device)
    norms = total(scaled.abs(), [1]).amax(2, True)
    if (norms.isfinite() & (norms > 2.0**64)).any():
        raise NoExactForm("it takes matrices whose norm is up to 2^64")
    halvings = ((XP.bits(norms) >> 52) - 1022).clamp(min=0) * norms.isfinite()
    scaled, result = scaled * XP.from_bits((1023 - halvings) << 52), identity.expand(scaled.shape)
    for n in range(18, 0, -1):
        result = divide(_flushed_product(scaled, result), n) + identity
    for step in range(int(halvings.max())):
        result = torch.where(halvings > step, _flushed_product(result, result), result)
    return result.reshape(x.shape)


def _flushed_product(a: Tensor, b: Tensor) -> Tensor:
    """An exact float64 product takes nothing below 2^-400, and a decaying exponential gets there."""
    return bmm(*(x.masked_fill(x.abs() < 2.0**-400, 0.0) for x in (a, b)))
