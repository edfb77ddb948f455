"""NumPy, SciPy, scikit-learn and pandas programs: a heat equation, an iterative solver, a fit and a report."""

import math

import numpy as np


def heat(step, dtype):
    x = np.linspace(0, 1, 48, dtype=dtype)
    u = np.exp(-80 * (x[:, None] - 0.4) ** 2 - 60 * (x[None, :] - 0.55) ** 2)
    for _ in range(30):
        step(u)
    return u


def heat_reference(dtype="float32"):
    def step(u):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])

    return heat(step, dtype)


def heat_by_differences(dtype="float32"):
    def step(u):
        rows, columns = np.diff(u, 2, axis=0)[:, 1:-1], np.diff(u, 2, axis=1)[1:-1]
        u[1:-1, 1:-1] = u[1:-1, 1:-1] + (rows + columns) / 5

    return heat(step, dtype)


def heat_other_rate(dtype="float32"):
    def step(u):
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.20001 * curvature  # planted: heat_rate

    return heat(step, dtype)


def heat_shifted(dtype="float32"):
    def step(u):
        across = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, 1:-1]  # planted: heat_slice
        u[1:-1, 1:-1] += 0.2 * (across - 4 * u[1:-1, 1:-1])

    return heat(step, dtype)


def system(dtype):
    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(12, 12)).astype(dtype)
    return matrix @ matrix.T + 12 * np.eye(12, dtype=dtype), rng.normal(size=12).astype(dtype)


def seidel_loops(dtype="float32"):
    a, b = system(dtype)
    x = np.zeros_like(b)
    for _ in range(3):
        for i in range(12):
            total = sum(a[i, j] * x[j] for j in range(12) if j != i)
            x[i] = (b[i] - total) / a[i, i]
    return x, math.sqrt(float(x @ x))


def seidel_rows(dtype="float32"):
    a, b = system(dtype)
    x = np.zeros_like(b)
    for _ in range(3):
        for i, (row, wanted) in enumerate(zip(a, b, strict=True)):
            x[i] += (wanted - row @ x) / row[i]
    return x, float(np.linalg.norm(x))


def seidel_damped(dtype="float32"):
    a, b = system(dtype)
    x = np.zeros_like(b)
    for _ in range(3):
        for i, (row, wanted) in enumerate(zip(a, b, strict=True)):
            x[i] += (wanted - row @ x) / (row[i] + 1e-6)  # planted: seidel_guard
    return x, float(np.linalg.norm(x))


def spectrum(smooth, dtype):
    signal = np.random.default_rng(2).normal(size=256).astype(dtype)
    window = np.hanning(9).astype(dtype)
    return smooth(signal, window / window.sum())


def smooth_directly(dtype="float32"):
    return spectrum(np.convolve, dtype)


def smooth_by_fft(dtype="float32"):
    return spectrum(lambda x, w: np.fft.irfft(np.fft.rfft(x, 264) * np.fft.rfft(w, 264), 264), dtype)


def samples(dtype):
    rng = np.random.default_rng(3)
    features = (rng.normal(size=(200, 6)) * np.arange(1, 7) + 3).astype(dtype)
    return features, features @ rng.normal(size=6).astype(dtype) + rng.normal(size=200).astype(dtype)


def ridge_pipeline(dtype="float32"):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    features, targets = samples(dtype)
    model = make_pipeline(StandardScaler(), Ridge(alpha=0.5))
    return model.fit(features, targets).predict(features)


def ridge_other_alpha(dtype="float32"):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    features, targets = samples(dtype)
    ridge = Ridge(alpha=0.5001)  # planted: ridge_alpha
    return make_pipeline(StandardScaler(), ridge).fit(features, targets).predict(features)


def ridge_by_hand(scale, dtype):
    features, targets = samples(dtype)
    z = (features - features.mean(0)) / scale(features)
    weights = np.linalg.solve(z.T @ z + 0.5 * np.eye(6, dtype=dtype), z.T @ (targets - targets.mean()))
    return z @ weights + targets.mean()


def ridge_normal_equations(dtype="float32"):
    return ridge_by_hand(lambda features: features.std(axis=0), dtype)


def ridge_sample_deviation(dtype="float32"):
    return ridge_by_hand(lambda features: features.std(axis=0, ddof=1), dtype)  # planted: ridge_ddof


def sales(dtype):
    import pandas as pd

    rng = np.random.default_rng(4)
    price = rng.gamma(3, 4, 300).round(2)
    price[::17] = np.nan
    return pd.DataFrame(
        {"shop": rng.choice(list("abcde"), 300), "price": price.astype(dtype), "n": rng.poisson(3, 300)}
    )


def report_by_mean(dtype="float32"):
    table = sales(dtype)
    table["price"] = table["price"].fillna(table["price"].mean())
    table["income"] = table.price * table.n
    return table.groupby("shop")["income"].mean()


def report_by_sums(dtype="float32"):
    table = sales(dtype)
    table.loc[table.price.isna(), "price"] = table.price.sum() / int(table.price.count())
    groups = table.assign(income=lambda rows: rows.n * rows.price).groupby("shop").income
    return groups.sum() / groups.size()


def report_by_median(dtype="float32"):
    table = sales(dtype)
    table["price"] = table["price"].fillna(table["price"].median())  # planted: report_fill
    table["income"] = table.price * table.n
    return table.groupby("shop")["income"].mean()


_CASES = [
    ("heat_differences", "heat_reference", "heat_by_differences", "rewrite"),
    ("heat_rate", "heat_reference", "heat_other_rate", "bug"),
    ("heat_slice", "heat_reference", "heat_shifted", "bug"),
    ("seidel_rows", "seidel_loops", "seidel_rows", "rewrite"),
    ("seidel_guard", "seidel_rows", "seidel_damped", "bug"),
    ("smooth_fft", "smooth_directly", "smooth_by_fft", "rewrite"),
    ("ridge_by_hand", "ridge_pipeline", "ridge_normal_equations", "rewrite"),
    ("ridge_alpha", "ridge_pipeline", "ridge_other_alpha", "bug"),
    ("ridge_ddof", "ridge_normal_equations", "ridge_sample_deviation", "bug"),
    ("report_sums", "report_by_mean", "report_by_sums", "rewrite"),
    ("report_fill", "report_by_mean", "report_by_median", "bug"),
]
CASES = [
    {"name": name, "a": a, "b": b, "kind": kind, "frameworks": ["numpy"], "kwargs": {"dtype": dtype}}
    for name, a, b, kind in _CASES
    for dtype in ("float32", "float64")
]
