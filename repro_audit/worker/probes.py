"""The probe ops whose bits define a numerical class.

Committed baselines are filed under a digest of these results, so any change to a probe or to its input renames every
class. Raise VERSION with such a change. They share nothing with the op suite, which is free to grow.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from repro_audit.errors import require
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import Array
from repro_audit.suite.inputs import draw

VERSION = 1
Results = dict[str, Any]

_ONNX_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
probes (float[N] x, float[N] p, float[M, K] a, float[K, L] b, float[B, C, H, W] image, float[O, C, 3, 3] kernel,
        float[T] series)
    => (float[N] exp, float[N] log, float[N] tanh, float[N] erf, float[N] sqrt, float[N] reciprocal,
        float[M, K] softmax, float[M, L] matmul, float[B, O, Y, X] conv, float[1] sum) {
    exp = Exp(x)
    log = Log(p)
    tanh = Tanh(x)
    erf = Erf(x)
    sqrt = Sqrt(p)
    reciprocal = Reciprocal(p)
    softmax = Softmax(a)
    matmul = MatMul(a, b)
    conv = Conv(image, kernel)
    sum = ReduceSum(series)
}
"""


def measure(frameworks: Sequence[str], device: str, estimate: bool = False) -> Results:
    """On a GPU, the CPU's probes run too: a workload prepares its data there."""
    results: Results = {name: _PROBES[name](False) for name in frameworks}
    if device == "cuda":
        for name in frameworks:
            results[name] |= {f"{probe}_cuda": value for probe, value in _PROBES[name](True).items()}
    if estimate:
        from repro_audit.arithmetic.estimate import estimate_table

        results["numpy"]["estimate"] = estimate_table()[::251]
    return results


def installed() -> dict[str, bool]:
    return {name: FRAMEWORKS[name].is_installed() for name in _PROBES}


@functools.cache
def inputs() -> dict[str, Array]:
    """Odd lengths reach the kernels' remainder loops. `series` is long enough to be split among 128 threads."""

    def values(name: str, shape: tuple[int, ...], low: float = -4, high: float = 4) -> Array:
        return draw(f"probe {name}", shape, "float32", low, high).load()

    return {
        "x": values("x", (4099,)),
        "p": values("p", (4099,), 0.125, 64),
        "a": values("a", (67, 1031)),
        "b": values("b", (1031, 53)),
        "image": values("image", (1, 24, 15, 15)),
        "kernel": values("kernel", (24, 24, 3, 3)),
        "series": np.tile(values("series", (65537,)), 64),
    }


def _numpy(gpu: bool) -> Results:
    if gpu:
        return {}
    x, p, a, b, series = (inputs()[name] for name in ("x", "p", "a", "b", "series"))
    # Divided, so that a float64 product has to round.
    wide_x, wide_p, wide_a, wide_series = (part.astype(np.float64) / 3 for part in (x, p, a, series[: 1 << 18]))
    return {
        **{name: getattr(np, name)(x) for name in ("exp", "sin", "tanh", "arctan")},
        **{f"{name}64": getattr(np, name)(wide_x) for name in ("exp", "sin", "tanh")},
        "log": np.log(p),
        "power": np.power(p, x),
        "power64": np.power(wide_p, wide_x),
        "sum": a.sum(axis=1),
        "matmul": a @ b,
        "matmul64": wide_a @ wide_a.T.copy(),
        "matvec": a @ b[:, 0].copy(),
        "dot64": np.array([np.dot(wide_series[shift:], wide_series[:-shift]) for shift in range(1, 9)]),
    }


def _torch(gpu: bool) -> Results:
    import torch

    if gpu and not torch.cuda.is_available():
        return {}
    # Copied, because MKL's path depends on alignment, and torch's allocator always gives the same.
    x, p, a, b, image, kernel, series = (torch.tensor(v, device="cuda" if gpu else "cpu") for v in inputs().values())
    return {
        **{name: getattr(torch, name)(x) for name in ("exp", "sin", "tanh", "erf", "sigmoid")},
        **{name: getattr(torch, name)(p) for name in ("log", "sqrt", "rsqrt")},
        "sqrt64": p.double().sqrt(),
        "gelu": torch.nn.functional.gelu(x),
        "softmax": a.softmax(1),
        "layer_norm": torch.nn.functional.layer_norm(a, a.shape[1:]),
        "matmul": a @ b,
        "matmul_bfloat16": a.bfloat16() @ b.bfloat16(),
        "conv": torch.nn.functional.conv2d(torch.cat([image, -image]), kernel),
        "sum": torch.stack([series[shift:].sum() for shift in range(4)]),
        "randn": torch.randn(4099, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu"),
    }


def _tensorflow(gpu: bool) -> Results:
    import tensorflow as tf

    if gpu and not tf.config.get_visible_devices("GPU"):
        return {}
    with tf.device("/GPU:0" if gpu else "/CPU:0"):
        x, p, a, b, image, kernel, series = map(tf.constant, inputs().values())
        return {
            **{name: getattr(tf.math, name)(x) for name in ("exp", "sin", "tanh", "erf", "sigmoid")},
            **{name: getattr(tf.math, name)(p) for name in ("log", "sqrt", "rsqrt", "reciprocal")},
            "softmax": tf.nn.softmax(a),
            "matmul": tf.matmul(a, b),
            "conv": tf.nn.conv2d(tf.transpose(image, (0, 2, 3, 1)), tf.transpose(kernel, (2, 3, 1, 0)), 1, "VALID"),
            # A GPU may add with atomics, in another order each time.
            **({} if gpu else {"sum": tf.stack([tf.reduce_sum(series[shift:]) for shift in range(4)])}),
        }


def _onnx(gpu: bool) -> Results:
    import onnxruntime

    provider = "CUDAExecutionProvider" if gpu else "CPUExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        return {}
    model = require("onnx.parser", "measuring ONNX Runtime's numerical class").parse_model(_ONNX_GRAPH)
    # Left to itself, ONNX Runtime picks a GPU's convolution by timing.
    options = {"cudnn_conv_algo_search": "HEURISTIC"} if gpu else {}
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=[(provider, options)])
    names = [output.name for output in session.get_outputs() if not (gpu and output.name == "sum")]
    return dict(zip(names, session.run(names, inputs()), strict=True))


_PROBES: dict[str, Callable[[bool], Results]] = {
    "numpy": _numpy,
    "torch": _torch,
    "tensorflow": _tensorflow,
    "onnx": _onnx,
}
