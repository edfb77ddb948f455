"""A small Keras CNN on synthetic images. Needs TensorFlow.

repro-audit sweep examples/keras_cnn.py:main
"""

import keras
import numpy as np


def build():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((32, 32, 3), name="images"),
            keras.layers.Conv2D(64, 3, activation="relu"),
            keras.layers.BatchNormalization(),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )


def main():
    images = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3)).astype(np.float32) / 256
    return {"probabilities": build()(images)}
