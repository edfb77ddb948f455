"""Ops whose result depends on the order in which they visit elements: reductions, scans, sorts and scatters."""

from repro_audit.suite.op_definition import WIDE, Op, Operand
from repro_audit.suite.ops.elementwise import UNIT

# Long enough for every framework to split a sum between threads.
LONG = Operand("long", (131_075,))
LONG_OTHER = Operand("long_other", LONG.shape)
ROWS = Operand("rows", (7, 1001), -4, 4)
NEAR_ONE = Operand("near_one", (7, 1001), 0.9, 1.1)
TIES = Operand("ties", (1001,), 0, 16, "whole")
SLOTS = Operand("slots", (61,))
INDEX = Operand("index", LONG.shape, 0, SLOTS.shape[0], dtype="int64")
# Two threads only race while both are running, so the work has to outlast a scheduler's time slice.
RACE_REPEATS = 16

OPS = (
    Op("sum", "reduction", (LONG,), exact="sum"),
    Op("sum_rows", "reduction", (ROWS,), exact="sum_rows"),
    Op("sum_columns", "reduction", (Operand("columns", (1001, 7), -4, 4),), exact="sum_columns"),
    Op("mean", "reduction", (ROWS,)),
    Op("variance", "reduction", (ROWS,)),
    Op("l2_norm", "reduction", (LONG,), WIDE),
    Op("product", "reduction", (NEAR_ONE,), WIDE),
    Op("logsumexp", "reduction", (ROWS,)),
    Op("cumsum", "scan", (UNIT,)),
    Op("cumprod", "scan", (NEAR_ONE,), WIDE),
    *(Op(name, "sort", (TIES,)) for name in ("argsort_ties", "topk_ties", "argmax_ties")),
    *(Op(name, "scatter", (SLOTS, INDEX, LONG), WIDE) for name in ("scatter_add", "index_add", "index_put")),
    Op("bincount", "scatter", (INDEX, LONG), WIDE),
)
