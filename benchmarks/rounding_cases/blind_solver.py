"""NumPy solvers: conjugate gradients, heat diffusion, an ODE, kriging and quadrature."""

import numpy as np

GRID = 16


def field(dtype):
    return np.random.default_rng(4).normal(size=(GRID, GRID)).astype(np.float32).astype(dtype)


def stencil(u):
    p = np.pad(u, 1)
    return 4 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


def conjugate_gradients(apply, b, steps=20):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    rs = np.sum(r * r)
    for _ in range(steps):
        ap = apply(p)
        alpha = rs / np.sum(p * ap)
        x = x + alpha * p
        r = r - alpha * ap
        rs, previous = np.sum(r * r), rs
        p = r + rs / previous * p
    return x


def poisson(dtype="float32"):
    return conjugate_gradients(stencil, field(dtype))


def poisson_assembled(dtype="float32"):
    eye = np.eye(GRID, dtype=dtype)
    line = 2 * eye - np.eye(GRID, k=1, dtype=dtype) - np.eye(GRID, k=-1, dtype=dtype)
    matrix = np.kron(eye, line) + np.kron(line, eye)
    return conjugate_gradients(lambda p: matrix @ p, field(dtype).ravel()).reshape(GRID, GRID)


def poisson_in_place(dtype="float32"):
    r = field(dtype)
    x = np.zeros_like(r)
    p = np.asarray(r)  # planted: solver_aliased_direction
    rs = np.vdot(r, r)
    for _ in range(20):
        ap = stencil(p)
        alpha = rs / np.vdot(p, ap)
        x += alpha * p
        r -= alpha * ap
        rs, previous = np.vdot(r, r), rs
        p = r + rs / previous * p
    return x


def heat(dtype="float32", rate=0.2):
    u = field(dtype)
    for _ in range(12):
        p = np.pad(u, 1, mode="edge")
        u = u + rate * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)
    return u


def heat_fluxes(dtype="float32", rate=0.2):
    u = field(dtype)
    for _ in range(12):
        down, right = rate * np.diff(u, axis=0), rate * np.diff(u, axis=1)
        u[:-1] += down
        u[1:] -= down
        u[:, :-1] += right
        u[:, 1:] -= right
    return u


def heat_weighted(dtype="float32", rate=0.2):
    u = field(dtype)
    for _ in range(12):
        p = np.pad(u, 1, mode="reflect")  # planted: solver_ghost_cells
        neighbours = (p[:-2, 1:-1] + p[2:, 1:-1]) + (p[1:-1, :-2] + p[1:-1, 2:])
        u = (1 - 4 * rate) * u + rate * neighbours
    return u


def lorenz96(x):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8


def weather(dtype="float32", dt=0.02):
    x = 2 + 3 * field(dtype).ravel()[:40]
    for _ in range(40):
        k1 = lorenz96(x)
        k2 = lorenz96(x + dt / 2 * k1)
        k3 = lorenz96(x + dt / 2 * k2)
        k4 = lorenz96(x + dt * k3)
        x = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return x


def runge_kutta_stages(x, dt):
    stages = [lorenz96(x)]
    for node in (0.5, 0.5, 1.0):
        stages.append(lorenz96(x + node * dt * stages[-1]))
    return np.stack(stages)


def weather_tableau(dtype="float32", dt=0.02):
    x = 2 + 3 * field(dtype).ravel()[:40]
    weights = np.array([1, 2, 2, 1], dtype) / 6
    for _ in range(40):
        x = x + dt * (weights @ runge_kutta_stages(x, dt))
    return x


def weather_tabulated(dtype="float32", dt=0.02):
    x = 2 + 3 * field(dtype).ravel()[:40]
    weights = np.array([0.166667, 0.333333, 0.333333, 0.166667], dtype)  # planted: solver_short_weights
    for _ in range(40):
        x = x + dt * (weights @ runge_kutta_stages(x, dt))
    return x


def kriging_problem(dtype):
    rng = np.random.default_rng(5)
    sites = rng.uniform(-2, 2, (48, 2)).astype(np.float32).astype(dtype)
    values = np.sin(sites[:, 0]) * np.cos(sites[:, 1])
    kernel = np.exp(-0.5 * np.square(sites[:, None] - sites[None]).sum(-1))
    return kernel[:40, :40] + 1e-3 * np.eye(40, dtype=dtype), kernel[40:, :40], values[:40]


def kriging(dtype="float32"):
    gram, cross, values = kriging_problem(dtype)
    return cross @ np.linalg.solve(gram, values)


def kriging_cholesky(dtype="float32"):
    gram, cross, values = kriging_problem(dtype)
    lower = np.linalg.cholesky(gram)
    return np.linalg.solve(lower, cross.T).T @ np.linalg.solve(lower, values)


def kriging_jittered(dtype="float32"):
    gram, cross, values = kriging_problem(dtype)
    gram = gram + 1e-6 * np.eye(len(gram), dtype=dtype)  # planted: solver_extra_jitter
    lower = np.linalg.cholesky(gram)
    return np.linalg.solve(lower, cross.T).T @ np.linalg.solve(lower, values)


def decay_curves(dtype):
    t = np.arange(1025, dtype=dtype) / 64
    rates = np.random.default_rng(6).uniform(0.7, 1.5, (12, 1)).astype(np.float32).astype(dtype)
    return np.exp(-rates * t), 1 / 64


def exposure(dtype="float32"):
    y, dt = decay_curves(dtype)
    return np.cumsum((y[:, 1:] + y[:, :-1]) * (dt / 2), axis=1)[:, -1]


def exposure_summed(dtype="float32"):
    y, dt = decay_curves(dtype)
    interior = y[:, 1:-2].sum(axis=1)  # planted: solver_dropped_sample
    return dt * (interior + (y[:, 0] + y[:, -1]) / 2)


CASES = [
    {
        "name": "solver_assembled_matrix",
        "a": "poisson",
        "b": "poisson_assembled",
        "kind": "rewrite",
        "frameworks": ["numpy"],
    },
    {"name": "solver_flux_form", "a": "heat", "b": "heat_fluxes", "kind": "rewrite", "frameworks": ["numpy"]},
    {
        "name": "solver_butcher_tableau",
        "a": "weather",
        "b": "weather_tableau",
        "kind": "rewrite",
        "frameworks": ["numpy"],
    },
    {"name": "solver_cholesky", "a": "kriging", "b": "kriging_cholesky", "kind": "rewrite", "frameworks": ["numpy"]},
    {
        "name": "solver_aliased_direction",
        "a": "poisson",
        "b": "poisson_in_place",
        "kind": "bug",
        "frameworks": ["numpy"],
    },
    {"name": "solver_ghost_cells", "a": "heat", "b": "heat_weighted", "kind": "bug", "frameworks": ["numpy"]},
    {"name": "solver_short_weights", "a": "weather", "b": "weather_tabulated", "kind": "bug", "frameworks": ["numpy"]},
    {"name": "solver_extra_jitter", "a": "kriging", "b": "kriging_jittered", "kind": "bug", "frameworks": ["numpy"]},
    {"name": "solver_dropped_sample", "a": "exposure", "b": "exposure_summed", "kind": "bug", "frameworks": ["numpy"]},
]
