"""What each ATen op needs of its shadow, worked out once from its schema."""

import enum
import functools
from typing import Any, NamedTuple

import torch

from repro_audit.frameworks.torch.dispatch import facts_of
from repro_audit.protocol.shadow import Kind


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COPIES = _words(
    "_to_copy clone copy _copy_from lift_fresh_copy _foreach_copy to_mkldnn _to_dense convert_element_type"
)
_MOVES = _words(
    """
    cat stack index _unsafe_index index_select gather embedding constant_pad_nd reflection_pad1d reflection_pad2d
    replication_pad1d replication_pad2d repeat repeat_interleave flip roll neg select_backward slice_backward
    masked_fill where tril triu take masked_select im2col pixel_shuffle pixel_unshuffle index_copy slice_scatter
    select_scatter split_with_sizes_copy _chunk_cat
    """
)
# These replace all of their first argument, or take only its shape.
_IGNORE_FIRST = _words(
    """
    copy fill zero uniform normal bernoulli random exponential cauchy geometric log_normal zeros_like ones_like
    full_like rand_like randn_like randint_like new_zeros new_ones new_full _foreach_copy _foreach_zero
    """
)
# They say where and how a result is stored, and not what it is.
_NOT_ARGUMENTS = _words(
    "dtype layout device pin_memory memory_format non_blocking generator half_to_float input_dtype output_mask "
    "cudnn_enable implicit out_dtype"
)
# How many of an op's results are values. The rest are scratch space or random state, with arbitrary bytes.
_REAL_RESULTS = {
    **dict.fromkeys(("mkldnn_rnn_layer", "_cudnn_rnn", "cudnn_batch_norm"), 3),
    **{f"_scaled_dot_product_{kernel}_attention": 1 for kernel in ("flash", "efficient", "cudnn")},
}
_PASSED_THROUGH = _words("detach alias is_same_size record_stream set is_pinned _assert_async")


class Route(enum.Enum):
    PASS = enum.auto()
    VIEW = enum.auto()
    ALLOCATE = enum.auto()
    RESIZE = enum.auto()
    # torch.tensor and torch.from_numpy announce their result with it.
    LIFT = enum.auto()
    # Python reads a number.
    READ = enum.auto()
    COLLECTIVE = enum.auto()
    RUN = enum.auto()


class Plan(NamedTuple):
    op: str
    base: str
    route: Route
    kind: Kind
    names: tuple[str, ...]
    # The plain arguments that are worth recording, with their defaults.
    plain: tuple[tuple[str, Any], ...]
    # Tensor arguments that it writes, and those whose values it does not read.
    written: tuple[str, ...]
    unread: frozenset[str]
    real_results: int | None
    takes_dtype: bool
    # It treats each member of its lists on its own.
    for_each: bool


@functools.cache
def plan_of(func: Any) -> Plan:
    facts, schema = facts_of(func), func._schema
    base, names = facts.base, tuple(argument.name for argument in schema.arguments)
    outs = {argument.name for argument in schema.arguments if argument.is_out}
    in_place = facts.name.endswith("_")
    ignores_first = base in _IGNORE_FIRST and (in_place or base not in ("normal", "bernoulli"))
    random = torch.Tag.nondeterministic_seeded in func.tags and "attention" not in base and "rnn" not in base
    kind = Kind.DRAW if random else Kind.COPY if base in _COPIES else Kind.COMPUTE
    return Plan(
        op=facts.name,
        base=base,
        route=_route(func, base, facts.view),
        kind=Kind.MOVE if facts.view or base in _MOVES else kind,
        names=names,
        plain=tuple((each.name, each.default_value) for each in schema.arguments if each.name not in _NOT_ARGUMENTS),
        written=tuple(name for name in names if name in facts.writes),
        unread=frozenset(outs | set(names[:ignores_first])),
        real_results=_REAL_RESULTS.get(base),
        takes_dtype=any(argument.name == "dtype" and argument.kwarg_only for argument in schema.arguments),
        for_each=base.startswith(("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")),
    )


def _route(func: Any, base: str, view: bool) -> Route:
    if "c10d" in func.namespace:
        return Route.COLLECTIVE
    if base in ("resize", "resize_as"):
        return Route.RESIZE
    if base == "lift_fresh":
        return Route.LIFT
    if base == "_local_scalar_dense":
        return Route.READ
    if base in _PASSED_THROUGH or func.namespace in ("profiler", "prim") or func is torch.ops.aten.view.dtype:
        return Route.PASS
    if view or base in ("unsafe_split", "unsafe_split_with_sizes"):
        return Route.VIEW
    return Route.ALLOCATE if "empty" in base else Route.RUN
