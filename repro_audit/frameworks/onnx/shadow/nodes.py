"""Runs a node on the program's values and on their shadows, and records its results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repro_audit.frameworks.onnx.shadow.kernels import Kernel
from repro_audit.protocol.shadow import UNRECORDED, Arguments, Call, Kind, Place
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow import results
from repro_audit.worker.shadow.constants import unrounded
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import Value, widened

_COPIES = ("Cast", "CastLike", "Identity", "Dropout")
_MOVES = frozenset(
    """
    Reshape Transpose Flatten Squeeze Unsqueeze Concat Split Slice Gather GatherElements GatherND Expand Tile Pad Where
    Trilu Neg DepthToSpace SpaceToDepth Compress SequenceAt SequenceInsert SequenceConstruct SplitToSequence
    ConcatFromSequence
    """.split()  # noqa: SIM905
)
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Max", "Min", *_COMPARISONS)
# What the operands are called if they are plain numbers.
_OPERAND_NAMES = {
    **dict.fromkeys(_ARITHMETIC, ("self", "other")),
    "Pow": ("self", "exponent"),
    "Clip": ("", "min", "max"),
    "Slice": ("", "start", "end", "dim", "step"),
    "Pad": ("", "pads", "value"),
    "Gather": ("", "index"),
    "Trilu": ("", "diagonal"),
    "Where": ("", "self", "other"),
    "Reduce": ("", "dim"),
}
_NOT_ARGUMENTS = ("to", "saturate", "round_mode", "stash_type", "keepdims", "allowzero", "kernel_shape")
_PLAIN = (int, float, str)
# An integer vector up to this long is taken for a shape or for axes, if no tensor's values went into it.
_LONGEST_SHAPE = 8
_LARGEST_DETAIL = 1 << 17


@dataclass
class Operand:
    """An array, or a list of them for a sequence."""

    actual: Any
    shadow: Any
    node: int = UNRECORDED
    # It is a number or a shape in the model, which ops take as a plain argument.
    is_plain: bool = False


def entered(recorder: ShadowRecorder, actual: Any, place: Place, label: str) -> Operand:
    if isinstance(actual, list):
        members = [entered(recorder, np.asarray(member), place, label) for member in actual]
        node = recorder.add(Call("sequence", Kind.JOIN, place), None, [member.node for member in members])
        return Operand([member.actual for member in members], [member.shadow for member in members], node)
    if (held := results.stored(actual)) is None:
        return Operand(actual, actual)
    value, node = recorder.enter(*held, place, label)
    return Operand(actual, value.shadow, node)


def constant(recorder: ShadowRecorder, actual: Array, place: Place, label: str) -> Operand:
    held = results.stored(actual)
    if _is_shape(actual):
        return Operand(actual, actual, is_plain=True)
    if not (held and held[1].kind == "float" and actual.size == 1):
        return entered(recorder, actual, place, label)
    shadow = np.full(actual.shape, unrounded(actual.flat[0]))
    if actual.itemsize >= 4:
        return Operand(actual, shadow, is_plain=True)
    # As a node it keeps its dtype, which says how coarsely it was rounded.
    return Operand(actual, shadow, recorder.add(Call("input", Kind.INPUT, place, label=label), Value(*held, shadow)))


def run_node(
    recorder: ShadowRecorder, op: str, kernel: Kernel, operands: Sequence[Operand | None], place: Place
) -> list[Operand]:
    given = [operand for operand in operands if operand]
    while operands and operands[-1] is None:
        operands = operands[:-1]
    actuals = kernel.run([operand and operand.actual for operand in operands])
    are_plain = all(operand.is_plain for operand in given)
    if op in ("Shape", "Size") or (all(map(_is_shape, (*actuals, *(x.actual for x in given)))) and are_plain):
        return [Operand(actual, actual, is_plain=True) for actual in actuals]
    shadows, details = _shadows_of(op, kernel, operands, actuals)
    if shadows and given and are_plain and all(isinstance(x, np.ndarray) and x.size == 1 for x in actuals):
        return [Operand(actual, shadow, is_plain=True) for actual, shadow in zip(actuals, shadows, strict=True)]

    kind = Kind.MOVE if op in _MOVES else Kind.DRAW if op.startswith("Random") else Kind.COMPUTE
    if op in _COPIES and _is_float(actuals[0]) == _is_float(given[0].actual):
        kind = Kind.COPY
    call = Call(f"onnx.{op}", kind, place, _arguments(op, kernel, operands))
    inputs = [] if kind is Kind.DRAW else [operand.node for operand in given]
    for detail in details if details and recorder.wants_details and actuals[0].size <= _LARGEST_DETAIL else ():
        recorder.add(call._replace(kind=Kind.DETAIL), np.asarray(detail), inputs)
    return [
        recorded(recorder, call, actual, shadow, inputs, _margin(op, kernel, given, actual, shadow))
        for actual, shadow in zip(actuals, shadows or [None] * len(actuals), strict=True)
    ]


def recorded(
    recorder: ShadowRecorder, call: Call, actual: Any, shadow: Any, inputs: list[int], detail: float = 0.0
) -> Operand:
    if held := isinstance(actual, np.ndarray) and results.stored(actual):
        value, node = results.record(recorder, call, *held, shadow, inputs, detail)
        return Operand(actual, value.shadow, node)
    node = recorder.add(call._replace(kind=Kind.LOST if shadow is None else Kind.JOIN), None, inputs)
    return Operand(actual, _widened(actual) if shadow is None else shadow, node)


def _shadows_of(
    op: str, kernel: Kernel, operands: Sequence[Operand | None], actuals: list[Any]
) -> tuple[list[Any] | None, list[Array]]:
    if op.startswith("Random"):
        return _widened(actuals), []
    if op == "ConstantOfShape":
        fill = unrounded(actuals[0].flat[0]) if _is_float(actuals[0]) and actuals[0].size else None
        return [_widened(actuals[0]) if fill is None else np.full(actuals[0].shape, fill)], []
    shadows, details = kernel.run_wide([operand and operand.shadow for operand in operands])
    if shadows and op not in _MOVES and not _are_near(actuals, shadows):
        # Either the operands are far from their shadows already, or the float64 form is not what the kernel computes.
        from_actuals, _ = kernel.run_wide([operand and _widened(operand.actual) for operand in operands])
        if not (from_actuals and _are_near(actuals, from_actuals, allowed=1e-3)):
            return None, []
    return shadows, details


def _are_near(actuals: list[Any], shadows: list[Any], allowed: float = 1e-4) -> bool:
    """Judged by the first result, since the others may be scratch space."""
    held = results.stored(actuals[0]) if _is_float(actuals[0]) else None
    if held is None:
        return True
    return bool(actuals[0].shape == shadows[0].shape and results.is_near(Value(*held, shadows[0]), allowed))


def _arguments(op: str, kernel: Kernel, operands: Sequence[Operand | None]) -> Arguments:
    arguments = {
        name: value
        for name, value in kernel.attributes.items()
        if name not in _NOT_ARGUMENTS and isinstance(value[0] if isinstance(value, tuple) and value else value, _PLAIN)
    }
    names = _OPERAND_NAMES.get("Reduce" if op.startswith("Reduce") else op, ())
    for name, operand in zip(names, operands, strict=False):
        if name and operand and operand.is_plain:
            values = operand.shadow.ravel().tolist()
            arguments[name] = values[0] if len(values) == 1 else tuple(values)
    return tuple(arguments.items())


def _margin(op: str, kernel: Kernel, operands: list[Operand], actual: Any, shadow: Any) -> float:
    if shadow is None or _is_float(actual) or not (operands and _is_float(operands[0].actual)):
        return 0.0
    if op in _COMPARISONS:
        return results.comparison_margin(operands[0].shadow, operands[1].shadow, actual, shadow)
    if op in ("ArgMax", "ArgMin", "TopK"):
        return results.choice_margin(operands[0].shadow, kernel.attributes["axis"], actual, shadow)
    return 0.0


def _widened(actual: Any) -> Any:
    if isinstance(actual, list):
        return list(map(_widened, actual))
    held = isinstance(actual, np.ndarray) and results.stored(actual)
    return widened(*held) if held else actual


def _is_float(actual: Any) -> bool:
    held = isinstance(actual, np.ndarray) and results.stored(actual)
    return bool(held and held[1].inexact)


def _is_shape(actual: Any) -> bool:
    is_integer = isinstance(actual, np.ndarray) and actual.dtype.kind in "ib"
    return is_integer and actual.ndim <= 1 and actual.size <= _LONGEST_SHAPE
