"""Subscripts of arrays. Their cost follows the elements that they pick, and not the size of the array."""

import operator
from typing import Any

import numpy as np

from repro_audit.frameworks.numpy.shadow import scalars
from repro_audit.frameworks.numpy.shadow.callees import operator_callee
from repro_audit.frameworks.numpy.shadow.memory import Block, format_of, same_bits, value_of
from repro_audit.frameworks.numpy.shadow.object_shadows import Number
from repro_audit.frameworks.numpy.shadow.operands import Operands, arguments_of, key_text
from repro_audit.frameworks.numpy.shadow.ops import Op
from repro_audit.frameworks.numpy.shadow.replay import NO_SHADOW
from repro_audit.frameworks.numpy.shadow.results import Results
from repro_audit.frameworks.numpy.shadow.store import Store
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind
from repro_audit.storage.tensor import Array

_GET, _SET = operator_callee("getitem"), operator_callee("setitem")
# Rows are gathered from a larger array without a look at the rest of it.
_LARGE = 1 << 14


def get_item(store: Store, array: Any, key: Any) -> Any:
    if (result := scalars.element(store, array, key)) is not None:
        return result
    if isinstance(array, np.memmap) and store.memory.find(array) is None:
        return array[key]
    if isinstance(array, np.flatiter):
        return Op(store, _GET, lambda base, key: base.flat[key], (array.base, key), {}).run()
    if not _is_ordinary(store, array):
        return Op(store, _GET, operator.getitem, (array, key), {}).run()
    basic = _is_basic(store, key)
    if not basic and (array.size < _LARGE or store.memory.block(array).has_parts):
        return Op(store, _GET, operator.getitem, (array, key), {}).run()
    result, block = array[key], store.memory.block(array)
    if basic and isinstance(result, np.ndarray):
        if store.recorder.recording and block.key(result) != block.key(array):
            inputs = [_node_of_part(store, block, array, result), *_nodes_of_key(store, key)]
            block.viewed(result, store.recorder.add(_call(store, array, key), block.shadow(result), inputs))
        return result
    if not same_bits(result, block.seen(array)[key]):
        store.memory.read(array)
    if basic:
        return _element(store, block, array, key, result)
    operands, kind = Operands(store), Kind.MOVE
    operands.add(store.memory.node_of(block, array))
    try:
        shadow = block.shadow(array)[operands.widen(key)]
    except IndexError:
        shadow = NO_SHADOW
    if getattr(shadow, "shape", None) != result.shape:
        shadow, kind = block.shadow(array)[key], Kind.LOST
    with np.errstate(all="ignore"):
        Results(store, _call(store, array, key)._replace(kind=kind), "getitem", operands).bind(result, shadow)
    return result


def set_item(store: Store, array: Any, key: Any, value: Any) -> None:
    if scalars.set_element(store, array, key, value):
        return
    if isinstance(array, np.flatiter):
        Op(store, _SET, _set_flat, (array.base, key, value), {}, in_place=True).run()
        return
    if not (_is_ordinary(store, array) and _is_basic(store, key)):
        Op(store, _SET, operator.setitem, (array, key, value), {}, in_place=True).run()
        if isinstance(array, np.ndarray) and array.dtype.kind in "OV" and store.knows(value):
            store.adopt(array, Call("numpy.setitem", Kind.LOST, store.here()), [])
        return
    keys = key if isinstance(key, tuple) else (key,)
    # With an ellipsis, even a single element is a view.
    region, block = array[keys if any(x is ... for x in keys) else (*keys, ...)], store.memory.block(array)
    # `x[a:b] += y` ends by assigning the view to itself.
    if type(value) is np.ndarray and store.memory.find(value) is block and block.key(value) == block.key(region):
        array[key] = value
        return
    operands = Operands(store)
    wide, seen = operands.widen(value), block.seen(region)
    array[key] = value
    shadow = block.shadow(region)
    with np.errstate(all="ignore"):
        try:
            shadow[...] = wide if operands.repeatable else region
        except (ValueError, TypeError, OverflowError):
            operands.repeatable = False
        if operands.repeatable and not store.recorder.recording:
            seen[...] = region
            block.written(region, UNRECORDED)
            return
        arguments = (("key", key_text(key)), *arguments_of(store, _SET, (), {"value": value}))
        call = Call("numpy.setitem", Kind.MOVE, store.here(), arguments)
        Results(store, call, "setitem", operands).written(region, shadow if operands.repeatable else NO_SHADOW)


def _set_flat(array: Array, key: Any, value: Any) -> None:
    array.flat[key] = value


def _element(store: Store, block: Block, array: Array, key: Any, result: Any) -> Any:
    shadow, node = block.shadow(array)[key], UNRECORDED
    if store.recorder.recording:
        source = block.views.get(block.key(array), int(block.nodes(array)[key]) if block.has_parts else block.node)
        value = value_of(np.asarray(result), np.asarray(shadow))
        node = store.recorder.add(_call(store, array, key), value, [source, *_nodes_of_key(store, key)])
    if result.dtype.kind in "biu" and shadow != result:
        store.recorder.carry(int(result), int(shadow), node, store.here())
    if result.dtype.kind != "b":
        store.numbers.put(result, Number(shadow, node))
    return result


def _node_of_part(store: Store, block: Block, array: Array, part: Array) -> int:
    """A row of an array that is filled row by row depends only on the write of that row."""
    whole = block.views.get(block.key(array))
    return store.memory.node_of(block, part if block.has_parts else array) if whole is None else whole


def _is_ordinary(store: Store, array: Any) -> bool:
    thread = store.thread
    usual = thread.replaying is None and not thread.paused and store.recorder.active
    return usual and type(array) is np.ndarray and format_of(array.dtype) is not None


def _is_basic(store: Store, key: Any) -> bool:
    """Whether it gives a view or one element, and the same one in the shadow."""
    if type(key) is tuple:
        return all(type(member) is not tuple and _is_basic(store, member) for member in key)
    if isinstance(key, np.integer):
        number = store.numbers.get(key)
        return number is None or bool(number.shadow == key)
    return type(key) in (int, slice) or key is None or key is ...


def _nodes_of_key(store: Store, key: Any) -> list[int]:
    numbers = map(store.numbers.get, key if isinstance(key, tuple) else (key,))
    return [number.node for number in numbers if number]


def _call(store: Store, array: Array, key: Any) -> Call:
    if not store.recorder.recording:
        return Call("numpy.getitem", Kind.MOVE)
    # An `index` picks rows, so that two of them can be two selections of one data set.
    name = "index" if array.ndim > 1 and not isinstance(key, tuple) else "key"
    arguments = () if _nodes_of_key(store, key) else ((name, key_text(key)),)
    return Call("numpy.getitem", Kind.MOVE, store.here(), arguments)
