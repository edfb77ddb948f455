"""A seeded parallel tf.data map varies, even with deterministic=True.

Parallel calls race for one stateful random op.
"""

import tensorflow as tf


def jitter(row):
    return row + tf.random.normal([64], stddev=0.1)


def main():
    tf.random.set_seed(6)
    rows = tf.reshape(tf.linspace(0.0, 1.0, 2048 * 64), [2048, 64])
    data = tf.data.Dataset.from_tensor_slices(rows)
    data = data.map(jitter, num_parallel_calls=4, deterministic=True)
    means = []
    for batch in data.batch(256):
        means.append(tf.reduce_mean(tf.square(batch), axis=0))
    return {"means": tf.stack(means)}
