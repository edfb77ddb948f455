"""Runs a jaxpr one op at a time, going into its calls, branches and loops.

What XLA computes inside an executable cannot be seen without changing what it compiles. So tracing and shadows run a
computation a second time, here, and the program goes on with the executable's own results.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Literal

from repro_audit.frameworks.jax import primitives
from repro_audit.frameworks.jax.hooks import bind
from repro_audit.frameworks.jax.source_locations import place_of
from repro_audit.protocol.shadow import Place

V = TypeVar("V")


def can_run_twice(jaxpr: Any) -> bool:
    """Not if a result comes from an effect or from Python. An effect with no result, such as a print, is skipped."""
    ops = (each for each in primitives.every_equation(jaxpr) if each.primitive.name not in primitives.NESTING)
    return not any(
        (each.effects and each.outvars and not _is_collective(each))
        or each.primitive.name in ("pure_callback", "swap", "addupdate")
        for each in ops
    )


class Interpreter(Generic[V]):
    """A subclass says what a value `V` is, and what it means to apply one op."""

    def constant(self, value: Any, aval: Any, place: Place) -> V:
        raise NotImplementedError

    def apply(self, equation: JaxprEqn, operands: list[V], place: Place) -> list[V]:
        raise NotImplementedError

    def choice(self, value: V) -> int | None:
        """The branch that a scalar selects, or None to run the whole equation as one op."""
        raise NotImplementedError

    def enters_iteration(self, number: int) -> bool:
        """Whether to go through this iteration of a loop. If not, the rest of the loop runs as one op."""
        raise NotImplementedError

    def run(self, jaxpr: Any, arguments: Sequence[V], outer: Place, enters_loops: bool = True) -> list[V]:
        inner = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(inner.invars, arguments, strict=True))
        constants = dict(zip(inner.constvars, getattr(jaxpr, "consts", ()), strict=True))

        def read(atom: Any, place: Place) -> V:
            if isinstance(atom, Literal):
                return self.constant(atom.val, atom.aval, place)
            if atom not in values:
                values[atom] = self.constant(constants[atom], atom.aval, place)
            return values[atom]

        for equation, place, finished in _plan(inner, outer):
            operands = [read(atom, place) for atom in equation.invars]
            evaluate = self._equation if enters_loops or equation.primitive.name != "scan" else self.apply
            values.update(zip(equation.outvars, evaluate(equation, operands, place), strict=True))
            for variable in finished:
                values.pop(variable, None)
        return [read(atom, outer) for atom in inner.outvars]

    def _equation(self, equation: JaxprEqn, operands: list[V], place: Place) -> list[V]:
        name, params = equation.primitive.name, equation.params
        if name in primitives.CALLS:
            return self.run(params[primitives.CALLS[name]], operands, place)
        if name == "cond" and (branch := self.choice(operands[0])) is not None:
            return self.run(params["branches"][branch], operands[1:], place)
        if name == "custom_linear_solve":
            lengths = params["const_lengths"]
            given = operands[lengths.matvec + lengths.vecmat :][: lengths.solve] + operands[sum(lengths) :]
            return self.run(params["jaxprs"].solve, given, place)
        if name in ("while", "scan"):
            return (self._while if name == "while" else self._scan)(equation, operands, place)
        return self.apply(equation, operands, place)

    def _while(self, equation: JaxprEqn, operands: list[V], place: Place) -> list[V]:
        params, number = equation.params, 0
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = operands[second:]
        # Under vmap the condition may be an array.
        while self.enters_iteration(number) and not params["cond_jaxpr"].out_avals[0].shape:
            goes_on = self.choice(self.run(params["cond_jaxpr"], operands[:first] + carry, place)[0])
            if goes_on is None:
                break
            if not goes_on:
                return carry
            carry, number = self.run(params["body_jaxpr"], operands[first:second] + carry, place), number + 1
        return self.apply(equation, operands[:second] + carry, place)

    def _scan(self, equation: JaxprEqn, operands: list[V], place: Place) -> list[V]:
        length, reverse, body = (equation.params[name] for name in ("length", "reverse", "jaxpr"))
        # The body takes one row of each scanned operand, and all of each other one. Its results are stacked likewise.
        scanned = _count_stacked(equation.invars, body.in_avals)
        carried = len(equation.outvars) - _count_stacked(equation.outvars, body.out_avals)
        split = len(operands) - scanned
        fixed, carry, inputs = operands[: split - carried], operands[split - carried : split], operands[split:]
        avals = tuple(variable.aval for variable in equation.invars[split:])
        rows: list[list[V]] = []
        while len(rows) < length and self.enters_iteration(len(rows)):
            index = jnp.int32.dtype.type(length - 1 - len(rows) if reverse else len(rows))
            position = self.constant(index, jax.typeof(index), place)
            results = self.run(body, fixed + carry + self.run(_row_taker(avals), [position, *inputs], place), place)
            carry = results[:carried]
            rows.append(results[carried:])
        if not rows:
            return self.apply(equation, operands, place)
        ordered = [value for row in (rows[::-1] if reverse else rows) for value in row]
        finisher = _scan_finisher(equation, len(rows), scanned, carried)
        return self.run(finisher, fixed + carry + inputs + ordered, place, enters_loops=False)


def _is_collective(equation: JaxprEqn) -> bool:
    """Naming a mesh axis counts as an effect."""
    return all(type(effect).__name__ == "NamedAxisEffect" for effect in equation.effects)


@functools.lru_cache(maxsize=1024)
def _plan(jaxpr: Any, outer: Place) -> list[tuple[JaxprEqn, Place, list[Any]]]:
    """The equations that the results need, each with its place and the variables that nothing reads after it."""
    needed = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    plan = []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            read = [atom for atom in equation.invars if not isinstance(atom, Literal)]
            finished = [variable for variable in (*read, *equation.outvars) if variable not in needed]
            plan.append((equation, place_of(equation.source_info, outer), finished))
            needed.update(read)
    return plan[::-1]


def _count_stacked(whole: Sequence[Any], per_iteration: Sequence[Any]) -> int:
    return sum(variable.aval.ndim > aval.ndim for variable, aval in zip(whole, per_iteration, strict=True))


def traced(function: Callable[..., Any], avals: Sequence[Any]) -> Any:
    with jax.disable_jit(False):
        return jax.make_jaxpr(function)(*avals)


@functools.lru_cache(maxsize=256)
def _row_taker(avals: tuple[Any, ...]) -> Any:
    def rows_at(index: Any, *inputs: Any) -> list[Any]:
        return [jax.lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False) for x in inputs]

    return traced(rows_at, [jax.ShapeDtypeStruct((), "int32"), *avals])


@functools.lru_cache(maxsize=256)
def _scan_finisher(equation: JaxprEqn, done: int, scanned: int, carried: int) -> Any:
    """A jaxpr from a scan's operands after `done` iterations, and the rows of those, to the scan's results."""
    params, count = equation.params, len(equation.invars)
    left, row_avals = params["length"] - done, params["jaxpr"].out_avals[carried:]

    def finish(*values: Any) -> list[Any]:
        state, inputs = values[: count - scanned], values[count - scanned : count]
        stacks = [jnp.stack(values[count + column :: len(row_avals)]) for column in range(len(row_avals))]
        if not left:
            return [*state[len(state) - carried :], *stacks]
        rest = [x[:left] if params["reverse"] else x[done:] for x in inputs]
        results = bind(equation.primitive, params | {"length": left}, [*state, *rest])
        pairs = zip(stacks, results[carried:], strict=True)
        return [*results[:carried], *(jnp.concatenate(pair[::-1] if params["reverse"] else pair) for pair in pairs)]

    return traced(finish, [*(variable.aval for variable in equation.invars), *list(row_avals) * done])
