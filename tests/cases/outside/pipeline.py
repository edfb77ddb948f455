"""A pandas and scikit-learn pipeline whose sample and forest are both unseeded."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import train_test_split

rng = np.random.default_rng(0)
frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcy"))
preview = frame.sample(3)
frame = frame.sample(frac=0.9)
train, test = train_test_split(frame, random_state=0)
forest = RandomForestRegressor(5)
forest.fit(train[list("abc")], train["y"])
print(f"score {forest.score(test[list('abc')], test['y']):.10f}")
