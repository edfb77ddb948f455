"""Applies the emulations to TensorFlow ops."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from repro_audit.arithmetic.emulation import Emulation
from repro_audit.arithmetic.emulation_interface import IN_SOLVERS, ROOTS, Call
from repro_audit.arithmetic.emulation_log import Event
from repro_audit.frameworks.tensorflow.emulation_ops import TensorFlowOps
from repro_audit.frameworks.tensorflow.intercept import Op
from repro_audit.interface.setting import allows_tf32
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
_SOLVERS = re.compile(
    r"Cholesky(Grad)?|Lu|Qr|Svd|Eig|SelfAdjointEig(V2)?|(Log)?MatrixDeterminant|Matrix(Inverse|SquareRoot|Logarithm)|"
    r"(Matrix|MatrixTriangular|BandedTriangular|Tridiagonal)Solve(Ls)?"
)
_PYTHON_FUNCTIONS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
# These compute a variable's next value inside their kernels.
_UPDATES = re.compile(r"Assign(Add|Sub)VariableOp|ResourceScatter(Nd)?(Add|Sub|Mul|Div)|Resource(Sparse)?Apply.*")
_UPDATES_WITH_ROOTS = re.compile(r"Resource(Sparse)?Apply.*(Adam|Adagrad|Adadelta|RMSProp|Ftrl).*")
_CALLS = ("If", "Case", "While", "PartitionedCall")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2d")
_ELEMENTWISE = {"Add", "AddV2", "AddN", "Sub", "Mul", "RealDiv", "Pow", "Square", "Exp", "Cast", "SquaredDifference"}
# These make no new values, and graph code needs some of them to stay what they are.
_NO_ARITHMETIC = {"Const", "_EagerConst", "Identity", "IdentityN", "Placeholder", "Bitcast", "Empty", "Reshape"}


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
        self.note_if_opaque(op.type, op.inputs)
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

    def note_if_opaque(self, op: str, inputs: Sequence[Any]) -> None:
        emulation, floats = self._emulation, [x for x in inputs if x.dtype.is_floating]
        if _SOLVERS.fullmatch(op):
            emulation.pass_over(self._ops, op, floats, IN_SOLVERS)
        elif op == "Pow" and np.isin(tf.get_static_value(inputs[1]), (0.5, -0.5)).any():
            emulation.pass_over(self._ops, op, floats, ROOTS)
        elif _UPDATES.fullmatch(op):
            emulation.pass_over(self._ops, op, floats, ROOTS if _UPDATES_WITH_ROOTS.fullmatch(op) else ())
            if floats and "overflow" in emulation.active:
                emulation.ledger.add(Event.OPAQUE, "overflow", op)
        elif op in _PYTHON_FUNCTIONS or _is_custom(op):
            emulation.pass_over(self._ops, op, floats)


def _is_custom(op: str) -> bool:
    """An op that a library has registered. A function that is called has no definition."""
    return not (hasattr(tf.raw_ops, op) or op.startswith("_")) and op_def_registry.get(op) is not None
