"""What each op needs of its shadow, worked out once from its definition."""

import enum
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from repro_audit.protocol.shadow import Kind


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ALIASES = _words("Identity IdentityN StopGradient PreventGradient Snapshot EnsureShape DeepCopy _EagerConst")
# Their results say nothing of a tensor's values.
_PASSED = _words(
    """
    Shape ShapeN Size Rank VariableShape VarIsInitializedOp VarHandleOp DestroyResourceOp DisableCopyOnRead NoOp
    OptionalHasValue OptionalNone TensorListLength TensorListElementShape BroadcastGradientArgs
    """
)
_MOVES = _words(
    """
    Reshape Transpose ConcatV2 Pack Unpack Split SplitV StridedSlice StridedSliceGrad Slice GatherV2 GatherNd Squeeze
    ExpandDims Tile BroadcastTo Pad PadV2 MirrorPad Select SelectV2 ReverseV2 Roll Neg MatrixBandPart SpaceToBatchND
    BatchToSpaceND DepthToSpace SpaceToDepth ResourceGather ResourceGatherNd TensorScatterUpdate ResizeNearestNeighbor
    CheckNumerics
    """
)
_DRAW = re.compile("Random|TruncatedNormal|Multinomial|^Stateful(Uniform|StandardNormal)|StatelessShuffle")
_ON_VARIABLES = re.compile("^Resource|VariableOp$|^Rng")
# They say how a result is computed or stored, and not what it is.
_NOT_ARGUMENTS = _words(
    "N num Truncate keep_dims use_cudnn_on_gpu grad_a grad_b grad_x grad_y seed seed2 use_locking data_format message"
)
_RENAMED = {
    "x": "self",
    "y": "other",
    "t": "self",
    "e": "other",
    "begin": "start",
    "indices": "index",
    **dict.fromkeys(("reduction_indices", "axis", "dimension", "split_dim"), "dim"),
}
# The integer operands that are worth comparing. The others are shapes and random state.
WHOLE_ARGUMENTS = _words("self other exponent dim start end index perm paddings k shift num_lower num_upper")


class Route(enum.Enum):
    PASS = enum.auto()
    ALIAS = enum.auto()
    DRAW = enum.auto()
    VARIABLE = enum.auto()
    PURE = enum.auto()
    # It has state, or makes a dataset, or calls a function in its own way. It cannot be run a second time.
    ONCE = enum.auto()


class Plan(NamedTuple):
    op: str
    route: Route
    kind: Kind
    definition: Any
    type_attributes: frozenset[str]

    def widened(self, attributes: Mapping[str, Any]) -> Iterator[Any]:
        """Names and values in turn, for the op on shadows."""
        for name, value in attributes.items():
            if name in self.type_attributes:
                value = [_wide(each) for each in value] if isinstance(value, Sequence) else _wide(value)
            yield from (name, value)

    def plain_attributes(self, attributes: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for each in self.definition.attr:
            value = attributes.get(each.name)
            if each.name in _NOT_ARGUMENTS or value is None:
                continue
            if each.type in ("int", "float", "bool", "string"):
                yield each.name, value.decode(errors="replace") if isinstance(value, bytes) else value
            elif each.type == "list(int)":
                yield each.name, tuple(map(int, value))

    def operand_names(self, attributes: Mapping[str, Any]) -> Iterator[str]:
        """The members of a list have none."""
        for arg in self.definition.input_arg:
            if arg.number_attr or arg.type_list_attr:
                yield from [""] * length_of(arg, attributes)
            else:
                yield "exponent" if (self.op, arg.name) == ("Pow", "y") else _RENAMED.get(arg.name, arg.name)


@functools.cache
def plan_of(op: str) -> Plan | None:
    """None for the name of a function."""
    if (definition := op_def_registry.get(op)) is None:
        return None
    route = _route(op, definition)
    kind = Kind.DRAW if route is Route.DRAW else Kind.MOVE if op in _MOVES or "TensorList" in op else Kind.COMPUTE
    types = frozenset(each.name for each in definition.attr if each.type in ("type", "list(type)"))
    return Plan(op, route, kind, definition, types)


def length_of(arg: Any, attributes: Mapping[str, Any]) -> int:
    """How many tensors an input or an output of an op's definition stands for."""
    if arg.number_attr:
        return int(attributes[arg.number_attr])
    return len(attributes[arg.type_list_attr]) if arg.type_list_attr else 1


def _route(op: str, definition: Any) -> Route:
    if op in _PASSED:
        return Route.PASS
    if op in _ALIASES:
        return Route.ALIAS
    if "Dataset" in op or any("func" in each.type for each in definition.attr):
        return Route.ONCE
    if _DRAW.search(op):
        return Route.DRAW
    if _ON_VARIABLES.search(op):
        return Route.VARIABLE
    return Route.ONCE if definition.is_stateful and "TensorList" not in op else Route.PURE


def _wide(dtype: Any) -> int:
    dtype = tf.as_dtype(dtype)
    return int((tf.float64 if dtype.is_floating else tf.complex128 if dtype.is_complex else dtype).as_datatype_enum)
