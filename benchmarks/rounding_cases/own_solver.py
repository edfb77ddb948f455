"""NumPy solvers: Jacobi iteration, least squares and a leapfrog integrator."""

import numpy as np


def system(dtype):
    generator = np.random.default_rng(0)
    matrix = generator.standard_normal((24, 24), np.float32) + 30 * np.eye(24, dtype=np.float32)
    return matrix.astype(dtype), generator.standard_normal(24, np.float32).astype(dtype)


def jacobi(dtype="float32"):
    matrix, b = system(dtype)
    diagonal, x = np.diag(matrix), np.zeros_like(b)
    for _ in range(4):
        x = (b - (matrix - np.diag(diagonal)) @ x) / diagonal
    return x


def jacobi_by_residual(dtype="float32"):
    matrix, b = system(dtype)
    inverse, x = 1 / np.diag(matrix), np.zeros_like(b)
    for _ in range(4):
        x += inverse * (b - matrix @ x)
    return x


def jacobi_transposed(dtype="float32"):
    matrix, b = system(dtype)
    diagonal, x = np.diag(matrix), np.zeros_like(b)
    for _ in range(4):
        rest = (matrix - np.diag(diagonal)).T  # planted: jacobi_transposed
        x = (b - rest @ x) / diagonal
    return x


def ridge(dtype="float32"):
    matrix, b = system(dtype)
    centred = matrix[:, :6] - matrix[:, :6].mean(0)
    scaled = centred / centred.std(0)
    return np.linalg.solve(scaled.T @ scaled + 0.1 * np.eye(6, dtype=dtype), scaled.T @ b)


def ridge_by_svd(dtype="float32"):
    matrix, b = system(dtype)
    centred = matrix[:, :6] - matrix[:, :6].mean(0)
    u, s, vt = np.linalg.svd(centred / centred.std(0), full_matrices=False)
    return vt.T @ (s / (s * s + 0.1) * (u.T @ b))


def ridge_sample_deviation(dtype="float32"):
    matrix, b = system(dtype)
    centred = matrix[:, :6] - matrix[:, :6].mean(0)
    scaled = centred / centred.std(0, ddof=1)  # planted: ridge_sample_deviation
    return np.linalg.solve(scaled.T @ scaled + 0.1 * np.eye(6, dtype=dtype), scaled.T @ b)


def leapfrog(dtype="float32", gravity=9.80665):
    angle = system(dtype)[1]
    speed = np.zeros_like(angle)
    for _ in range(30):
        speed = speed - 0.01 * gravity * np.sin(angle)
        angle = angle + 0.01 * speed
    return angle


def leapfrog_short_constant(dtype="float32"):
    angle = system(dtype)[1]
    speed = np.zeros_like(angle)
    for _ in range(30):
        speed = speed - 0.01 * 9.8067 * np.sin(angle)  # planted: leapfrog_short_constant
        angle = angle + 0.01 * speed
    return angle


def _case(original, function, kind, dtype):
    names = {"name": function.__name__, "a": original.__name__, "b": function.__name__}
    return {**names, "kind": kind, "frameworks": ["numpy"], "kwargs": {"dtype": dtype}}


CASES = [
    _case(jacobi, jacobi_by_residual, "rewrite", "float64"),
    _case(ridge, ridge_by_svd, "rewrite", "float32"),
    _case(jacobi, jacobi_transposed, "bug", "float32"),
    _case(ridge, ridge_sample_deviation, "bug", "float64"),
    _case(leapfrog, leapfrog_short_constant, "bug", "float32"),
]
