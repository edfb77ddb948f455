"""Keeps a shadow beside each block of NumPy's memory, so that views and in-place ops need no bookkeeping."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from repro_audit.floats.formats import DTYPES, DType
from repro_audit.frameworks.numpy.shadow.seen_bits import copy_as_seen, digests_of, is_large, memory_of
from repro_audit.protocol.shadow import UNRECORDED, Call, Kind
from repro_audit.storage.tensor import Array
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import Tracked, Value, widened

_REMEMBERED_VIEWS = 64
# A value that is made of more parts than this is sampled itself, so that the search need not go through them all.
FEW_PARTS = 4
_SMALL_BYTES = 1 << 14
_NODE = np.dtype(np.int32)


@functools.cache
def format_of(dtype: np.dtype[Any]) -> DType | None:
    """None for strings, dates, objects, records and long doubles, which get no shadow."""
    return DTYPES.get(dtype.name) if dtype.isnative else None


@functools.cache
def wide_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    known = format_of(dtype)
    return np.dtype({"float": np.float64, "complex": np.complex128}.get(known.kind, dtype)) if known else dtype


def value_of(array: Array, shadow: Array | None = None) -> Value:
    """With no `shadow`, a new one that equals the array."""
    known = format_of(array.dtype)
    assert known
    actual = np.asarray(array) if known.native else np.asarray(array).view(known.storage)
    return Value(actual, known, widened(actual, known) if shadow is None else shadow)


def same_bits(first: Any, second: Any) -> bool:
    if first.nbytes <= _SMALL_BYTES or first.itemsize > 8:
        return bool(first.tobytes() == second.tobytes())
    bits = f"u{first.itemsize}"
    return bool((np.asarray(first).view(bits) == second.view(bits)).all())


class Block:
    """What is kept for the memory of one array and of all its views."""

    def __init__(self, root: Array, forget: Callable[[Any], object], shadow: Array | None = None) -> None:
        """`shadow` is laid out as `root` is, and becomes the block's own."""
        self._root = weakref.ref(root, forget)
        known = format_of(root.dtype)
        assert known
        self.component = known.component
        self._geometry = root.shape, root.strides
        extents = [(size - 1) * stride for size, stride in zip(root.shape, root.strides, strict=True)]
        self._root_offset = -sum(extent for extent in extents if extent < 0)
        self._start = _address(root) - self._root_offset
        self._bytes = sum(map(abs, extents)) + root.itemsize if root.size else 0
        self._scale = wide_dtype(root.dtype).itemsize // root.itemsize
        self._shadow: Array = np.zeros(self._bytes * self._scale, np.uint8) if shadow is None else memory_of(shadow)
        # The program's own bits at the last write that the hooks saw. They show any other write.
        # A large array has digests in their place, until a part of it is read or written.
        self._digests = digests_of(root) if is_large(root) else None
        self._seen: Array = np.zeros(0 if self._digests else self._bytes, np.uint8)
        # Views of the two in the root's own shape, which most calls ask for.
        self._whole_shadow = self._mirror(root, self._shadow, wide_dtype(root.dtype), self._scale, 1)
        self._whole_seen = np.empty(0, root.dtype)
        if not self._digests:
            self._whole_seen = self._mirror(root, self._seen, root.dtype, 1, 1)
            self._whole_seen[...] = root
        self.node = UNRECORDED
        # After a write to a part: the node of each element, and that write.
        self._nodes: Array | None = None
        self.last_write = Call("write", Kind.MOVE)
        # The nodes of the views that were taken since the last write.
        self.views: dict[object, int] = {}
        # If the memory belongs to a library's object: what passes a write, given its node, on to that object's twin.
        self.on_write: Callable[[int], None] | None = None

    def key(self, array: Array) -> tuple[Any, ...]:
        offset = self._root_offset if array is self._root() else _address(array) - self._start
        return offset if array.size else 0, array.shape, array.strides

    def is_current(self, root: Array) -> bool:
        """`resize` moves an array's memory."""
        return (root.shape, root.strides) == self._geometry or (
            root.nbytes == self._bytes and _address(root) == self._start
        )

    def shadow(self, array: Array) -> Array:
        if self._is_whole(array):
            return self._whole_shadow.view()
        return self._mirror(array, self._shadow, wide_dtype(array.dtype), self._scale, 1)

    def seen(self, array: Array) -> Array:
        """Ask for this before the program writes to a part of the block, or its neighbours would seem changed too."""
        if self._digests:
            root = _root_of(array)
            self._seen, self._digests = copy_as_seen(root, self._digests), None
            self._whole_seen = np.ndarray(self._geometry[0], self._whole_seen.dtype, self._seen, 0, self._geometry[1])
        return self._whole_seen if self._is_whole(array) else self._mirror(array, self._seen, array.dtype, 1, 1)

    def is_unchanged(self, array: Array) -> bool:
        if self._digests and self._is_all_of_it(array):
            return digests_of(array) == self._digests
        return same_bits(array, self.seen(array))

    def remember(self, array: Array) -> None:
        if self._digests and self._is_all_of_it(array):
            self._digests = digests_of(array)
        else:
            self.seen(array)[...] = array

    def nodes(self, array: Array) -> Array:
        if self._nodes is None:
            self._nodes = np.full(self._bytes // self.component.itemsize, self.node, _NODE)
        return self._mirror(array, self._nodes, _NODE, _NODE.itemsize, self.component.itemsize)

    @property
    def has_parts(self) -> bool:
        return self._nodes is not None

    def covers(self, array: Array) -> bool:
        return array.nbytes == self._bytes and 0 not in array.strides

    def written(self, array: Array, node: int) -> None:
        if self.covers(array) or (node == UNRECORDED == self.node and not self.has_parts):
            self.node, self._nodes = node, None
        else:
            self.nodes(array)[...] = node
        self.views = {self.key(array): node}
        if self.on_write:
            self.on_write(node)

    def element_written(self, array: Array, index: Any, node: int) -> None:
        if node != UNRECORDED or self.node != UNRECORDED or self.has_parts:
            self.nodes(array)[index] = node
        self.views = {}
        if self.on_write:
            self.on_write(node)

    def viewed(self, view: Array, node: int) -> None:
        if len(self.views) >= _REMEMBERED_VIEWS:
            self.views.pop(next(iter(self.views)), None)
        self.views[self.key(view)] = node

    def _is_all_of_it(self, array: Array) -> bool:
        return array.nbytes == self._bytes and is_large(array)

    def _is_whole(self, array: Array) -> bool:
        same_layout = (array.shape, array.strides) == self._geometry
        return same_layout and array is self._root() and array.dtype is self._whole_seen.dtype

    def _mirror(self, array: Array, buffer: Array, dtype: np.dtype[Any], times: int, over: int) -> Array:
        offset, shape, strides = self.key(array)
        if times != over:
            offset, strides = offset * times // over, [stride * times // over for stride in strides]
        return np.ndarray(shape, dtype, buffer, offset, strides) if array.size else np.empty(shape, dtype)


class Memory:
    """`adopt` gives the shadow of an array that has none. It is told which nodes an unseen write has lost."""

    def __init__(self, recorder: ShadowRecorder, adopt: Callable[[Array, list[int] | None], Tracked]) -> None:
        self._recorder = recorder
        self._adopt = adopt
        self._blocks: dict[int, Block] = {}

    def find(self, array: Array) -> Block | None:
        root = _root_of(array)
        block = self._blocks.get(id(root))
        return block if block is not None and block.is_current(root) else None

    def block(self, array: Array) -> Block:
        """Its shadow may be out of date, which `read` would notice."""
        if block := self.find(array):
            return block
        root = _root_of(array)
        resized = self._blocks.get(id(root))
        # The same memory, read as another dtype, has lost its shadow.
        owner = resized or (
            self.find(root.base) if isinstance(root.base, np.ndarray) and _has_format(root.base) else None
        )
        value, node = self._adopt(root, [owner.node] if owner else None)
        return self.write(root, value.shadow, node, is_spare=True)

    def read(self, array: Array) -> tuple[Array, int]:
        """The shadow, which shares memory as the array does, and its node."""
        block = self.block(array)
        if not block.is_unchanged(array):
            value, node = self._adopt(array, [self.node_of(block, array)])
            self.write(array, value.shadow, node)
        return block.shadow(array), self.node_of(block, array)

    def tracked(self, array: Array) -> Tracked:
        shadow, node = self.read(array)
        return Tracked(value_of(array, shadow), node)

    def write(self, array: Array, shadow: Array | float, node: int, is_spare: bool = False) -> Block:
        """`array` has new values. If nothing else holds on to `shadow`, it `is_spare`, and need not be copied."""
        taken = None
        if (block := self.find(array)) is not None:
            block.remember(array)
        else:
            root = _root_of(array)
            if is_spare and isinstance(shadow, np.ndarray) and _can_serve(shadow, array, root):
                taken = shadow
            block = self._blocks[id(root)] = Block(root, functools.partial(self._blocks.pop, id(root)), taken)
            if array.size != root.size:
                block.shadow(root)[...] = value_of(root).shadow
            block.node = node
        if taken is None:
            block.shadow(array)[...] = shadow
        block.written(array, node)
        return block

    def node_of(self, block: Block, array: Array) -> int:
        if not self._recorder.recording:
            return UNRECORDED
        node = block.views.get(block.key(array))
        if node is None and block.has_parts and array.size:
            parts = np.unique(block.nodes(array)).tolist()
            node = parts[0]
            if len(parts) > 1:
                call = block.last_write._replace(kind=Kind.MOVE if len(parts) <= FEW_PARTS else Kind.COMPUTE)
                node = self._recorder.add(call, value_of(array, block.shadow(array)), parts)
            block.viewed(array, node)
        return block.node if node is None else node


def _can_serve(shadow: Array, array: Array, root: Array) -> bool:
    """Whether `shadow` has memory of its own, in the order of the memory that `array` and `root` both cover."""
    if not (is_large(array) and is_large(root) and (array.size, array.nbytes) == (root.size, root.nbytes)):
        return False
    same_order = shadow.flags.c_contiguous if array.flags.c_contiguous else shadow.flags.f_contiguous
    same_form = shadow.shape == array.shape and shadow.dtype == wide_dtype(array.dtype)
    return same_order and same_form and shadow.flags.owndata and shadow.flags.writeable


def _has_format(array: Array) -> bool:
    return format_of(array.dtype) is not None


def _root_of(array: Array) -> Array:
    """The array that owns the memory, as far as it holds numbers of the same format."""
    root, base = array, array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            # A mapped file may be far larger than the memory, so only the parts that are used get a shadow.
            if isinstance(base, np.memmap) or not _same_numbers(base.dtype, array.dtype):
                break
            root = base
        # `as_strided` puts an object of its own between two arrays.
        base = base.base if isinstance(base, np.ndarray) or type(base).__name__ == "DummyArray" else None
    return root


@functools.cache
def _same_numbers(first: np.dtype[Any], second: np.dtype[Any]) -> bool:
    formats = format_of(first), format_of(second)
    return bool(formats[0] and formats[1] and formats[0].component is formats[1].component)


def _address(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
