"""Finds a number that differs between the sides, though its effect is too small to part their shadows.

An epsilon of 1e-12 in place of 2e-12 moves the outputs by less than the limit for agreement. But the op that gets it
is given the same values on both sides, to float64's last digits, and its results are much further apart than those.
"""

import math

import numpy as np

from repro_audit.protocol.shadow import Kind
from repro_audit.shadow.arguments import differing, op_name
from repro_audit.shadow.findings import Finding
from repro_audit.shadow.graph import Graph
from repro_audit.shadow.matching import Matching
from repro_audit.shadow.result import Argument
from repro_audit.shadow.run_pair import Starts
from repro_audit.storage.tensor import Array

# The shadows of one op's results are this close, if its operands' are. Those of a float64 program drop 4 bits.
NOISE = 2e-14
_JUMP = 30
# Numbers this far apart are not one number that Python computed from rounded values.
_CLEARLY = 0.05


def faint_argument(matching: Matching, outputs: Starts) -> Finding | None:
    first, second = matching.graphs
    own, other = matching.twins
    gaps = _gaps(first, own, second, other)
    nearest = np.full(second.count, np.inf)
    np.minimum.at(nearest, other, gaps)
    used = np.isin(own, first.ancestors(outputs[0])) & np.isin(other, second.ancestors(outputs[1]))
    moved = used & (gaps == nearest[other]) & (gaps > NOISE) & (second.kind[other] == Kind.COMPUTE)
    for b, a in sorted(zip(other[moved].tolist(), own[moved].tolist(), strict=True)):
        if op_name(first.call(a)) == op_name(second.call(b)):
            arguments = tuple(filter(_is_other, differing(first, a, second, b)))
            before = (nearest[source] for source in second.inputs[b] if nearest[source] < np.inf)
            if arguments and nearest[b] > _JUMP * max(before, default=0):
                return Finding("arguments", a, b, arguments)
    return None


def _gaps(first: Graph, a: Array, second: Graph, b: Array) -> Array:
    """The relative distance between the sums of each pair of twins."""
    x, y = first.nodes[a], second.nodes[b]
    by_total = np.abs(x["total"] - y["total"]) / np.sqrt(first.size[a] * x["squares"])
    gaps: Array = np.maximum(by_total, np.abs(x["squares"] - y["squares"]) / (2 * x["squares"]))
    return gaps


def _is_other(argument: Argument) -> bool:
    types = {type(argument.a), type(argument.b)}
    return float in types and types <= {int, float} and not math.isclose(argument.a, argument.b, rel_tol=_CLEARLY)
