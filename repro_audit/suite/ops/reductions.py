"""Ops whose result depends on the order in which they visit elements: reductions, scans, sorts and scatters."""

from typing import Any

from repro_audit.suite.ops.elementwise import UNIT
from repro_audit.suite.records import WIDE, Node, Op, Operand

# Long enough for every framework to split a sum between threads.
LONG = Operand("long", (131_075,))
LONG_OTHER = Operand("long_other", LONG.shape)
ROWS = Operand("rows", (7, 1001), -4, 4)
NEAR_ONE = Operand("near_one", (7, 1001), 0.9, 1.1)
TIES = Operand("ties", (1001,), 0, 16, "whole")
SLOTS = Operand("slots", (61,))
INDEX = Operand("index", LONG.shape, 0, SLOTS.shape[0], dtype="int64")
# Two threads only race while both are running, so the work has to outlast a scheduler's time slice.
_REPEATS = 16

_DROP_AXIS = {"keepdims": 0}


def _add_at(np: Any, slots: Any, index: Any, values: Any) -> Any:
    total = slots.copy()
    np.add.at(total, index, values)
    return total


OPS = (
    Op("sum", "reduction", (LONG,), "sum", "sum", "reduce_sum", Node("ReduceSum", _DROP_AXIS), exact="sum"),
    Op(
        "sum_rows",
        "reduction",
        (ROWS,),
        numpy=lambda np, x: x.sum(1),
        torch=lambda torch, x: x.sum(1),
        tensorflow=lambda tf, x: tf.reduce_sum(x, 1),
        onnx=Node("ReduceSum", _DROP_AXIS, ([1],)),
        exact="sum_rows",
    ),
    Op(
        "sum_columns",
        "reduction",
        (Operand("columns", (1001, 7), -4, 4),),
        numpy=lambda np, x: x.sum(0),
        torch=lambda torch, x: x.sum(0),
        tensorflow=lambda tf, x: tf.reduce_sum(x, 0),
        onnx=Node("ReduceSum", _DROP_AXIS, ([0],)),
        exact="sum_columns",
    ),
    Op("mean", "reduction", (ROWS,), "mean", "mean", "reduce_mean", Node("ReduceMean", _DROP_AXIS)),
    Op(
        "variance",
        "reduction",
        (ROWS,),
        numpy=lambda np, x: x.var(1),
        torch=lambda torch, x: x.var(1, correction=0),
        tensorflow=lambda tf, x: tf.math.reduce_variance(x, 1),
    ),
    Op(
        "l2_norm", "reduction", (LONG,), "linalg.norm", "linalg.vector_norm", "norm", Node("ReduceL2", _DROP_AXIS), WIDE
    ),
    Op(
        "product",
        "reduction",
        (NEAR_ONE,),
        numpy=lambda np, x: x.prod(1),
        torch=lambda torch, x: x.prod(1),
        tensorflow=lambda tf, x: tf.reduce_prod(x, 1),
        onnx=Node("ReduceProd", _DROP_AXIS, ([1],)),
        dtypes=WIDE,
    ),
    Op(
        "logsumexp",
        "reduction",
        (ROWS,),
        torch=lambda torch, x: x.logsumexp(1),
        tensorflow=lambda tf, x: tf.reduce_logsumexp(x, 1),
        onnx=Node("ReduceLogSumExp", _DROP_AXIS, ([1],)),
    ),
    Op("cumsum", "scan", (UNIT,), "cumsum", lambda torch, x: x.cumsum(0), "cumsum", Node("CumSum", {}, (0,))),
    Op(
        "cumprod",
        "scan",
        (NEAR_ONE,),
        numpy=lambda np, x: x.cumprod(1),
        torch=lambda torch, x: x.cumprod(1),
        tensorflow=lambda tf, x: tf.math.cumprod(x, 1),
        dtypes=WIDE,
    ),
    Op("argsort_ties", "sort", (TIES,), "argsort", "argsort", "argsort"),
    Op(
        "topk_ties",
        "sort",
        (TIES,),
        numpy=lambda np, x: np.argpartition(-x, 100)[:100],
        torch=lambda torch, x: x.topk(100).indices,
        tensorflow=lambda tf, x: tf.math.top_k(x, 100).indices,
        onnx=Node("TopK", {}, ([100],), output=1),
    ),
    Op("argmax_ties", "sort", (TIES,), "argmax", "argmax", "argmax", Node("ArgMax", _DROP_AXIS)),
    Op(
        "scatter_add",
        "scatter",
        (SLOTS, INDEX, LONG),
        numpy=_add_at,
        torch=lambda torch, slots, index, values: slots.scatter_add(0, index, values),
        tensorflow=lambda tf, slots, index, values: tf.tensor_scatter_nd_add(slots, index[:, None], values),
        onnx=Node("ScatterElements", {"reduction": "add"}),
        dtypes=WIDE,
    ),
    Op(
        "index_add",
        "scatter",
        (SLOTS, INDEX, LONG),
        torch=lambda torch, slots, index, values: slots.index_add(0, index, values),
        tensorflow=lambda tf, slots, index, values: slots + tf.math.unsorted_segment_sum(values, index, len(slots)),
        dtypes=WIDE,
    ),
    Op(
        "index_put",
        "scatter",
        (SLOTS, INDEX, LONG),
        torch=lambda torch, slots, index, values: slots.clone().index_put_(
            (index.expand(_REPEATS, -1),), values.expand(_REPEATS, -1), accumulate=True
        ),
        dtypes=WIDE,
    ),
    # TensorFlow's is left out: it races on several threads even with op determinism on, so no run could repeat.
    Op("bincount", "scatter", (INDEX, LONG), "bincount", "bincount", dtypes=WIDE),
)
