"""TensorFlow programs that XLA compiles. A test finds a line by the comment at its end."""

import numpy as np
import tensorflow as tf


def values(count, *shape):
    generator = np.random.default_rng(0)
    return [tf.constant(generator.standard_normal(shape, dtype="f4")) for _ in range(count)]


def formulas():
    state = tf.Variable(*values(1, 32, 64))

    @tf.function(jit_compile=True)
    def step(a, b, c):
        exact = tf.nn.relu(a) * 2  # exact
        product = a * b  # product
        residual = product - c  # residual
        for _ in tf.range(2):
            c = c / 3  # division
        state.assign_add(b * b)  # update
        return exact, residual, c

    return *step(*values(3, 32, 64)), state


def fit():
    import keras

    class Gate(keras.layers.Layer):
        def call(self, x):
            return x * 0.3 + 0.7  # gate

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(16), Gate()])
    model.compile("sgd", "mse", jit_compile=True)
    model.fit(*(x.numpy() for x in values(2, 64, 16)), batch_size=32, shuffle=False, verbose=0)
    return model.get_weights()
