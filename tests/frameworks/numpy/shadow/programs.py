"""Programs in the styles that people write. The shadow of each, run in float32, is what it gives when run in float64."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import io
import itertools
import logging
import math
import operator
import pickle
import random
import statistics
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def data(dtype, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def arrays(dtype):
    x, y = data(dtype, 6, 6), data(dtype, 6, seed=1)
    z = np.empty((3, 6), dtype)
    z[0] = y * 3
    np.multiply(y, y, out=z[1])
    z[2, :3], z[2, 3:] = x[0, ::2], -x[::-2, 1]
    view = z.T[1:]
    view /= 7
    z[z < 0] *= 0.1
    z[[0, 2], [1, 1]] = y[:2] / 3
    ordered = x / 3
    ordered.sort(axis=0)
    np.fill_diagonal(ordered, y / 7)
    np.add.at(ordered, [0, 0], y)
    flat = y / 3
    flat.flat[2] = flat[0] * flat[1]
    spectrum = np.fft.fft(y)
    spectrum.real *= 1.1
    large = data(dtype, 300, 64) / 3
    reshaped = y / 9
    reshaped.resize((2, 3), refcheck=False)
    return {
        "z": z,
        "ordered": ordered,
        "flat": flat,
        "solved": np.linalg.solve(x @ x.T + np.eye(6, dtype=dtype), y),
        "eigenvalues": np.linalg.eigh(x + x.T).eigenvalues,
        "spectrum": spectrum,
        "imaginary": spectrum.imag,
        "einsum": np.einsum("ij,j->i", x, y),
        "windows": np.lib.stride_tricks.sliding_window_view(y / 3, 3).mean(1),
        "joined": np.r_[y / 3, np.concatenate([x[0], y]) / 7],
        "reduced": np.add.reduce(x, 1, dtype=dtype) + np.maximum.accumulate(y / 3),
        "top": (y / 3)[np.argsort(-y)[:3]],
        "gathered": large[[5, 7]] + large[large[:, 0] > 0].sum(0),
        "masked": np.ma.masked_less(x / 3, 0).sum(0).filled(0),
        "polynomial": np.poly1d(y / 3)(x[0]),
        "matrix": np.asarray(np.matrix(x) * np.matrix(x)),
        "pixels": np.arange(9, dtype=np.uint8).astype(dtype) / 255,
        "reshaped": reshaped,
        "along": np.apply_along_axis(lambda row: row.sum() * y[0], 1, x),
        "vectorised": np.vectorize(lambda v: v / 3 if v > 0 else v * y[1])(y),
    }


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    total: float = 0.0

    def __call__(self, x):
        self.total += float(x.sum())
        return np.tanh(self.weight @ x)

    def __rmul__(self, factor):
        return Layer(self.weight * factor)


def scalars(dtype):
    x, kind = data(dtype, 20) / 3, np.dtype(dtype).type
    total, sums = 0.0, collections.defaultdict(float)
    for index, (a, b) in enumerate(x.reshape(-1, 2)):
        total += (a * b).item()
        sums[index % 2] += a
    first, second, *rest = x
    layer = 0.3 * Layer(data(dtype, 20, 20))
    layer(x)
    time = kind(0)
    for _ in range(30):
        time += kind(0.1)
    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(lambda part: part / 7, np.split(x, 2)))
    return {
        "total": total / 10,
        "sums": dict(sums),
        "unpacked": [first * second, max(rest) - min(x), math.hypot(*x[:2])],
        "sum": [sum(x), sum(v * v for v in x.tolist()), sum(x * k for k in range(3)), math.fsum(map(float, x))],
        "mean": [statistics.fmean(x.tolist()), np.mean([float(v) for v in reversed(x)])],
        "reduce": functools.reduce(operator.add, x),
        "pairs": np.array([b - a for a, b in itertools.pairwise(x)]),
        "constant": x * np.sqrt(kind(2) / kind(np.pi)),
        "layer": [layer.total, copy.deepcopy(layer)(x)],
        "time": time,
        "between": [v * 3 for v in x if -0.2 < v < 0.2],
        "partial": functools.partial(np.power, x)(3),
        "threads": parts,
    }


def draws(dtype):
    rng, x = np.random.default_rng(0), data(dtype, 10) / 3
    np.random.seed(0)
    shuffled = x.copy()
    np.random.shuffle(shuffled)
    random.seed(0)
    picked = random.choice(x.tolist() * 5) * random.random()
    return [
        picked,
        shuffled,
        rng.permutation(x),
        rng.choice(x, 3),
        rng.normal(x, 0.1),
        np.random.rand(3),
        rng.random(3),
    ]


def scientific(dtype):
    from scipy import integrate, interpolate, linalg, ndimage, sparse, special, stats

    x, y = data(dtype, 6, 6) / 3, data(dtype, 6, seed=1) / 3
    matrix = sparse.csr_array(np.where(x > 0, x, 0))
    matrix.data[:2] *= 1.1
    calls = []

    def slope(t, state):
        out = np.empty_like(state)
        out[:] = x @ state
        return out

    def counted(t):
        calls.append(t)
        return t * t

    stats.norm.rvs()
    np.random.seed(1)
    return {
        "drawn": stats.norm.rvs(y),
        "lu": linalg.lu_solve(linalg.lu_factor(x), y),
        "special": special.logsumexp(x, axis=0) + special.erf(y),
        "sparse": (matrix @ matrix.T).toarray() @ (matrix * 0.3 @ y),
        "spline": interpolate.CubicSpline(np.arange(6), y)(np.array([0.5, 2.5])),
        "filtered": ndimage.gaussian_filter(x, 1.0),
        "test": stats.ttest_ind(x[0], y).pvalue,
        "density": stats.norm(0.1, 2).pdf(y),
        "ode": integrate.solve_ivp(slope, (0, 1), y, first_step=0.1, max_step=0.1).y[:, -1],
        "callbacks": [int(integrate.quad(counted, 0, 3)[0] + 0.5), len(calls)],
    }


def estimators(dtype):
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression, Ridge
    from sklearn.metrics import mean_squared_error
    from sklearn.model_selection import KFold, cross_val_score, train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    class Centre(TransformerMixin, BaseEstimator):
        def fit(self, x, y=None):
            self.mean_ = x.mean(0)
            return self

        def transform(self, x):
            return x - self.mean_

    np.random.seed(0)
    x, y = data(dtype, 60, 4) / 3, data(dtype, 60, seed=1) / 3
    train, test, train_y, test_y = train_test_split(x, y)
    pca = PCA(2)
    model = make_pipeline(Centre(), StandardScaler(), pca, Ridge()).fit(train, train_y)
    line = LinearRegression().fit(x, y)
    line.coef_[0] *= 1.1
    line.intercept_ += 0.1
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        clusters = KMeans(2, n_init=1, random_state=np.random.RandomState(0), verbose=1).fit(x)
    return {
        "error": mean_squared_error(test_y, model.predict(test)),
        "components": pca.components_,
        "edited": line.predict(x),
        "folds": [y[rows].mean() for _, rows in KFold(3, shuffle=True).split(x)],
        "scores": cross_val_score(Ridge(), x, y, cv=3),
        "centres": clusters.cluster_centers_,
        "printed once": printed.getvalue().count("Initialization complete"),
        "next draw": np.random.rand(),
        "whole": Ridge().fit(x, y).coef_,
    }


def pandas_tables(dtype):
    import pandas as pd

    table = pd.DataFrame(data(dtype, 30, 2) / 3, columns=["a", "b"])
    table["key"] = list("xyz") * 10
    table["c"] = table.a * table["b"] + 0.1
    table.loc[table.a > 0.2, "b"] = np.nan
    table["a"] /= 7
    table.iloc[0, 0] = table.iloc[1, 0] * 3
    table.fillna({"b": table.b.mean()}, inplace=True)
    table.columns = ["a", "b", "k", "c"]
    limit = 0.1  # noqa: F841
    means = table.groupby("k", as_index=False).agg(mean=("c", "mean"))
    del table["b"]

    def shifted(rows):
        rows["c"] += 0.1
        return rows

    table = table.pipe(shifted)
    return {
        "merged": table.merge(means, on="k").sort_values("c").reset_index(drop=True),
        "rolling": table.c.rolling(4).mean().dropna().to_numpy(),
        "query": table.query("c > @limit").a.values,
        "applied": table.apply(lambda row: row.a / 3 + row["c"], axis=1),
        "piped": table.copy().pipe(shifted).c,
        "rows": sum(row.a * row.c for row in table.itertuples()),
        "groups": [group.a.sum() for _, group in table.groupby("k")],
        "numpy": np.log1p(table[["a", "c"]].astype(dtype)).sum(),
        "items": [value / 3 for value in table.a.head(3)],
    }


def polars_tables(dtype):
    import polars as pl

    table = pl.DataFrame({"a": data(dtype, 30) / 3, "b": data(dtype, 30, seed=1) / 3, "key": list("xyz") * 10})
    table = table.with_columns((pl.col("a") * pl.col("b") + 0.1).alias("c"), d=pl.col("a").rolling_mean(3))
    lazy = table.lazy().filter(pl.col("a") > 0).group_by("key").agg(pl.col("c").mean()).sort("key")
    return {
        "table": table.fill_null(0.1),
        "lazy": lazy.collect(),
        "sum": table["c"].sum(),
        "array": table["c"].to_numpy(),
    }


class Colour(enum.Enum):
    RED = 1 + 0
    BLUE = RED * 2


def depth(n):
    return n and depth(n - 1) + 1


def language():
    """What rewriting the code could break."""

    class Base:
        __secret = np.arange(3.0)
        doubled = [2 * v for v in __secret]  # noqa: RUF012

        def name(self) -> list[int]:
            self.__secret += 1
            return self.__secret.tolist()

    class Child(Base):
        def name(self):
            return super().name()

    def numbers():
        received = yield 1
        yield from [received]

    x = np.arange(4.0) / 3
    stream = io.StringIO()
    logger = logging.Logger("own")
    logger.addHandler(handler := logging.StreamHandler(stream))
    handler.setFormatter(logging.Formatter("%(funcName)s %(message)s"))
    logger.error("%.2f", x[1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.warn("here", stacklevel=1)
        np.mean(x[:0])
    match x.shape:
        case (Colour.RED,) | [_, _]:
            matched = False
        case [size]:
            matched = size
    try:
        x[7] += 1
    except IndexError as error:
        failure = str(error)
    items, order = [1, 2], []
    alias = items
    items += x.tolist()
    items[order.append("key") or 0] += order.append("value") or 1
    generator = numbers()
    sys.setrecursionlimit(30_000)
    return {
        "classes": [Child().name(), Base.doubled, Colour.BLUE.value, language.__doc__],
        "module": collections.namedtuple("Point", "x").__module__ == __name__,
        "frames": [eval("x[1]"), sorted(locals())[:3], stream.getvalue(), caught[0].filename == __file__, len(caught)],
        "flow": [matched, failure, alias, order, next(generator), generator.send(5), depth(20_000)],
        "text": ["%.3f %s" % (x[1], x), f"{x[2]:>{5 + 1}.2f} {x[1]=}", "ab" * np.int64(2)],  # noqa: UP031
        "pickle": pickle.loads(pickle.dumps(depth))(3),
        "other arrays": [np.sort(np.array(["b", "a"])), np.array([{}, 1.5], object)[1], np.zeros(2, "f4,i4")["f0"]],
        "dates": np.diff(np.array(["2020-01-01", "2020-03-01"], "M8[D]")).astype(int),
        "bits": (x.astype("f4").view("u4") & 0xFFFF0000).view("f4"),
        "odd": [np.zeros((0, 3)).sum(0), np.array(2.5)[()], x.astype(">f8").sum(), float(x.astype(np.longdouble)[1])],
    }


def pickled_by_value():
    """The process that runs the function has never heard of the hooks."""
    import subprocess

    import cloudpickle

    scale = np.float32(0.1)

    def scaled(x):
        x[0] += 1
        return [f"{v * scale:.3f}" for v in -x]

    runner = (
        "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer)(numpy.ones(2)), 'repro_audit' in sys.modules)"
    )
    return subprocess.run([sys.executable, "-I", "-c", runner], input=cloudpickle.dumps(scaled), stdout=-1).stdout


def compiled_by_numba():
    import numba

    @numba.njit
    def total(x):
        result = 0.0
        for value in x:
            result += (lambda v: v * v)(value)
        return result

    return total(data("float32", 9)), numba.vectorize(lambda v: v / 3)(data("float32", 9))


def compiled_by_dynamo():
    import torch

    def scaled(x):
        return sum(x[:, i] * 3 for i in range(2))

    compiled = torch.compile(lambda x: scaled(x).exp(), backend="eager", fullgraph=True)
    return scaled(compiled(torch.from_numpy(data("float32", 8, 2) / 9)).numpy().reshape(4, 2))


def compiled_by_jax():
    import jax

    return np.asarray(jax.jit(lambda x: np.float32(2) * x[1:] + np.arange(2.0))(data("float32", 3)))


def compiled_by_autograph():
    import tensorflow as tf

    @tf.function
    def halved(x):
        while tf.reduce_sum(x * x) > 0.1:
            x /= np.float32(2)
        return x

    return halved(tf.constant(data("float32", 3))).numpy()
