"""Says what a difference looks like, with the evidence, and nothing when unsure."""

from repro_audit.compare.hints import layout, misreading, values
from repro_audit.compare.hints.evidence import Evidence
from repro_audit.compare.pair import Pair
from repro_audit.compare.results import Hint, TensorDiff

# What happened to the values: the first of these that holds explains the tensor.
_CAUSES = (
    misreading.swapped_bytes,
    layout.reordered,
    misreading.wrong_dtype,
    values.saturated,
    values.flushed,
    values.all_zero,
    values.narrowed,
    values.scaled_or_offset,
    values.noise,
)
_PLACES = (layout.tail, layout.one_slice)


def find_hints(pair: Pair, result: TensorDiff) -> list[Hint]:
    if result.problem == "shape":
        return list(filter(None, [layout.other_shape(pair)]))
    if result.first_mismatch is None:
        return []
    evidence = Evidence(pair, result, result.first_mismatch)
    found = (next(filter(None, (test(evidence) for test in tests)), None) for tests in (_CAUSES, _PLACES))
    return list(filter(None, found))
