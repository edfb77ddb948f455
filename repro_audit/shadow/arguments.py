"""Compares the plain arguments of ops, by name where the ops are the same, and by value where they are not."""

import itertools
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
_DIVISIONS = ("div", "divide", "true_divide", "truediv", "realdiv")
# Any score this low masks an element out, so which one a side uses is no difference.
_MASKED = -1e4
_MOST_SCALARS = 32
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
        _argument(_shown(name, first.call(a), second.call(b)), in_a[name], in_b[name])
        for name in in_a
        if name in in_b
        and not _same(in_a[name], in_b[name])
        and not (name.startswith("dim") and _same_axes(in_a[name], in_b[name], ranks, (first, a), (second, b)))
    ]


def by_their_variables(arguments: list[Argument], a: StoredCall, b: StoredCall) -> list[Argument]:
    """Where both sides run `mul_(1 - lr * decay)`, it says more that `lr` differs than that the product does."""
    same_code = (a.inner_source or a.text) == (b.inner_source or b.text)
    if not (same_code and len(arguments) == 1 and arguments[0].name in _OPERANDS and type(arguments[0].a) is float):
        return arguments
    pairs = ((name, value, b.line_floats.get(name, value)) for name, value in a.line_floats.items())
    changed = [Argument(*pair) for pair in pairs if not is_rounding_of(*pair[1:])]
    return changed or arguments


def scalars_of(graph: Graph, nodes: Iterable[int]) -> Iterator[Scalar]:
    for node in nodes:
        for name, value in arguments_of(graph, node).items():
            is_number = type(value) is float or (type(value) is int and name in _OPERANDS)
            if is_number and name != "momentum" and (name, value) not in (("alpha", 1), ("beta", 1)):
                yield Scalar(node, name, value)


def unmatched_pair(first: Graph, ops_a: list[int], second: Graph, ops_b: list[int]) -> tuple[int, int, Argument] | None:
    """The nodes of a number that only A uses and of the most similar one that only B uses, such as two epsilons."""
    in_a, in_b = list(scalars_of(first, ops_a)), list(scalars_of(second, ops_b))
    only_a = _unmatched(first, in_a, in_b, second if len(ops_a) > len(ops_b) else None)
    only_b = _unmatched(second, in_b, in_a, first if len(ops_b) > len(ops_a) else None)
    kinds = [{op_name(graph.call(node)) for node in ops} for graph, ops in ((first, ops_a), (second, ops_b))]
    # Sides that compute in different ways may spread a factor over their ops, so theirs have to be nearly the same.
    alike = kinds[0] == kinds[1] or min(len(ops_a), len(ops_b)) == 1 or any(x.name == "scale" for x in (*in_a, *in_b))
    candidates = []
    for x, y in itertools.product(only_a, only_b):
        calls = first.call(x.node), second.call(y.node)
        names = _shown(x.name, calls[0]), _shown(y.name, calls[1])
        # Dividing by 8 is compared with a factor as 0.125.
        divides = [op_name(call) in _DIVISIONS for call in calls]
        values = [
            1 / each.value if own and not all(divides) else each.value
            for each, own in zip((x, y), divides, strict=True)
        ]
        # Epsilons may be many powers of ten apart.
        distance = abs(math.log10(abs(values[0] / values[1]))) / (8 if max(map(abs, values)) < 1e-2 else 1)
        if names[0] == names[1] and x.name not in _OPERANDS:
            distance = 0.0
        elif _role(x.name, calls[0]) == "factor" and not alike and distance > 0.05:
            continue
        if distance < 1.5 and _role(x.name, calls[0]) == _role(y.name, calls[1]):
            name = next((name for name in names if name not in _OPERANDS), names[1])
            candidates.append((distance, y.node, x.node, _argument(name, *values)))
    if not candidates:
        return None
    _, b, a, argument = min(candidates, key=lambda candidate: candidate[:3])
    return a, b, argument


def nearer_factors(
    graphs: tuple[Graph, Graph], ops: tuple[list[int], list[int]], argument: Argument
) -> tuple[int, int, Argument] | None:
    """If both sides use one of the argument's two numbers, the sides only apply their factors in another order.

    The real difference is then between the other number and the nearest factor that only the opposite side uses.
    """
    if not (type(argument.a) is type(argument.b) is float and argument.a and argument.b):
        return None
    factors = [
        [x for x in scalars_of(graph, nodes) if x.value and is_factor(graph, x)]
        for graph, nodes in zip(graphs, ops, strict=True)
    ]

    def distance(x: float, y: float) -> float:
        return abs(math.log(abs(x / y)))

    def lone(side: int) -> list[Scalar]:
        theirs = {x.value for x in factors[1 - side]}
        return [x for x in factors[side] if all(distance(x.value, y) > 4 * FLOAT32_UNIT for y in theirs)]

    values, alone = (argument.a, argument.b), (lone(0), lone(1))
    own = [[x for x in alone[side] if abs(x.value) == abs(values[side])] for side in (0, 1)]
    if bool(own[0]) == bool(own[1]):
        return None
    side = int(bool(own[1]))
    kept = own[side][0]
    nearest = min(alone[1 - side], key=lambda x: distance(x.value, kept.value), default=None)
    if nearest is None or distance(nearest.value, kept.value) >= min(distance(*values), math.log(2)):
        return None
    x, y = (nearest, kept) if side else (kept, nearest)
    names = _shown(x.name, graphs[0].call(x.node)), _shown(y.name, graphs[1].call(y.node))
    return (
        x.node,
        y.node,
        _argument(next((name for name in names if name not in _OPERANDS), names[1]), x.value, y.value),
    )


def signatures(graph: Graph, nodes: Iterable[int]) -> list[tuple[str, tuple[float, ...]]]:
    """Each op with its plain numbers, in a form that does not depend on the framework."""
    return [(op_name(graph.call(node)), tuple(x.value for x in scalars_of(graph, [node]))) for node in nodes]


def is_factor(graph: Graph, scalar: Scalar) -> bool:
    return _role(scalar.name, graph.call(scalar.node)) == "factor"


def _role(name: str, call: StoredCall) -> str:
    """What a number does, whichever op does it."""
    op = op_name(call)
    if name in ("alpha", "scale") or op in (*_DIVISIONS, "mul", "multiply", "addcmul", "addcdiv"):
        return "factor"
    return "term" if name == "eps" or op in ("add", "addv2", "sub", "subtract", "rsub") else name


def _unmatched(graph: Graph, own: list[Scalar], theirs: list[Scalar], beyond: Graph | None) -> list[Scalar]:
    """The longer of two sites may take in lines that the other side, `beyond`, runs too, only after its site."""

    def runs_too(scalar: Scalar) -> bool:
        assert beyond
        nodes = (beyond.line == graph.line[scalar.node]).nonzero()[0][:100].tolist()
        return any(each.value == scalar.value for each in scalars_of(beyond, nodes))

    lone = [x for x in own[:_MOST_SCALARS] if x.value and not any(_related(x.value, y.value) for y in theirs)]
    return [x for x in lone if not (beyond and runs_too(x))]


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
    return type(value) is not float or math.isclose(float(f"{value:.7g}"), value, rel_tol=1e-14)


def _same(x: Any, y: Any) -> bool:
    if all(value == "-inf" or (type(value) is float and value <= _MASKED) for value in (x, y)):
        return True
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
    forms = (x, 1 / x, 1 - x, x * x, math.sqrt(x), 1 / math.sqrt(x)) if 1e-3 < x < 1e100 else (x,)
    return any(math.isclose(form, y, rel_tol=4 * FLOAT32_UNIT) for form in forms)


def _argument(name: str, a: Any, b: Any) -> Argument:
    """`-lr` is -0.1 is said as `lr` is 0.1."""
    negated = name.startswith("-") and {type(a), type(b)} <= {int, float}
    return Argument(name.removeprefix("-"), -a, -b) if negated else Argument(name, a, b)


def _shown(name: str, *calls: StoredCall) -> str:
    """The program's own name for a plain operand says more than `other`."""
    variables = [call.variables[name] for call in calls if name in call.variables and name in _OPERANDS]
    return _SYNONYMS.get(variables[-1], variables[-1]) if variables else name
