"""Makes one step of each replay of a CUDA graph. While a graph is captured nothing runs, so nothing is digested."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from repro_audit.frameworks.torch.dispatch import hide_functions_from_dynamo, unhooked
from repro_audit.frameworks.torch.trace.steps import Steps
from repro_audit.protocol.trace import Step


class _View(NamedTuple):
    """A tensor, in a form that does not keep its memory from being freed and reused."""

    storage: weakref.ref[Any]
    dtype: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Capture:
    """What a graph reads that it did not make, and what it writes."""

    def __init__(self) -> None:
        self.read: dict[_View, None] = {}
        self.written: dict[_View, None] = {}
        self._made: weakref.WeakSet[Any] = weakref.WeakSet()

    def add(self, read: Iterable[Any], written: Iterable[Any]) -> None:
        self.read |= dict.fromkeys(_view_of(x) for x in read if x.untyped_storage() not in self._made)
        for x in written:
            self.written[_view_of(x)] = None
            self._made.add(x.untyped_storage())


def watch_cuda_graphs(steps: Steps, may_record: Callable[[], bool], graph_class: Any = torch.cuda.CUDAGraph) -> None:
    begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay

    @functools.wraps(begin)
    def begin_capture(graph: Any, *args: Any, **kwargs: Any) -> None:
        steps.finish()
        with steps.recorder.lock:
            # Asking whether a batch has arrived would end the capture.
            steps.recorder.fetch(True)
        # This runs ops of its own, to set up the random number generator.
        with steps.as_one_step():
            begin(graph, *args, **kwargs)
        steps.capture = graph._repro_audit_capture = _Capture()

    @functools.wraps(end)
    def end_capture(graph: Any, *args: Any, **kwargs: Any) -> None:
        try:
            with steps.as_one_step():
                end(graph, *args, **kwargs)
        finally:
            steps.capture = None
            # Ops on the host did run.
            steps.memory.forget_digests()

    @functools.wraps(replay)
    def replay_as_step(graph: Any) -> None:
        capture = getattr(graph, "_repro_audit_capture", None)
        if capture is None or not may_record():
            replay(graph)
            steps.memory.forget_digests()
            return

        def run() -> None:
            replay(graph)
            # It may also hold kernels that the capture could not see.
            steps.memory.forget_digests()

        source, module, phase = steps.places.here()
        step = Step("CUDA graph", source, module, "fused", phase)
        with steps.as_one_step():
            steps.run(step, _alive(capture.read), run, lambda _: _alive(capture.written), in_place=True)

    graph_class.capture_begin, graph_class.capture_end, graph_class.replay = begin_capture, end_capture, replay_as_step
    hide_functions_from_dynamo(begin_capture, end_capture, replay_as_step)


def _view_of(x: Any) -> _View:
    return _View(weakref.ref(x.untyped_storage()), x.dtype, x.storage_offset(), tuple(x.shape), x.stride())


def _alive(views: dict[_View, None]) -> list[Any]:
    """The tensors that the program still has. The memory of the others is scratch space."""
    tensors = []
    with unhooked():
        for view in list(views):
            if (storage := view.storage()) is None:
                del views[view]
            elif storage.nbytes():
                empty = torch.empty(0, dtype=view.dtype, device=storage.device)
                tensors.append(empty.set_(storage, view.offset, view.shape, view.strides))
    return tensors
