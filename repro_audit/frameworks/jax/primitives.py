"""What is known of JAX's primitives, by name, and of the jaxprs inside them."""

from collections.abc import Callable, Iterator
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

# These return their operand's values, in the same or another dtype.
COPIES = frozenset(
    """
    convert_element_type copy stage stop_gradient name device_put reduce_precision sharding_constraint reshard
    optimization_barrier
    """.split()  # noqa: SIM905
)
# These pick, join or reorder their operands' elements.
MOVES = frozenset(
    """
    broadcast_in_dim reshape squeeze expand_dims transpose rev slice dynamic_slice dynamic_update_slice concatenate
    stack unstack split tile pad gather select_n random_wrap random_unwrap
    """.split()  # noqa: SIM905
)
DRAWS = frozenset(("random_bits", "threefry2x32", "rng_bit_generator", "rng_uniform"))
# For each primitive that does no more than call a jaxpr, the parameter that holds it.
CALLS = {
    **dict.fromkeys(("jit", "remat2", "checkpoint"), "jaxpr"),
    **dict.fromkeys(("closed_call", "eval_jaxpr", "call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
# The primitives whose jaxprs are parts of the program. That of a scatter or a reduction only combines two elements.
NESTING = frozenset((*CALLS, "scan", "while", "cond", "custom_linear_solve", "shard_map"))


def inner_jaxprs(equation: JaxprEqn) -> Iterator[Any]:
    for value in equation.params.values():
        yield from filter(_is_jaxpr, value if isinstance(value, tuple) else (value,))


def with_jaxprs(params: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """An equation's parameters, with `change` applied to each jaxpr among them."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple) and any(map(_is_jaxpr, value)):
            return getattr(value, "_make", tuple)(map(changed, value))
        return change(value) if _is_jaxpr(value) else value

    return {name: changed(value) for name, value in params.items()}


def every_equation(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Those of a jaxpr, and of the parts of the program inside them."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation) if equation.primitive.name in NESTING else ():
            yield from every_equation(inner)


def _is_jaxpr(value: object) -> bool:
    return isinstance(value, Jaxpr | ClosedJaxpr)
