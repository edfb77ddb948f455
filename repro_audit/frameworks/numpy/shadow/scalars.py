"""Short ways for what a Python loop does to single floats: arithmetic, and reading and writing an array's element.

They record what `Op` and `indexing.py` would, in a fraction of the time. Where one does not apply it returns nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from repro_audit.floats.formats import DTYPES
from repro_audit.frameworks.numpy.shadow.memory import Block
from repro_audit.frameworks.numpy.shadow.object_shadows import Number
from repro_audit.frameworks.numpy.shadow.operands import perturbed
from repro_audit.frameworks.numpy.shadow.store import Store
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.source_locations import place_here
from repro_audit.worker.shadow.values import Value

_FORMATS = {float: DTYPES["float64"], np.float64: DTYPES["float64"], np.float32: DTYPES["float32"]}


def arithmetic(store: Store, op: str, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """For a computed float, and another or a plain number."""
    numbers, recorder = store.numbers.entries, store.recorder
    x, y = numbers.get(id(left)), numbers.get(id(right))
    if not ((x or y) and _is_operand(store, left, x) and _is_operand(store, right, y) and _is_following(store)):
        return None
    try:
        shadow = function(float(x.shadow if x else left), float(y.shadow if y else right))
    except ArithmeticError:
        return None
    result, node = function(left, right), UNRECORDED
    shadow = perturbed(shadow) if isinstance(result, float) else shadow
    if recorder.recording:
        arguments = () if x and y else (("other", right),) if x else (("self", left),)
        inputs = dict.fromkeys(number.node for number in (x, y) if number)
        node = recorder.add(Call(op, Kind.COMPUTE, place_here(), arguments), _value(result, shadow), inputs)
    store.numbers.put(result, Number(shadow if type(result) is float else np.float64(shadow), node))
    return result


def element(store: Store, array: Any, key: Any) -> Any:
    if (block := _block_for(store, array, key)) is None:
        return None
    result = array[key]
    # Other code has written to it, or it is a NaN.
    if result != block.seen(array)[key]:
        return None
    shadow, node = block.shadow(array)[key], UNRECORDED
    if store.recorder.recording:
        source = block.views.get(block.key(array))
        if source is None:
            source = block.nodes(array).item(key) if block.has_parts else block.node
        call = Call("numpy.getitem", Kind.MOVE, place_here(), (("key", _text(key)),))
        node = store.recorder.add(call, _value(result, shadow), (source,))
    store.numbers.put(result, Number(shadow, node))
    return result


def set_element(store: Store, array: Any, key: Any, value: Any) -> bool:
    number = store.numbers.entries.get(id(value))
    if not (number and _is_operand(store, value, number)) or (block := _block_for(store, array, key)) is None:
        return False
    seen = block.seen(array)
    array[key] = value
    stored, node = array[key], UNRECORDED
    seen[key], block.shadow(array)[key] = stored, number.shadow
    if store.recorder.recording:
        block.last_write = Call("numpy.setitem", Kind.MOVE, place_here(), (("key", _text(key)),))
        node = store.recorder.add(block.last_write, _value(stored, number.shadow), (number.node,))
    block.element_written(array, key, node)
    return True


def _is_operand(store: Store, value: Any, number: Number | None) -> bool:
    if number is not None:
        return type(value) in _FORMATS and not number.constant_depth
    return type(value) is int or (type(value) is float and store.recorder.number(value)[0] is value)


def _is_following(store: Store) -> bool:
    thread, recorder = store.thread, store.recorder
    return thread.replaying is None and not thread.paused and recorder.active and not recorder.anchoring


def _block_for(store: Store, array: Any, key: Any) -> Block | None:
    """If `key` is plain integers that pick one of several floats."""
    if type(array) is not np.ndarray or array.dtype.type not in _FORMATS or array.size < 2:
        return None
    if type(key) is tuple:
        picks_one = len(key) == array.ndim and set(map(type, key)) == {int}
    else:
        picks_one = type(key) is int and array.ndim == 1
    return store.memory.find(array) if picks_one and _is_following(store) else None


def _text(key: int | tuple[int, ...]) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _value(actual: Any, shadow: float) -> Value:
    wide: Array = np.asarray(shadow)
    return Value(np.asarray(actual), _FORMATS[type(actual)], wide)
