"""Compares the plain arguments of ops, by name where the ops are the same, and by value where they are not."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from repro_audit.protocol.shadow import Kind, StoredCall
from repro_audit.shadow.graph import FLOAT32_UNIT, Graph
from repro_audit.shadow.result import Argument

# What frameworks call an operand that is a plain number.
_OPERANDS = ("other", "self", "exponent", "alpha", "value", "scalar", "constant", "min", "max", "correction")
# These follow from the operands' shapes, so they differ between a batch and one of its rows.
_SIZES = ("size", "shape", "input_sizes", "N", "C", "HxW", "max_q", "max_k", "num_weights", "output_size")
_SYNONYMS = {"epsilon": "eps", "variance_epsilon": "eps", "axis": "dim"}


class Scalar(NamedTuple):
    node: int
    name: str
    value: float


def op_name(call: StoredCall) -> str:
    """The same for an op's in-place and multi-tensor forms."""
    return call.op.rpartition(".")[2].removeprefix("_foreach_").strip("_").lower()


def arguments_of(graph: Graph, node: int) -> dict[str, Any]:
    """An operand with one element that no op computed counts as a plain argument, named `constant`."""
    call = graph.call(node)
    arguments = {_SYNONYMS.get(name, name): value for name, value in call.arguments.items() if name not in _SIZES}
    for source in graph.inputs[node]:
        while graph.kind[source] == Kind.COPY and graph.inputs[source]:
            source = graph.inputs[source][0]
        if graph.kind[source] == Kind.INPUT and graph.size[source] == 1 and graph.own_unit[source]:
            arguments["constant"] = float(graph.nodes["total"][source])
    return arguments


def differing(first: Graph, a: int, second: Graph, b: int) -> list[Argument]:
    """The arguments that two calls of one op both have, with other values."""
    in_a, in_b = arguments_of(first, a), arguments_of(second, b)
    ranks = len(first.call(a).shape), len(second.call(b).shape)
    return [
        Argument(_shown(name, first.call(a), second.call(b)), in_a[name], in_b[name])
        for name in in_a
        if name in in_b
        and not _same(in_a[name], in_b[name])
        and not (name.startswith("dim") and _same_axes(in_a[name], in_b[name], ranks, (first, a), (second, b)))
    ]


def scalars_of(graph: Graph, nodes: Iterable[int]) -> Iterator[Scalar]:
    for node in nodes:
        for name, value in arguments_of(graph, node).items():
            if type(value) is float or (type(value) is int and name in _OPERANDS):
                if not (name in ("alpha", "beta") and value == 1) and name != "momentum":
                    yield Scalar(node, name, value)


def unmatched_pair(
    first: Graph, in_a: list[Scalar], second: Graph, in_b: list[Scalar]
) -> tuple[Scalar, Scalar, Argument] | None:
    """A number that only A uses and the most similar one that only B uses, such as two epsilons."""
    only_a, only_b = (
        [x for x in own if x.value and not any(_related(x.value, y.value) for y in other)]
        for own, other in ((in_a, in_b), (in_b, in_a))
    )

    def distance(x: Scalar, y: Scalar) -> float:
        names = (_shown(each.name, graph.call(each.node)) for each, graph in ((x, first), (y, second)))
        same_name = len(set(names)) == 1 and x.name not in _OPERANDS
        tiny = max(abs(x.value), abs(y.value)) < 1e-2
        return 0.0 if same_name else abs(math.log10(abs(x.value / y.value))) / (8 if tiny else 1)

    pairs = [
        (distance(x, y), y.node, x, y)
        for x in only_a
        for y in only_b
        if (x.name == "exponent") == (y.name == "exponent")
    ]
    if not pairs or min(pairs)[0] > 1.5:
        return None
    *_, x, y = min(pairs)
    names = _shown(x.name, first.call(x.node)), _shown(y.name, second.call(y.node))
    return x, y, Argument(next((name for name in names if name not in _OPERANDS), names[1]), x.value, y.value)


def is_rounding_of(x: Any, y: Any, unit: float = FLOAT32_UNIT) -> bool:
    return type(x) is float and type(y) is float and abs(x - y) <= 2 * unit * abs(x)


def looks_rounded(value: float) -> bool:
    """A float32 such as 0.044714998453855515, or a constant that was written with some of its digits."""
    digits = len(f"{abs(value):.15e}".partition("e")[0].replace(".", "").rstrip("0"))
    return (
        abs(value) < 1e30
        and digits >= 7
        and (float(np.float32(value)) == value or digits <= 12)
        and value != round(value)
    )


def is_literal(value: Any) -> bool:
    """Short enough that the program's text, and not arithmetic on a tensor's values, must have made it."""
    return type(value) is not float or float(f"{value:.5g}") == value


def _same(x: Any, y: Any) -> bool:
    return bool(math.isclose(x, y, rel_tol=1e-12) if {type(x), type(y)} <= {int, float} else x == y)


def _same_axes(x: Any, y: Any, ranks: tuple[int, int], *calls: tuple[Graph, int]) -> bool:
    """Counted from the start or from the end, since a batch has one axis more than its rows."""
    inputs = [len(graph.call(graph.inputs[node][0]).shape) if graph.inputs[node] else 0 for graph, node in calls]
    axes = [axis if isinstance(axis, list) else [axis] for axis in (x, y)]
    if not all(type(axis) is int for each in axes for axis in each):
        return False
    from_end = [
        sorted(axis - (own or rank) if axis >= 0 else axis for axis in each)
        for each, own, rank in zip(axes, inputs, ranks, strict=True)
    ]
    return from_end[0] == from_end[1]


def _related(x: float, y: float) -> bool:
    """Whether a rewrite could use `y` where the original uses `x`."""
    x, y = abs(x), abs(y)
    forms = (x, 1 / x, 1 - x, x * x, math.sqrt(x), 1 / math.sqrt(x)) if 0 < x < 1e100 else (x,)
    return any(math.isclose(form, y, rel_tol=4 * FLOAT32_UNIT) for form in forms)


def _shown(name: str, *calls: StoredCall) -> str:
    """The program's own name for a plain operand says more than `other`."""
    variables = [call.variables[name] for call in calls if name in call.variables and name in _OPERANDS]
    return _SYNONYMS.get(variables[-1], variables[-1]) if variables else name
