"""A seeded forest predicts other bits on each run.

joblib's threads add the trees' predictions in the order in which they finish.
"""

import numpy as np
from sklearn.ensemble import RandomForestRegressor


def main():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 5)), rng.normal(size=300)
    forest = RandomForestRegressor(60, random_state=0, n_jobs=4).fit(x, y)
    guess = forest.predict(rng.normal(size=(5000, 5)))
    return {"guess": guess}
