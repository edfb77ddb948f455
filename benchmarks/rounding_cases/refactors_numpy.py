"""Everyday refactors of NumPy, pandas and scikit-learn code. Each has a correct form, and one with a usual mistake."""

import numpy as np


def bodies():
    rng = np.random.default_rng(0)
    return rng.standard_normal((7, 3)), rng.uniform(1, 5, 7)


def forces_in_a_loop():
    position, mass = bodies()
    acceleration = np.zeros_like(position)
    for i in range(7):
        for j in range(7):
            offset = position[j] - position[i]
            acceleration[i] += mass[j] * offset / (offset @ offset + 0.01) ** 1.5
    return position + 0.1 * acceleration


def forces_broadcast():
    position, mass = bodies()
    offset = position[None] - position[:, None]
    inverse_cube = (np.square(offset).sum(-1) + 0.01) ** -1.5
    pull = inverse_cube * mass
    return position + 0.1 * (pull[..., None] * offset).sum(1)


def forces_own_mass():
    position, mass = bodies()
    offset = position[None] - position[:, None]
    inverse_cube = (np.square(offset).sum(-1) + 0.01) ** -1.5
    pull = inverse_cube * mass[:, None]  # planted: forces_own_mass
    return position + 0.1 * (pull[..., None] * offset).sum(1)


def rollout():
    rng = np.random.default_rng(0)
    return rng.standard_normal((12, 4), np.float32), rng.standard_normal((13, 4), np.float32)


def advantages_by_step():
    rewards, values = rollout()
    advantages, last = np.zeros_like(rewards), 0
    for t in reversed(range(12)):
        delta = rewards[t] + 0.99 * values[t + 1] - values[t]
        advantages[t] = last = delta + 0.99 * 0.95 * last
    return (advantages - advantages.mean()) / advantages.std()


def advantages_by_matrix():
    rewards, values = rollout()
    deltas = rewards - values[:-1] + 0.99 * values[1:]
    lag = np.arange(12) - np.arange(12)[:, None]
    discount = np.triu((0.99 * 0.95) ** lag).astype(np.float32)
    advantages = discount @ deltas
    return (advantages - advantages.mean()) / advantages.std()


def advantages_without_gamma():
    rewards, values = rollout()
    deltas = rewards - values[:-1] + 0.99 * values[1:]
    lag = np.arange(12) - np.arange(12)[:, None]
    discount = np.triu(0.95**lag).astype(np.float32)  # planted: advantages_without_gamma
    advantages = discount @ deltas
    return (advantages - advantages.mean()) / advantages.std()


def sales():
    import pandas as pd

    rng = np.random.default_rng(0)
    return pd.DataFrame({"shop": rng.integers(0, 4, 60), "price": rng.uniform(1, 9, 60), "units": rng.gamma(3, 2, 60)})


def prices_by_transform():
    table = sales()
    table["revenue"] = table.price * table.units
    shops = table.groupby("shop")
    usual = shops["revenue"].transform("sum") / shops["units"].transform("sum")
    return (table.price / usual).to_numpy()


def prices_by_map():
    table = sales()
    share = table.units / table.groupby("shop")["units"].transform("sum")
    usual = (table.price * share).groupby(table.shop).sum()
    return (table.price / table.shop.map(usual)).to_numpy()


def prices_share_of_all():
    table = sales()
    share = table.units / table.units.sum()  # planted: prices_share_of_all
    usual = (table.price * share).groupby(table.shop).sum()
    return (table.price / table.shop.map(usual)).to_numpy()


def samples():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (80, 5))
    return x[:60], x[60:], x[:60] @ rng.standard_normal(5) + rng.standard_normal(60)


def scaled_by_pipeline():
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    train, test, target = samples()
    return make_pipeline(StandardScaler(), Ridge()).fit(train, target).predict(test)


def scaled_by_steps():
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    train, test, target = samples()
    scaler = StandardScaler()
    model = Ridge(solver="svd").fit(scaler.fit_transform(train), target)
    features = scaler.transform(test)
    return model.predict(features)


def scaled_by_test_set():
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    train, test, target = samples()
    scaler = StandardScaler()
    model = Ridge(solver="svd").fit(scaler.fit_transform(train), target)
    features = scaler.fit_transform(test)  # planted: scaled_by_test_set
    return model.predict(features)


CASES = [
    {"name": b, "kind": kind, "a": a, "b": b, "frameworks": ["numpy"]}
    for a, *others in (
        ("forces_in_a_loop", "forces_broadcast", "forces_own_mass"),
        ("advantages_by_step", "advantages_by_matrix", "advantages_without_gamma"),
        ("prices_by_transform", "prices_by_map", "prices_share_of_all"),
        ("scaled_by_pipeline", "scaled_by_steps", "scaled_by_test_set"),
    )
    for kind, b in zip(("rewrite", "bug"), others, strict=True)
]
