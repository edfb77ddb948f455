"""Traces JAX. An eager op is one step. A compiled function is its ops, run one at a time, and then one fused step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.lax.lax import _convert_element_type
from jax.extend.core import JaxprEqn, Literal

from repro_audit.frameworks.jax import primitives
from repro_audit.frameworks.jax.float64 import in_float64
from repro_audit.frameworks.jax.graph import JaxGraph
from repro_audit.frameworks.jax.hooks import Computation, run_alone
from repro_audit.frameworks.jax.interpreter import Interpreter, can_run_twice
from repro_audit.frameworks.jax.repro_source import save_equations
from repro_audit.frameworks.jax.source_locations import place_here, place_of
from repro_audit.frameworks.jax.tensors import is_key, readable
from repro_audit.protocol.shadow import Place
from repro_audit.protocol.trace import Kind, Step
from repro_audit.storage.tensor import Array
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.step_facts import Reruns, Seen, args_text, short_digest, specials

# Beyond these, a compiled function, or the rest of a loop in one, is a single step.
MAX_INNER_STEPS = 200_000
MAX_ITERATIONS = 256
_NO_ROUNDING = primitives.MOVES | primitives.COPIES
_PLAIN = (bool, int, float, str, np.dtype)


class Tracer(Interpreter[Any]):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._inner_steps = 0

    def computation_called(self, computation: Computation) -> list[Any]:
        recorder, jaxpr, place = self._recorder, computation.jaxpr, place_here()
        if recorder.closed:
            return computation.run()
        if main := _main_equation(jaxpr):
            step = _step_for(main, place_of(main.source_info, place))
            literals = [atom.val for each in jaxpr.eqns for atom in each.invars if isinstance(atom, Literal)]
            return self._record(
                step, jaxpr, computation.arguments, computation.run, self._reruns(computation), literals
            )
        repeatable = can_run_twice(jaxpr)
        plain = self._op_by_op(computation, place) if repeatable else None
        step = Step(f"compiled {computation.name}", place.source, place.module, "fused", place.phase)
        step.kind = "fused" if repeatable else "opaque"
        reruns = Reruns()
        if plain is not None:
            reruns = self._reruns(computation, place)._replace(uncompiled=lambda: readable(plain))
        return self._record(step, jaxpr, computation.arguments, computation.run, reruns)

    def constant(self, value: Any, aval: Any, place: Place) -> Any:
        return value

    def choice(self, value: Any) -> int:
        return int(value)

    def enters_iteration(self, number: int) -> bool:
        return number < MAX_ITERATIONS and self._inner_steps < MAX_INNER_STEPS

    def apply(self, equation: JaxprEqn, operands: list[Any], place: Place) -> list[Any]:
        self._inner_steps += 1
        step, reruns = _step_for(equation, place), Reruns(lambda: readable(in_float64(equation, operands)))
        step.trace_only = True
        return self._record(step, equation, operands, lambda: run_alone(equation, operands), reruns)

    def _reruns(self, computation: Computation, place: Place | None = None) -> Reruns:
        """Other ways to compute it, on copies of the arguments that it may use up. With a place, also as a graph."""
        if not self._recorder.options.follow:
            return Reruns()
        kept = [x.copy() if computation.donates and isinstance(x, jax.Array) else x for x in computation.arguments]
        graph = None if place is None else functools.partial(JaxGraph, computation._replace(arguments=kept), place)
        return Reruns(lambda: readable(in_float64(computation.jaxpr, kept)), graph=graph)

    def _op_by_op(self, computation: Computation, place: Place) -> list[Any] | None:
        gap = f"Only the first {MAX_INNER_STEPS:,} ops inside jitted functions are traced."
        try:
            if self._inner_steps < MAX_INNER_STEPS:
                return self.run(computation.jaxpr, computation.arguments, place)
        except Exception:  # an op that cannot be compiled apart from the rest may fail in any way
            gap = f"The ops inside the jitted function {computation.name} are not all traced."
        if gap not in self._recorder.gaps:
            self._recorder.gaps.append(gap)
        return None

    def _record(
        self,
        step: Step,
        code: Any,
        operands: Sequence[Any],
        run: Callable[[], list[Any]],
        reruns: Reruns,
        literals: Sequence[Any] = (),
    ) -> list[Any]:
        """`code` is the equation or the jaxpr that `run` applies to the operands."""
        recorder, constants = self._recorder, getattr(code, "consts", ())
        given = readable(x for x in (*operands, *constants) if not _is_number(x))
        step.args = args_text(", ".join(filter(None, (*map(_describe, (*operands, *literals)), step.args))))
        inputs = [Seen(short_digest(tensor)) for tensor in given]
        if step.kind != "opaque" and (folder := recorder.wanted(step, inputs)):
            save_equations(folder, code, operands)
        # This is taken first, since a compiled function may use up its arguments.
        before = specials(given)
        if step.random or step.kind == "move":
            reruns = Reruns()

        results = run()
        shown = [(index, tensor) for index, x in enumerate(results) for tensor in readable([x])]
        replacements = recorder.add(step, inputs, [t for _, t in shown], lambda: before, reruns)
        for (index, _), values in zip(shown, replacements, strict=False):
            if values is not None:
                results[index] = _replaced(results[index], values)
        return results


def _main_equation(jaxpr: Any) -> JaxprEqn | None:
    """The op that stands for a jaxpr with no other arithmetic, such as `x + 1` with its cast and its broadcast."""
    if len(jaxpr.eqns) > 8 or jaxpr.effects or not can_run_twice(jaxpr):
        return None
    main = [each for each in jaxpr.eqns if each.primitive.name not in _NO_ROUNDING] or jaxpr.eqns[-1:]
    return main[0] if len(main) == 1 and main[0].primitive.name not in primitives.NESTING else None


def _step_for(equation: JaxprEqn, place: Place) -> Step:
    name = equation.primitive.name
    kind: Kind = "move" if name in _NO_ROUNDING else "fused" if name in primitives.NESTING else "compute"
    options = ", ".join(f"{key}={value}" for key, value in equation.params.items() if value and _is_plain(value))
    random = name in primitives.DRAWS or name.startswith("random_")
    return Step(name, place.source, place.module, kind, place.phase, options, random=random)


def _is_plain(value: object) -> bool:
    """Whether its text is the same in every run and on every device."""
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


def _is_number(x: Any) -> bool:
    return isinstance(x, bool | int | float | complex | np.generic) or (isinstance(x, np.ndarray) and not x.ndim)


def _describe(x: Any) -> str:
    if _is_number(x):
        return str(np.asarray(x)[()])
    return f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else type(x).__name__


def _replaced(old: Any, values: Array) -> Any:
    """An array of these values that behaves as `old` does."""
    if is_key(old):
        new = jax.random.wrap_key_data(values, impl=jax.random.key_impl(old))
    else:
        new = _convert_element_type(jax.numpy.asarray(values.view(old.dtype)), old.dtype, old.weak_type)
    return jax.device_put(new, old.sharding) if getattr(old, "committed", False) else new
