"""Runs each op of a computation twice on the side, in its own dtypes and in float64, and shadows the real results."""

import weakref
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from repro_audit.frameworks.jax import primitives
from repro_audit.frameworks.jax.float64 import in_float64, wide_dtype
from repro_audit.frameworks.jax.hooks import Computation, run_alone
from repro_audit.frameworks.jax.interpreter import Interpreter, can_run_twice
from repro_audit.frameworks.jax.shadow.calls import call_for, chooses_tokens, detail_of
from repro_audit.frameworks.jax.shadow.kernels import in_numpy
from repro_audit.frameworks.jax.shadow.memory import Memory, Pair, on_host
from repro_audit.frameworks.jax.source_locations import place_here
from repro_audit.protocol.shadow import Call, Kind, Place
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.results import is_explained, stored, unlike_its_graph

# The rest of a longer loop is one op. It still has a shadow.
MAX_ITERATIONS = 256
# The file of `optax.apply_updates`.
_UPDATES = "optax/_src/update.py"


class Shadows(Interpreter[Pair]):
    def __init__(self, recorder: ShadowRecorder) -> None:
        self.recorder = recorder
        self.memory = Memory(recorder)
        # The jaxprs that may run whole in float64 while no nodes are wanted, with which results are parameters.
        self._compilable: weakref.WeakKeyDictionary[Any, list[bool]] = weakref.WeakKeyDictionary()
        # How many ops could not have run that way: a token's choice is a step, and a float64 result is perturbed.
        self._special_ops = 0

    def computation_called(self, computation: Computation) -> list[Any]:
        if not self.recorder.active:
            return computation.run()
        jaxpr, place = computation.jaxpr, place_here()
        given = zip(computation.arguments, jaxpr.in_avals, strict=True)
        arguments = [self.constant(x, aval, place) for x, aval in given]
        pairs = self._on_the_side(jaxpr, arguments, place)
        results = computation.run()

        call, updated = Call(f"compiled {computation.name}", Kind.COPY, place), []
        for index, result in enumerate(results):
            if not (isinstance(result, jax.Array) and result.is_fully_addressable):
                continue
            actual = on_host(result)
            if pairs is None:
                pair = self.memory.recorded(call, actual, None, [each.node for each in arguments])
            elif not _has_same_bits(pair := pairs[index], actual):
                own, shadow = (call, pair.shadow) if _is_explained(pair, actual) else (unlike_its_graph(call), None)
                pair = self.memory.recorded(own, actual, shadow, [pair.node])._replace(updated=pair.updated)
            self.memory.keep(result, pair)
            updated += [pair.tracked()] if pair.updated else []
        # An eager `apply_updates` is one computation for each parameter, and is counted as a whole elsewhere.
        if _UPDATES not in place.inner_source:
            self.recorder.step("optimizer", [*filter(None, updated)])
        return results

    def constant(self, value: Any, aval: Any, place: Place) -> Pair:
        return self.memory.read(value, aval, place)

    def choice(self, value: Pair) -> int:
        """The shadow decides, so that a near tie falls the same way on both sides."""
        return int(value.shadow)

    def enters_iteration(self, number: int) -> bool:
        return number < MAX_ITERATIONS and self.recorder.recording

    def apply(self, equation: JaxprEqn, operands: list[Pair], place: Place) -> list[Pair]:
        name, dtypes = equation.primitive.name, [variable.aval.dtype for variable in equation.outvars]
        own = [x.actual for x in operands]
        result = in_numpy(equation, own, dtypes[0])
        actuals = [*map(on_host, run_alone(equation, own))] if result is None else [result]
        if name in primitives.DRAWS or name.startswith("random_"):
            # Keys and random bits are integers, which have no rounding. What made a key is no part of a value's past.
            draw = Call(name, Kind.DRAW, place)
            return [self.memory.recorded(draw, x, x, []) if name in primitives.DRAWS else Pair(x, x) for x in actuals]
        shadows = self._in_float64(equation, [x.shadow for x in operands])
        if name in primitives.COPIES and len(operands) == 1 and operands[0].number and shadows[0] is not None:
            return [operands[0]._replace(actual=actuals[0], shadow=shadows[0])]

        call, inputs = call_for(equation, operands, place), [x.node for x in operands]
        results = []
        for actual, shadow in zip(actuals, shadows, strict=True):
            detail = detail_of(equation, operands, actual, shadow) if self.recorder.recording else 0.0
            pair = self.memory.recorded(call, actual, shadow, inputs, detail)
            results.append(pair._replace(updated=_UPDATES in place.inner_source))
        if is_token := chooses_tokens(equation):
            self.recorder.step("token", [*filter(None, [results[0].tracked()])])
        self._special_ops += is_token or any(dtype in (np.float64, np.complex128) for dtype in dtypes)
        return results

    def _on_the_side(self, jaxpr: Any, arguments: list[Pair], place: Place) -> list[Pair] | None:
        """None if the shadows are lost."""
        if not self.recorder.recording and jaxpr in self._compilable:
            try:
                shadows = map(on_host, in_float64(jaxpr, [x.shadow for x in arguments], self._shadow_of_constant))
                return [Pair(None, x, updated=flag) for x, flag in zip(shadows, self._compilable[jaxpr], strict=True)]
            except Exception:  # an op with no float64 form, which loses only its own shadow when run alone
                self._compilable.pop(jaxpr)
                return self._interpreted(jaxpr, arguments, place)
        before, pairs = self._special_ops, self._interpreted(jaxpr, arguments, place)
        if pairs is not None and self._special_ops == before and len(jaxpr.eqns) > 8:
            self._compilable[jaxpr] = [pair.updated for pair in pairs]
        return pairs

    def _interpreted(self, jaxpr: Any, arguments: list[Pair], place: Place) -> list[Pair] | None:
        try:
            return self.run(jaxpr, arguments, place) if can_run_twice(jaxpr) else None
        except Exception:  # an op that cannot be compiled apart from the rest may fail in any way
            return None

    def _in_float64(self, equation: JaxprEqn, shadows: list[Any]) -> list[Any]:
        result = in_numpy(equation, shadows, wide_dtype(equation.outvars[0].aval.dtype))
        try:
            return (
                [*map(on_host, in_float64(equation, shadows, self._shadow_of_constant))] if result is None else [result]
            )
        except Exception:  # a custom kernel may refuse float64 with any error
            return [None] * len(equation.outvars)

    def _shadow_of_constant(self, value: Any, aval: Any) -> Any:
        return self.memory.read(value, aval, Place()).shadow


def _has_same_bits(pair: Pair, actual: Any) -> bool:
    both = isinstance(pair.actual, np.ndarray) and isinstance(actual, np.ndarray)
    return both and pair.actual.tobytes() == actual.tobytes()


def _is_explained(pair: Pair, actual: Any) -> bool:
    """Whether XLA's result is that of the ops run one by one, apart from rounding. If not, XLA may have a bug."""
    replayed, compiled = pair.tracked(), stored(actual) if isinstance(actual, np.ndarray) else None
    return replayed is None or compiled is None or is_explained(replayed.value, compiled[0])
