"""Float64 forms of the ops whose kernels have none, or take a float32 attribute. Each returns its first results."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

Attributes = Mapping[str, Any]


def _batch_norm(attributes: Attributes, x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> list[Any]:
    channels_first = tf.compat.as_str(attributes["data_format"]).startswith("NC")
    x = tf.experimental.numpy.moveaxis(x, 1, -1) if channels_first else x
    running = [mean, variance]
    if attributes["is_training"]:
        count, share = x.shape[:-1].num_elements(), attributes.get("exponential_avg_factor", 1.0)
        mean, variance = tf.nn.moments(x, list(range(x.shape.rank - 1)))
        batch = mean, variance * (count / max(count - 1, 1))
        running = [new if share == 1 else old + (new - old) * share for old, new in zip(running, batch, strict=True)]
    y = (x - mean) * tf.math.rsqrt(variance + attributes["epsilon"]) * scale + offset
    return [tf.experimental.numpy.moveaxis(y, -1, 1) if channels_first else y, *running]


def _interpolation(attributes: Attributes, before: int, after: int) -> Any:
    """The matrix that resizes one axis."""
    step = (before - 1) / (after - 1) if attributes["align_corners"] and after > 1 else before / after
    shift = 0.5 * attributes["half_pixel_centers"]
    positions = np.clip((np.arange(after) + shift) * step - shift, 0, before - 1)
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(before)), 0)


def _resize(attributes: Attributes, images: Any, size: Any) -> list[Any]:
    rows, columns = (_interpolation(attributes, images.shape[1 + axis], int(size[axis])) for axis in (0, 1))
    return [tf.einsum("ih,nhwc,jw->nijc", rows, tf.cast(images, tf.float64), columns)]


def _resize_gradient(attributes: Attributes, gradient: Any, images: Any) -> list[Any]:
    rows, columns = (_interpolation(attributes, images.shape[axis], gradient.shape[axis]) for axis in (1, 2))
    return [tf.einsum("ih,nijc,jw->nhwc", rows, gradient, columns)]


def _local_response_norm(attributes: Attributes, x: Any) -> list[Any]:
    channels = np.arange(x.shape[-1])
    near = np.abs(channels[:, None] - channels) <= attributes["depth_radius"]
    return [x / (attributes["bias"] + attributes["alpha"] * (x * x @ near.astype(np.float64))) ** attributes["beta"]]


FORMULAS: dict[str, Callable[..., list[Any]]] = {
    "LeakyRelu": lambda attributes, x: [tf.where(x > 0, x, x * attributes["alpha"])],
    "LeakyReluGrad": lambda attributes, gradient, x: [tf.where(x > 0, gradient, gradient * attributes["alpha"])],
    "FusedBatchNormV3": _batch_norm,
    "ResizeBilinear": _resize,
    "ResizeBilinearGrad": _resize_gradient,
    "LRN": _local_response_norm,
}
