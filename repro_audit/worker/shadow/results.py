"""Records an op's result by the rules in `recorder.py`, for frameworks whose tensors never change."""

from collections.abc import Sequence

import numpy as np

from repro_audit.floats.convert import decode
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.protocol.shadow import UNLIKE_GRAPH, Call, Kind
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import Tracked, Value, is_float64, perturb, widened

# Two correct kernels may differ by this many times one's own error, or by this share of the result's size.
_TIMES_THE_ERROR = 32
_FLOAT32_SLACK = 2.0**-16
# The same for the element that is furthest from its shadow.
_TIMES_THE_LARGEST = 8
# The largest error of so few elements may be small by luck.
_FEW = 64
# One decision in so many may be a near tie, though the replay met none.
_RARE = 10_000
_MASK = 1e30


def stored(array: Array) -> tuple[Array, DType] | None:
    """An array as the recorder takes it. None for strings and other values that have no shadow."""
    dtype = DTYPES.get(array.dtype.name)
    return (array.view(dtype.storage), dtype) if dtype else None


def record(
    recorder: ShadowRecorder,
    call: Call,
    actual: Array,
    dtype: DType,
    shadow: Array | None,
    inputs: Sequence[int],
    detail: float = 0.0,
) -> Tracked:
    """The shadow is lost if it is None, or if the op did not give it the result's shape and the wide dtype."""
    wide = {"float": np.float64, "complex": np.complex128}.get(dtype.kind, actual.dtype)
    if shadow is None or shadow.shape != actual.shape or shadow.dtype != wide:
        call, shadow = call._replace(kind=Kind.LOST), widened(actual, dtype)
    anchored = dtype.inexact and recorder.is_anchor(actual)
    if anchored:
        shadow = widened(actual, dtype)
    if is_float64(dtype) and (anchored or call.kind not in (Kind.MOVE, Kind.COPY)):
        perturb(shadow := shadow.copy())
    value = Value(actual, dtype, shadow)
    return Tracked(value, recorder.add(call, value, inputs, detail))


def describes(replayed: Value, actual: Array) -> bool:
    """Whether a graph that was run op by op gave what the compiled graph gave, `actual`, apart from rounding."""
    if replayed.actual.shape != actual.shape or replayed.actual.dtype != actual.dtype:
        return False
    same_bits = replayed.actual.tobytes() == actual.tobytes()
    if same_bits or not replayed.dtype.inexact:
        return same_bits
    own_error = _distance(widened(replayed.actual, replayed.dtype), replayed.shadow)
    compiled = Value(actual, replayed.dtype, replayed.shadow)
    # One wrong element among many would not move an RMS.
    largest = _largest_error(compiled) if actual.size > _FEW else 0.0
    if largest > _slack(replayed.dtype) and largest > _TIMES_THE_LARGEST * _largest_error(replayed):
        return False
    return is_near(compiled, _TIMES_THE_ERROR * own_error)


def is_explained(replayed: Value, actual: Array) -> bool:
    """`describes`, but a few integers may differ too, as near ties in a large mask or among many indices do."""
    if replayed.dtype.inexact or replayed.actual.shape != actual.shape:
        return describes(replayed, actual)
    flips = np.count_nonzero(replayed.actual != replayed.shadow)
    return bool(np.count_nonzero(actual != replayed.shadow) <= _TIMES_THE_LARGEST * flips + actual.size // _RARE)


def unlike_its_graph(call: Call) -> Call:
    """For compiled code whose result the graph's own ops do not explain, and which therefore gets no shadow."""
    return call._replace(kind=Kind.LOST, arguments=((UNLIKE_GRAPH, True),))


def is_near(value: Value, allowed: float = 0.0) -> bool:
    """Whether a few roundings, or the relative distance `allowed`, explain how far a value is from its shadow."""
    return _distance(widened(value.actual, value.dtype), value.shadow) <= max(allowed, _slack(value.dtype))


def choice_margin(scores: Array, axis: int, chosen: Array, in_shadow: Array) -> float:
    """How near the tie was, where the program and its shadow first choose other indices. 0 if they never do."""
    if chosen.shape != in_shadow.shape or np.array_equal(chosen, in_shadow):
        return 0.0
    shape = list(scores.shape)
    shape[axis] = -1
    first, second = (np.take_along_axis(scores, each.reshape(shape), axis) for each in (chosen, in_shadow))
    return comparison_margin(first.ravel(), second.ravel(), chosen.ravel(), in_shadow.ravel())


def comparison_margin(first: Array, second: Array, decided: Array, in_shadow: Array) -> float:
    """The same for a comparison of the shadows `first` and `second`."""
    if decided.shape != in_shadow.shape or np.array_equal(decided, in_shadow):
        return 0.0
    at = np.flatnonzero(decided != in_shadow)[0]
    x, y = (float(np.broadcast_to(each, decided.shape).flat[at]) for each in (first, second))
    # Against zero, a value is near in proportion to the tensor's other values.
    size = max(abs(x), abs(y)) if y else float(np.abs(first).max())
    return abs(x - y) / size if 0 < size < np.inf else 0.0


def _slack(dtype: DType) -> float:
    return max(_FLOAT32_SLACK, 2.0 ** (2 - dtype.component.mantissa_bits))


@np.errstate(all="ignore")
def _largest_error(value: Value) -> float:
    """Relative to the largest element, without masks. It is infinite for a NaN or an Inf that the shadow has not."""
    sizes = np.abs(value.shadow)
    seen = sizes < _MASK
    error = float(np.max(np.abs(decode(value.actual, value.dtype) - value.shadow), where=seen, initial=0))
    return error and error / (float(np.max(sizes, where=seen, initial=0)) or error) if error < np.inf else np.inf


@np.errstate(all="ignore")
def _distance(values: Array, shadow: Array) -> float:
    """Relative RMS, without masks and without what either has as Inf or NaN."""
    seen = (np.abs(shadow) < _MASK) & (np.abs(values) < _MASK)
    if not seen.all():
        values, shadow = values[seen], shadow[seen]
    distance = float(np.linalg.norm(values - shadow))
    return distance and distance / float(np.linalg.norm(shadow) or distance)
