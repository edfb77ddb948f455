"""Programs with a switch. `# line: NAME` marks where the difference between its two positions enters."""

import math
import multiprocessing
import random

import numpy as np


def data(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def product(x, y, split):
    return x[:, :7] @ y[:7] + x[:, 7:] @ y[7:] if split else x @ y


def half_precision(b):
    x = product(data(16, 16, dtype="float16"), data(16, 16, dtype="float16", seed=1), b)
    return x / np.sqrt(x.var(1, keepdims=True) + 1e-5)


def half_precision_epsilon(b):
    x, eps = product(data(16, 16, dtype="float16"), data(16, 16, dtype="float16", seed=1), b), 2e-5 if b else 1e-5
    return x / np.sqrt(x.var(1, keepdims=True) + eps)  # line: half_precision_epsilon


def other_seed(b):
    return np.tanh(np.random.default_rng(b).normal(size=50))  # line: other_seed


def other_python_seed(b):
    random.seed(b)
    return data(20) * random.random()  # line: other_python_seed


def other_split(b):
    from sklearn.model_selection import train_test_split

    train, _ = train_test_split(data(40, 3) / 3, random_state=int(b))  # line: other_split
    return train.mean(0)


def other_file(b):
    np.savetxt("readings.txt", data(30, seed=b), "%.4f")
    return np.exp(np.loadtxt("readings.txt")).sum()  # line: other_file


def other_table_file(b):
    import pandas as pd

    with open("table.csv", "w") as file:
        file.write("k,v\n" + "".join(f"{row % 3},{row * 0.37 + b * (row == 5):.2f}\n" for row in range(30)))
    return pd.read_csv("table.csv").groupby("k").v.mean()  # line: other_table_file


def prices(dtype):
    return np.array([0.1, 0.3, 0.7, 9.99, 12.3, 0.3, 4.1, 9.99] * 3, dtype)


def exact_tie(b, dtype):
    x = prices(dtype)
    return np.where(x >= 9.99 if b else x > 9.99, x * 0.9, x).sum()  # line: exact_tie


def exact_tie_in_table(b):
    import pandas as pd

    table = pd.DataFrame({"price": prices("float64")})
    dear = table[table.price >= 9.99 if b else table.price > 9.99]  # line: exact_tie_in_table
    return dear.price.mean()


def other_threshold(b):
    x = data(300) / 3
    kept = x[x > (0.11 if b else 0.1)]  # line: other_threshold
    return np.log(kept).mean()


def binned(b):
    x = np.arange(200) / 100
    return np.floor(x * 100) * data(200, dtype="float64") * (1 + b * 1e-9)  # line: binned


def flipped_branch(b):
    x = data(64) / 3
    totals = x.sum(), x[::-1].cumsum()[-1]
    if totals[b] < (float(totals[0]) + float(totals[1])) / 2 + np.float64(0):  # line: flipped_branch
        return x * 2
    return np.exp(x)


def boundary(b):
    u = np.linspace(0, 1, 40, dtype="float32") ** 2
    for _ in range(5):
        u[1:-1] = (u[2:] + u[:-2]) / 2
        u[-1] = u[-3] if b else u[-2]  # line: boundary
    return u


def rows_of_history(b):
    history = np.empty((60, 3))
    history[0] = 1.1, 0.9, 1.3
    for step in range(59):
        x, y, z = history[step]
        slope = np.array([10 * (y - x), x * (28 - z) - y, x * y - (2.667 if b else 8 / 3) * z])  # line: rows_of_history
        history[step + 1] = history[step] + 0.01 * slope
    return history


def one_pass_variance(b):
    x = data(500, dtype="float64") + 1e5
    return np.mean(x * x) - np.mean(x) ** 2 if b else x.var()  # line: one_pass_variance


def rolling_history(b):
    import pandas as pd

    readings = pd.Series(data(200, dtype="float64"))
    readings[3] = 300.0 if b else 0.0
    shape = readings.rolling(20).kurt()  # line: rolling_history
    return shape.tail(50).to_numpy()


def components(b):
    from sklearn.decomposition import PCA

    x = data(50, 4) * np.arange(1, 5, dtype="float32")
    centred = x - x.mean(0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1] if b else PCA().fit_transform(x)


def orders(library):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 6, 80)
    rows = {"shop": shop, "day": rng.permutation(80), "amount": rng.gamma(2, 9, 80), "tax": rng.random(80)}
    return library.DataFrame(rows), library.DataFrame({"shop": np.arange(5), "rate": rng.random(5)})


def report(b, change):
    import pandas as pd

    table, rates = orders(pd)
    other = {change} if b else ()
    table = table.merge(rates, on="shop", how="inner" if "merge" in other else "left")  # line: merge
    table = table.fillna(0.5 if "fillna" in other else 0.25)  # line: fillna
    table = table.sort_values("amount" if "sort" in other else "day")  # line: sort
    table["trend"] = (
        (table.amount * table.rate)
        .rolling(4 if "rolling" in other else 5, min_periods=1)  # line: rolling
        .mean()
    )
    return table.groupby(table.day % 6 if "groupby" in other else "shop").trend.mean().to_numpy()  # line: groupby


def polars_report(b, change, lazy=False):
    import polars as pl

    table, rates = (each.lazy() if lazy else each for each in orders(pl))
    other = {change} if b else ()
    table = table.join(rates, on="shop", how="left", maintain_order="left")
    table = table.fill_null(0.5 if "fill_null" in other else 0.25)  # line: fill_null
    table = table.sort("amount" if "polars_sort" in other else "day")  # line: polars_sort
    income = pl.col("rate") * pl.col("amount") / 3 if "rewrite" in other else pl.col("amount") / 3 * pl.col("rate")
    trend = income.rolling_mean(4 if "window" in other else 5, min_samples=1)  # line: window
    return table.select("tax", trend=trend).lazy().collect()


def pandas_or_polars(b):
    import pandas as pd
    import polars as pl

    table, _ = orders(pl if b else pd)
    if b:
        return table.group_by("shop").agg(pl.col("amount").std()).sort("shop")["amount"].to_numpy()
    return table.groupby("shop").amount.std().to_numpy()


def integrated(b, rate=0.3):
    from scipy.integrate import solve_ivp

    def slope(t, y):
        damping = (rate if b else 0.3) * y[1]  # line: integrated
        return [y[1], -math.sin(y[0]) - damping if b else -(damping + np.sin(y[0])) * 3 / 3]

    return solve_ivp(slope, (0, 5), data(2, dtype="float64"), t_eval=[1, 3, 5]).y


def in_a_pool(b):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        x = product(data(16, 16), data(16, 16, seed=1), b)
        return np.stack(pool.map(np.tanh, x)) * 3  # line: in_a_pool


def through_records(b):
    records = np.zeros(16, [("x", "f4")])
    records["x"] = product(data(16, 16), data(16, 1, seed=1), b)[:, 0]  # line: through_records
    return np.exp(records["x"] / 9)  # line: through_records


def through_bits(b):
    x = product(data(16, 16), data(16, 16, seed=1), b)
    return (x.view("u4") & 0x7FFFFFFF).view("f4") / 3  # line: through_bits


def after_the_graph(b):
    """The shadows go on when nothing more is recorded."""
    from repro_audit.worker import session

    x, total = data(300) / 3, np.float32(0)
    session.current().shadows._truncated = True
    for index in range(300)[:: -1 if b else 1]:
        total += x[index] * x[index] / 7
        x[index] = total - total + x[index] * 3
    return total, x


def around_torch(b, scale=1.0):
    import torch

    x = data(16, 16, dtype="float64")
    x = (x - x.mean(0)) / x.std(0) * (scale if b else 1.0)  # line: around_torch
    weights = data(16, 16, seed=1)
    if b:
        return np.tanh(x.astype("float32") @ weights).sum(0)
    return torch.tanh(torch.tensor(x, dtype=torch.float32) @ torch.from_numpy(weights)).numpy().sum(0)


def shuffled_rows(b):
    order = list(range(40))
    random.Random(int(b)).shuffle(order)  # line: shuffled_rows
    return np.tanh(data(40, 3)[order[:20]]).mean(0)


def shuffled_batches(b):
    random.seed(b)
    batches, state = [data(8, seed=seed) for seed in range(6)], data(8, seed=9)
    random.shuffle(batches)  # line: shuffled_batches
    for batch in batches:
        state = np.tanh(state + batch)
    return state


def chosen_rate(b):
    random.seed(b)
    rate = random.choice([0.1 * step for step in range(1, 50)])  # line: chosen_rate
    return np.tanh(data(20) * rate)


def bug_after_a_choice(b):
    random.seed(b)
    random.choice(["red", "green", "blue"])
    return np.tanh(data(20) * (0.3 if b else 0.4))  # line: bug_after_a_choice


def other_rows_after_the_same_shuffle(b):
    order = list(range(40))
    random.Random(0).shuffle(order)
    return np.tanh(data(40, 3)[order][b : b + 20]).mean(0)  # line: other_rows_after_the_same_shuffle


def huge(b, bug=True):
    masses = np.exp(data(16, 16, dtype="float64")) * 1e33
    return product(masses, np.exp(data(16, 16, dtype="float64", seed=1)), b) * (1.5 if b and bug else 1.4)


def tiny_beside_large(b, bug=True):
    y = product(data(16, 16), data(16, 16, seed=1), b)
    return np.concatenate([y, np.exp(y / 8) * (2e-14 if b and bug else 1e-14)])


def cancelled_in_float64(b, bug=True):
    y = np.exp(product(data(16, 16), data(16, 16, seed=1), b) / 4000)
    if b and bug:
        y = y + np.sin(y) / 4e6
    return (y * 3 / 3 if b else y).astype("float64") - 1


def swapped_after_neighbours(b):
    from sklearn.neighbors import KNeighborsRegressor

    points = data(30, 4)
    y = KNeighborsRegressor(3).fit(points, data(30, 5, seed=1)).predict(points)
    return y[:, ::-1] if b else y


def momentum(b):
    weights, velocity = data(30), np.zeros(30, "float32")
    for _ in range(4):
        if b:
            velocity = velocity * 0.91 - np.tanh(weights) * 0.1
            weights = weights + velocity
        else:
            velocity = velocity * 0.9 + np.tanh(weights)
            weights = weights - 0.1 * velocity
    return weights


def beside_masks(b, mask, bug=True):
    x = np.random.default_rng(0).normal(0, 5e3, (40, 40))
    y = (x - x.mean()) / np.sqrt(x.var() + (0.02 if b and bug else 0.01))
    y = y * 3 / 3 if b else y
    y[:, :20] = float(mask)
    return y


def faint_epsilon(b, dtype, bug=True):
    x = np.random.default_rng(0).standard_normal((40, 40)).astype(dtype)
    variance = np.square(x - x.mean(0)).sum(0) / 40 if b else x.var(0)
    variance = variance + (2e-12 if b and bug else 1e-12)  # line: faint_epsilon
    return np.clip(x * variance**-0.5 if b else x / np.sqrt(variance), -99.0, 90.0 if b else 99.0)


def other_label_after_a_sort(b):
    x = np.array([25, 18, 20, 0.5, -1], "f8" if b else "f4")
    chances = 1 / (1 + np.exp(-x))
    lowest = sorted(chances.tolist())[:2]
    return {"chances": chances.astype("f4"), "label": "low" if lowest[0] > (0.4 if b else 0.1) else "high"}
