"""Runs each op twice: as the program asked, and in float64 on the shadows of its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from repro_audit.frameworks.tensorflow.shadow.datasets import Rows
from repro_audit.frameworks.tensorflow.shadow.formulas import FORMULAS
from repro_audit.frameworks.tensorflow.shadow.op_metadata import WHOLE_ARGUMENTS, Plan, Route
from repro_audit.frameworks.tensorflow.shadow.source_locations import Source
from repro_audit.frameworks.tensorflow.shadow.tensors import (
    PLAIN,
    Shadow,
    Tensors,
    array_of,
    attach,
    cell_of,
    is_inexact,
    is_shape,
    new_variable,
    read_variable,
    run_op,
    shadow_of,
    share,
)
from repro_audit.protocol.shadow import Arguments, Call, Kind, Place
from repro_audit.worker.shadow import results
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import widened

Attributes = Mapping[str, Any]
_COMPARISONS = ("Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual")
# An argmax over fewer classes than this is not taken for the choice of a token.
_SMALLEST_VOCABULARY = 16
_READ_ONLY = ("ResourceGather", "ResourceGatherNd")


class Eager:
    def __init__(self, recorder: ShadowRecorder) -> None:
        self.recorder = recorder
        self.tensors = Tensors(recorder)
        self.rows = Rows(self.tensors)

    def run(
        self,
        plan: Plan,
        inputs: Sequence[Any],
        attributes: Attributes,
        execute: Callable[[], list[Any]],
        source: Source,
    ) -> list[Any]:
        """`execute` runs the program's own op."""
        place = source.place
        if plan.op == "AssignVariableOp":
            outputs = execute()
            if cell := cell_of(inputs[0]):
                cell.value = inputs[1]
            return outputs
        # A variable stands for its value before the op.
        values = [self.tensors.read(x, place) if x.dtype == tf.resource else x for x in inputs]
        outputs = execute()
        if plan.route is Route.ALIAS or plan.op == "ReadVariableOp":
            for value, output in zip(inputs if plan.route is Route.ALIAS else values, outputs, strict=True):
                self.tensors.of(value, place) if value is not None else None
                share(value, output)
        elif plan.op == "OptionalFromValue":
            attach(outputs[0], Shadow(None, members=list(inputs)))
        elif plan.op == "OptionalGetValue" or plan.op.startswith("IteratorGetNext"):
            self._unwrap(inputs[0], outputs, place)
        elif plan.op in ("TensorDataset", "TensorSliceDataset"):
            for value in inputs:
                self.rows.remember(value, place)
        elif plan.route in (Route.PURE, Route.VARIABLE) and all(value is not None for value in values):
            self._compute(plan, inputs, values, attributes, outputs, source)
        else:
            self._copy(plan, [value for value in values if value is not None], outputs, place)
        return outputs

    def _unwrap(self, holder: Any, outputs: list[Any], place: Place) -> None:
        """`holder` is an iterator, or an Optional."""
        optional = shadow_of(holder)
        for index, output in enumerate(outputs):
            if optional is None:
                self.rows.arrived(output, holder, place)
            else:
                self.tensors.inherit(output, optional.members and optional.members[index], place, [optional.node])

    def _copy(self, plan: Plan, values: list[Any], outputs: list[Any], place: Place) -> None:
        """Random numbers are copied, and what was read from outside is an input. Both only if no floats went in."""
        floats = [shadow for x in values if is_inexact(x.dtype) and (shadow := self.tensors.of(x, place))]
        nodes = [shadow.node for shadow in floats if not shadow.is_plain]
        call = Call(f"tf.{plan.op}", plan.kind, place)
        for output in outputs:
            if nodes and output.dtype != tf.variant:
                self.tensors.record(call, output, None, nodes)
            elif plan.route is Route.DRAW and not is_shape(output) and (held := results.stored(array_of(output))):
                self.tensors.record(call, output, widened(*held), [])

    def _compute(
        self,
        plan: Plan,
        inputs: Sequence[Any],
        values: list[Any],
        attributes: Attributes,
        outputs: list[Any],
        source: Source,
    ) -> None:
        known = [self.tensors.of(value, source.place) for value in values]
        lists = [shadow for value, shadow in zip(values, known, strict=True) if value.dtype == tf.variant]
        makes_variant = any(output.dtype == tf.variant for output in outputs)
        if not any(lists) and (lists or makes_variant) and "TensorList" not in plan.op:
            return  # such as a ragged tensor on its way through a dataset
        shadows = [shadow or PLAIN for shadow in known]
        handles = [x for x in inputs if x.dtype == tf.resource and plan.op not in _READ_ONLY]
        made = [*outputs, *(self._reread(handle) for handle in handles)]
        operands = [
            value if shadow.wide is None else shadow.wide for value, shadow in zip(values, shadows, strict=True)
        ]
        if any(shadow is None or shadow.wide is None for shadow in lists):
            wide = []
        elif makes_variant or any(shadow.wide is not None for shadow in shadows) or _any_inexact(made):
            wide = _in_float64(plan, inputs, operands, attributes, len(outputs))
        else:
            wide = made

        nodes = [shadow.node for shadow in shadows]
        is_number = [is_shape(x) or (x.dtype.is_floating and x._num_elements() == 1) for x in made]
        if all(shadow.is_plain for shadow in shadows) and all(is_number) and len(wide) == len(made):
            for result, own in zip(made, wide, strict=True):
                attach(result, Shadow(own if result.dtype.is_floating else None, max(nodes, default=-1), True))
            return
        kind = Kind.COPY if plan.op == "Cast" and is_inexact(values[0].dtype) and _any_inexact(made) else plan.kind
        arguments = _arguments(plan, attributes, operands, shadows, source) if self.recorder.recording else ()
        call = Call(f"tf.{plan.op}", kind, source.place, arguments)
        for result, own in zip(made, [*wide, *[None] * len(made)], strict=False):
            self.tensors.record(call, result, own, nodes, _margin(plan.op, operands, result, own))
        if plan.op == "ArgMax" and is_inexact(values[0].dtype) and _chooses_tokens(values[0], made[0]):
            self.recorder.step("token", list(filter(None, [self.tensors.tracked(made[0], source.place)])))

    def _reread(self, handle: Any) -> Any:
        cell = cell_of(handle)
        assert cell
        cell.value = read_variable(handle, cell.dtype)
        return cell.value


def _in_float64(
    plan: Plan, inputs: Sequence[Any], operands: list[Any], attributes: Attributes, count: int
) -> list[Any]:
    """The op's results, and then the variables that it wrote. Nothing if it has no float64 form."""
    if plan.op == "Bitcast" and not is_inexact(inputs[0].dtype):
        return [tf.cast(tf.bitcast(operands[0], attributes["type"]), tf.float64)] * tf.as_dtype(
            attributes["type"]
        ).is_floating
    if plan.op == "Bitcast" or "Quant" in plan.op:
        return []
    try:
        if formula := FORMULAS.get(plan.op):
            return formula(attributes, *operands)
        given = [new_variable(own) if x.dtype == tf.resource else own for x, own in zip(inputs, operands, strict=True)]
        wide = run_op(plan.op, count, given, list(plan.widened(attributes)))
        if plan.op not in _READ_ONLY:
            wide += [read_variable(x, own.dtype) for x, own in zip(given, operands, strict=True) if x is not own]
    except (tf.errors.OpError, TypeError, ValueError):
        return []
    return wide


def _arguments(
    plan: Plan, attributes: Attributes, operands: list[Any], shadows: list[Shadow], source: Source
) -> Arguments:
    arguments = dict(plan.plain_attributes(attributes))
    for name, operand, shadow in zip(plan.operand_names(attributes), operands, shadows, strict=False):
        is_float = operand.dtype.is_floating
        if name and shadow.is_plain and (is_float or (name in WHOLE_ARGUMENTS and is_shape(operand))):
            numbers = array_of(operand).ravel().tolist()
            is_epsilon = is_float and numbers == [source.epsilon]
            arguments["epsilon" if is_epsilon else name] = numbers[0] if len(numbers) == 1 else tuple(numbers)
    return tuple(arguments.items())


def _margin(op: str, operands: list[Any], result: Any, wide: Any) -> float:
    if wide is None or is_inexact(result.dtype) or not (operands and operands[0].dtype.is_floating):
        return 0.0
    if op in _COMPARISONS:
        return results.comparison_margin(*map(array_of, (*operands, result, wide)))
    if op in ("ArgMax", "ArgMin", "TopKV2"):
        axis = -1 if op == "TopKV2" else int(array_of(operands[1]))
        return results.choice_margin(array_of(operands[0]), axis, array_of(result), array_of(wide))
    return 0.0


def _chooses_tokens(scores: Any, chosen: Any) -> bool:
    classes = scores.shape[-1]
    return bool(classes >= _SMALLEST_VOCABULARY and chosen._num_elements() * classes == scores._num_elements())


def _any_inexact(tensors: list[Any]) -> bool:
    return any(is_inexact(tensor.dtype) for tensor in tensors)
