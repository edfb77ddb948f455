"""One call of a jitted function as a flat graph, for the search for the ops that XLA computes in another way."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from repro_audit.frameworks.jax import primitives
from repro_audit.frameworks.jax.float64 import in_float64
from repro_audit.frameworks.jax.hooks import Computation, bind, call_private, run_alone
from repro_audit.frameworks.jax.interpreter import Interpreter
from repro_audit.frameworks.jax.tensors import readable
from repro_audit.protocol.shadow import Place
from repro_audit.storage.tensor import Tensor
from repro_audit.worker.trace.compiled_graph import Node, Part, Result, check_size

# Every iteration of a loop has the same ops, but the first may start from zeros, which hide a difference.
_ITERATIONS = 3


class _Value(NamedTuple):
    array: Any
    # The node that made it, and which of that node's results it is.
    node: int | None = None
    position: int = 0
    is_constant: bool = False


class JaxGraph(Interpreter[_Value]):
    def __init__(self, computation: Computation, place: Place) -> None:
        self.nodes: list[Node] = []
        self._options = computation.compiler_options
        self._calls: list[tuple[JaxprEqn, list[_Value]]] = []
        self._arrays: list[list[Any]] = []
        self._bytes = 0
        results = self.run(computation.jaxpr, [_Value(x) for x in computation.arguments], place)
        avals = computation.jaxpr.out_avals
        arrays = (x.array if x.node is not None else _typed(x.array, a) for x, a in zip(results, avals, strict=True))
        self.results = [
            Result(tensor, x.node) for x, array in zip(results, arrays, strict=True) for tensor in readable([array])
        ]

    def constant(self, value: Any, aval: Any, place: Place) -> _Value:
        return _Value(value, is_constant=True)

    def choice(self, value: _Value) -> int:
        return int(value.array)

    def enters_iteration(self, number: int) -> bool:
        return number < _ITERATIONS

    def apply(self, equation: JaxprEqn, operands: list[_Value], place: Place) -> list[_Value]:
        name, arrays = equation.primitive.name, run_alone(equation, [x.array for x in operands])
        if name in primitives.COPIES and all(x.is_constant for x in operands):
            return [_Value(array, is_constant=True) for array in arrays]
        inputs = tuple(dict.fromkeys(x.node for x in operands if x.node is not None))
        changes_dtype = equation.outvars[0].aval.dtype != equation.invars[0].aval.dtype if operands else False
        rounds = name not in primitives.MOVES and (name not in primitives.COPIES or changes_dtype)
        self.nodes.append(Node(name, *place[:4], inputs=inputs, rounds=rounds))
        self._calls.append((equation, operands))
        self._arrays.append(arrays)
        self._bytes += sum(getattr(array, "nbytes", 0) for array in arrays)
        check_size(len(self.nodes), self._bytes)
        return [_Value(array, len(self.nodes) - 1, position) for position, array in enumerate(arrays)]

    def values(self, node: int) -> Sequence[Tensor]:
        return readable(self._arrays[node])

    def run_compiled(self, parts: Sequence[Part]) -> Sequence[Sequence[Tensor]]:
        outside = [self._arguments_of(part) for part in parts]

        def every_part(*arguments: list[Any]) -> list[list[Any]]:
            given = (dict(zip(keys, arrays, strict=True)) for keys, arrays in zip(outside, arguments, strict=True))
            return [self._evaluate(part, each, _staged) for part, each in zip(parts, given, strict=True)]

        function = jax.jit(every_part, compiler_options=self._options or None)
        return [readable(each) for each in call_private(function, [list(each.values()) for each in outside])]

    def run_in_float64(self, part: Part) -> Sequence[Tensor]:
        return readable(self._evaluate(part, {}, in_float64))

    def _arguments_of(self, part: Part) -> dict[int, Any]:
        """The arrays that it takes from outside, by their ids."""
        operands = (x for node in part.nodes for x in self._calls[node][1])
        inside = set(part.nodes)
        return {id(x.array): x.array for x in operands if not x.is_constant and x.node not in inside}

    def _evaluate(self, part: Part, given: dict[int, Any], run: Callable[[JaxprEqn, list[Any]], Any]) -> list[Any]:
        made: dict[int | None, list[Any]] = {}
        for node in part.nodes:
            equation, operands = self._calls[node]
            arrays = [made[x.node][x.position] if x.node in made else given.get(id(x.array), x.array) for x in operands]
            made[node] = run(equation, arrays)
        return [array for node in part.outputs for array in made[node]]


def _staged(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    with equation.ctx.manager:
        return bind(equation.primitive, equation.params, operands)


def _typed(value: Any, aval: Any) -> Any:
    return value if isinstance(value, jax.Array) else jax.numpy.asarray(value, aval.dtype)
