"""Programs that start from the same float32 values in any dtype, so that a float64 run is the oracle of a shadow."""

import math
import struct

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def data(*shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(dtype)


def filled(model, dtype):
    for seed, weight in enumerate(model.trainable_weights):
        weight.assign(data(*weight.shape, dtype=dtype, seed=seed) / 4)
    return model


def eager_ops(dtype):
    x = tf.constant(data(2, 6, 6, 3, dtype=dtype))
    y = tf.nn.conv2d(x, data(3, 3, 3, 4, dtype=dtype), 1, "SAME") * 0.1 + 1e-3
    y = tf.nn.avg_pool2d(tf.math.erf(y), 2, 2, "VALID") + tf.nn.max_pool2d(y, 2, 2, "VALID")
    best = tf.gather(tf.reshape(y, [2, -1]), tf.argmax(tf.reshape(y, [2, -1]), 1), batch_dims=1)
    return tf.nn.softmax(tf.reduce_mean(y, [1, 2]) / tf.sqrt(tf.cast(tf.shape(y)[-1], dtype))) * best[:, None]


def through_numpy(dtype):
    x = tf.exp(tf.constant(data(4, 5, dtype=dtype)))
    return np.asarray(tf.tanh(tf.constant(np.asarray(x)) / float(tf.reduce_sum(x))))


def tape_and_variables(dtype):
    table, x = tf.Variable(data(5, 3, dtype=dtype)), tf.constant(data(3, 2, dtype=dtype))
    optimiser = keras.optimizers.SGD(0.125, momentum=0.5)
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(tf.gather(table, [0, 2, 4]) @ x))
        optimiser.apply_gradients([(tape.gradient(loss, table), table)])
        table[1].assign(table[0] / 3)
    return table


def _loop(dtype, **how):
    total = tf.Variable(data(4, dtype=dtype))

    @tf.function(**how)
    def run(x):
        rows = tf.TensorArray(dtype, 3)
        for step in tf.range(3):
            x = tf.sin(x) * 1.7 if tf.reduce_sum(x) > 0 else tf.cos(x) / 0.3
            total.assign_add(x * 0.1)
            rows = rows.write(step, x)
        return rows.stack()

    return run(tf.constant(data(4, dtype=dtype, seed=1))) + run(tf.constant(data(4, dtype=dtype, seed=2))) * total


def control_flow(dtype):
    return _loop(dtype)


def xla(dtype):
    return _loop(dtype, jit_compile=True)


def gradient_of_a_function(dtype):
    weight = tf.Variable(data(3, 3, dtype=dtype))

    @tf.function
    def run(x):
        for _ in tf.range(2):
            x = tf.tanh(x @ weight)
        return x

    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(run(tf.constant(data(2, 3, dtype=dtype))) ** 2)
    return tape.gradient(loss, weight)


def predict(dtype):
    stack = [layers.Conv1D(4, 2), layers.BatchNormalization(), layers.LayerNormalization(), layers.LSTM(3)]
    model = filled(keras.Sequential([keras.Input((4, 3)), *stack]), dtype)
    return model.predict(data(5, 4, 3, dtype=dtype) / 3, batch_size=2, verbose=0)


def fit(dtype, **how):
    model = filled(keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(2)]), dtype)
    # Even in float64, Keras passes these numbers through float32, so they are ones that it holds exactly.
    model.compile(keras.optimizers.Adam(0.125, 0.5, 0.75), "mse", **how)
    model.fit(data(10, 3, dtype=dtype) / 3, data(10, 2, dtype=dtype), batch_size=4, epochs=2, shuffle=False, verbose=0)
    return model.weights[0]


def fit_several_steps_a_call(dtype):
    return fit(dtype, steps_per_execution=2, jit_compile=True)


PROGRAMS = [
    eager_ops,
    through_numpy,
    tape_and_variables,
    control_flow,
    xla,
    gradient_of_a_function,
    predict,
    fit,
    fit_several_steps_a_call,
]


def everything(dtype="float32", policy=None, only=None):
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(policy or dtype)
    return {run.__name__: run(dtype) for run in PROGRAMS if not only or run.__name__ in only}


def draws():
    """Seeded draws are followed. What cannot run twice is lost, and runs once."""
    keras.utils.set_random_seed(0)
    x, calls = tf.constant(data(8, 4, dtype="float32")), []
    noisy = tf.function(lambda x: tf.exp(x) + tf.random.normal([8, 4]))
    dropout = layers.Dropout(0.3)
    dropped = tf.function(lambda x: dropout(tf.exp(x), training=True), jit_compile=True)

    def count(x):
        calls.append(1)
        return x * len(calls)

    @tf.function
    def drain(iterator):
        total = iterator.get_next()
        if tf.reduce_sum(tf.numpy_function(count, [total], tf.float32)) < 1e9:
            total += iterator.get_next()
        return total

    iterator = iter(tf.data.Dataset.from_tensor_slices(x))
    return {
        "noisy": noisy(x) + noisy(x),
        "dropped": dropped(x) + dropped(x),
        "drained": drain(iterator) + drain(iterator),
        "next": next(iterator),
        "calls": tf.constant(len(calls)),
    }


def mapped(number, scale=0.3, divided=False, seed=0, other_rows=False, source="rows", traced=False):
    def normalise(x):
        return (x - 0.5) / (1 / scale) if divided else (x - 0.5) * scale  # line: mapped

    rows = struct.pack("96f", *(math.sin(at * at + number + 0.5 * other_rows) for at in range(96)))
    rows = np.frombuffer(rows, np.float32).reshape(16, 6)
    if source == "rows":
        dataset = tf.data.Dataset.from_tensor_slices(rows)
    else:
        dataset = tf.data.Dataset.from_tensor_slices([row.tobytes() for row in rows])
        dataset = dataset.interleave(lambda text: tf.data.Dataset.from_tensors(tf.io.decode_raw(text, tf.float32)))
    iterator = iter(dataset.shuffle(16, seed).map(normalise).batch(4).prefetch(1))

    def step(iterator):
        return tf.reduce_mean(tf.tanh(next(iterator) @ data(6, 5, dtype="float32")), 0)

    step = tf.function(step) if traced else step
    return tf.stack([step(iterator) for _ in range(4)])


PIPELINES = {
    "bug": ({}, {"scale": 0.3001}),
    "rewrite": ({}, {"divided": True}),
    "order": ({}, {"seed": 1}),
    "data": ({}, {"other_rows": True}),
    "decoded_data": ({"source": "bytes", "traced": True}, {"other_rows": True}),
    "decoded_bug": ({"source": "bytes", "traced": True}, {"scale": 0.31}),
}


def pipelines(changed):
    cases = enumerate(PIPELINES.items())
    return {name: mapped(number, **both, **(change if changed else {})) for number, (name, (both, change)) in cases}


def stopped_early(split=False, gain=0.0, patience=2):
    """In exact arithmetic the second epoch's score is the best. With no `gain`, only `split` shows that."""

    class Scored(keras.Sequential):
        def test_step(self, batch):
            second = tf.cast(self.optimizer.iterations == 2, tf.float32)
            base, small = tf.constant([0.7, 0.7]) + gain * second, tf.constant([2e-8, 2e-8]) * second
            return super().test_step(batch) | {"score": (base + (small + small) if split else base + small + small)[0]}

    model = filled(Scored([keras.Input((3,)), layers.Dense(2)]), "float32")
    model.compile("sgd", "mse", run_eagerly=True)
    stopper = keras.callbacks.EarlyStopping("val_score", patience=patience, mode="max")
    x, y = data(4, 3, dtype="float32"), data(4, 2, dtype="float32")
    model.fit(x, y, validation_data=(x, y), epochs=8, shuffle=False, verbose=0, callbacks=[stopper])
    return model.weights[0]
