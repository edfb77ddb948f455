"""Applies the emulations to TensorFlow ops."""

import functools
from typing import Any

import tensorflow as tf

from repro_audit.arithmetic.emulation import Call, Emulation
from repro_audit.frameworks.tensorflow.intercept import Op
from repro_audit.frameworks.tensorflow.switches import allows_tf32
from repro_audit.profiles.settings import Settings

_ROLES = {
    "Sqrt": "sqrt",
    "Rsqrt": "rsqrt",
    **dict.fromkeys(("Reciprocal", "Inv"), "reciprocal"),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"), "matmul"),
    **dict.fromkeys(("Atan", "Atan2", "Erfc", "Erfinv", "Ndtri"), "estimated"),
    **{
        f"Bessel{kind}": "estimated"
        for kind in ("I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1")
    },
}
# These use an estimate instruction and have no float64 kernel.
_ALWAYS_ESTIMATED = ("LRN", "LRNGrad")
# Kernels that cannot be opened, the setting that would have changed them, and an operand of their float type.
_SEALED = {"FusedBatchNorm": ("approx_sqrt", 0), "SparseTensorDenseMatMul": ("matmul_precision", 1)}
_CALLS = ("If", "Case", "While", "PartitionedCall")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2d")
_ELEMENTWISE = {"Add", "AddV2", "AddN", "Sub", "Mul", "RealDiv", "Pow", "Square", "Exp", "Cast", "SquaredDifference"}
# These make no new values, and graph code needs some of them to stay what they are.
_NO_ARITHMETIC = {"Const", "_EagerConst", "Identity", "IdentityN", "Placeholder", "Bitcast", "Empty", "Reshape"}


class TensorFlowOps:
    def __init__(self, native_tf32: bool) -> None:
        self._native_tf32 = native_tf32

    def dtype(self, x: Any) -> str:
        return str(x.dtype.name)

    def cast(self, x: Any, dtype: str) -> Any:
        return tf.cast(x, dtype)

    def bitcast(self, x: Any, dtype: str) -> Any:
        return tf.bitcast(x, dtype)

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return tf.where(condition, x, y)

    def take(self, table: Any, index: Any) -> Any:
        return tf.gather(table, index)

    def isinf(self, x: Any) -> Any:
        return tf.math.is_inf(tf.cast(x, tf.float32) if x.dtype.size == 1 else x)

    def any(self, x: Any) -> Any:
        return tf.reduce_any(x)

    def full(self, like: Any, value: float) -> Any:
        return tf.constant(value, like.dtype)

    def exact_sqrt(self, x: Any) -> Any:
        # Builds differ in whether their float32 root is exact. Rounding the float64 one always is.
        return tf.cast(tf.sqrt(tf.cast(x, tf.float64)), x.dtype)

    def has_tf32(self, x: Any) -> bool:
        return self._native_tf32 and _gpu_has_tf32() and "CPU" not in x.device


class Emulating:
    def __init__(self, emulation: Emulation, settings: Settings, notes: list[str]) -> None:
        self._emulation = emulation
        self._notes = notes
        self._ops = TensorFlowOps(allows_tf32(settings))

    def __call__(self, op: Op) -> list[Any]:
        role = "conv" if op.type == "Conv" or op.type.startswith(_CONVOLUTIONS) else _ROLES.get(op.type, "")
        if op.type in _ALWAYS_ESTIMATED and self._emulation.touches("estimated"):
            note = f"TensorFlow's {op.type} uses an estimate instruction, so its bits can differ between CPU vendors."
            self._notes += [note] * (note not in self._notes)
        # A called function's ops were emulated when it was traced, and a variable's values are not among the inputs.
        calls = op.type.startswith("__") or op.type.removeprefix("Stateless") in _CALLS
        opaque = calls or any(x.dtype in (tf.resource, tf.variant, tf.string) for x in op.inputs)
        for prefix, (key, operand) in _SEALED.items():
            if op.type.startswith(prefix):
                self._emulation.miss(self._ops, key, op.type, op.inputs[operand])
        if opaque or op.type in _NO_ARITHMETIC or not self._emulation.touches(role):
            return op.run(op.inputs)
        every = range(len(op.inputs))
        factors = every if len(op.inputs) > 1 else ()
        call = Call(role, op.inputs, op.run, factors, every if op.type in _ELEMENTWISE else (), not op.inputs)
        if role == "estimated" and op.inputs[0].dtype != tf.float64:
            function = getattr(tf.raw_ops, op.type)
            names = ("y", "x") if op.type == "Atan2" else ("x",)
            call = call._replace(in_float64=lambda wide: function(**dict(zip(names, wide, strict=True))))
        return self._emulation.run(self._ops, call)


@functools.cache
def _gpu_has_tf32() -> bool:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return any(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
