"""Keras weights vary despite tf.random.set_seed.

Keras takes its layers' seeds from Python's random module, which is unseeded.
"""

import keras
import numpy as np
import tensorflow as tf


def main():
    np.random.seed(8)
    tf.random.set_seed(8)
    x = np.random.rand(16, 5).astype("float32")
    model = keras.Sequential(
        [keras.Input((5,)), keras.layers.Dense(8), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
    )
    model.compile("sgd", "mse")
    model.fit(x, x.sum(1), batch_size=8, verbose=0)
    return {"weights": model.get_weights()}
