"""Gives the results of each way of running a session their shadows."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort

from repro_audit.errors import require
from repro_audit.protocol.shadow import Call, Kind
from repro_audit.worker.shadow import results
from repro_audit.worker.shadow.source_locations import place_here
from repro_audit.worker.shadow.values import Tracked, Value

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host
    from repro_audit.worker.shadow.recorder import ShadowRecorder

_RUNTIME = (os.path.dirname(ort.__file__) + os.sep,)
_BINDERS = ("bind_cpu_input", "bind_ortvalue_input", "bind_input", "bind_output", "bind_ortvalue_output")
# So many of the latest results are known by identity. That covers integers, which are not handed over by digest.
_REMEMBERED = 64


class Shadows:
    def __init__(self, recorder: ShadowRecorder, host: Host) -> None:
        self.recorder, self.host = recorder, host
        self.latest: list[tuple[Any, Tracked]] = []
        recorder.finders.append(self._find)
        for name in _BINDERS:
            _remember_bindings(name)

    def watch(self, session: Any, model: Any) -> None:
        watched = _Watched(self, session, model)
        session.run = functools.partial(watched.run, session.run)
        session.run_with_ort_values = functools.partial(watched.run_with_ort_values, session.run_with_ort_values)
        session.run_with_iobinding = functools.partial(watched.run_with_iobinding, session.run_with_iobinding)

    def _find(self, value: Any) -> Tracked | None:
        """Only while the program has not written to the array."""
        for array, tracked in self.latest:
            if array is value and array.tobytes() == tracked.value.actual.tobytes():
                return tracked
        return None


class _Watched:
    def __init__(self, shadows: Shadows, session: Any, model: Any) -> None:
        self._shadows = shadows
        self._names = [output.name for output in session.get_outputs()]
        self._lock = threading.Lock()
        self._replay = None
        # Now, since the program may delete the file before it runs the session.
        try:
            with shadows.host.suspend_hooks():
                onnx = require("onnx", "a shadow of ONNX Runtime")
                from repro_audit.frameworks.onnx.shadow.replay import Replay

                loaded = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
                self._replay = Replay(shadows.recorder, loaded, session.get_providers())
        except Exception as error:  # such as a model in ONNX Runtime's own format
            self._note(error)

    def run(self, run: Callable[..., Any], output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        returned = run(output_names, input_feed, run_options)
        self._attach(input_feed, output_names or self._names, returned)
        return returned

    def run_with_ort_values(
        self, run: Callable[..., Any], output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> Any:
        return self.run(run, output_names, input_dict_ort_values, run_options)

    def run_with_iobinding(self, run: Callable[..., Any], iobinding: Any, run_options: Any = None) -> None:
        inputs, outputs = (vars(iobinding).get(f"_shadowed_{side}", {}) for side in ("inputs", "outputs"))
        # An output may be bound to an input's memory.
        feed = {name: np.array(_array_of(value)) for name, value in inputs.items() if value is not None}
        run(iobinding, run_options)
        self._attach(feed, list(outputs), iobinding.get_outputs())

    def _attach(self, feed: Mapping[str, Any], names: Sequence[str], returned: Sequence[Any]) -> None:
        shadows, recorder = self._shadows, self._shadows.recorder
        if not recorder.active or shadows.host.hooks_suspended():
            return
        place = place_here(_RUNTIME)
        with self._lock, shadows.host.suspend_hooks():
            replayed, inputs = {}, []
            try:
                if self._replay:
                    from repro_audit.frameworks.onnx.shadow.nodes import entered

                    operands = {
                        name: entered(recorder, _array_of(x), place, f"input `{name}`") for name, x in feed.items()
                    }
                    inputs = [operand.node for operand in operands.values()]
                    replayed = self._replay.run(operands, place)
            except Exception as error:  # such as a custom op, which only the program's own session has
                self._note(error)
            for name, result in zip(names, map(_array_of, returned), strict=False):
                own = replayed.get(name)
                members: list[tuple[Any, Any, Any]] = [(result, own and own.actual, own and own.shadow)]
                if isinstance(result, list) and own and len(own.actual) == len(result):
                    members = list(zip(result, own.actual, own.shadow, strict=True))
                for array, own_array, shadow in members:
                    if held := isinstance(array, np.ndarray) and results.stored(array.copy()):
                        actual, dtype = held
                        is_same = own and results.describes(Value(own_array.view(dtype.storage), dtype, shadow), actual)
                        call = Call("InferenceSession.run", Kind.COPY, place._replace(module=name))
                        call = results.unlike_its_graph(call) if own and not is_same else call
                        nodes = [own.node] if own else inputs
                        tracked = results.record(recorder, call, actual, dtype, shadow if is_same else None, nodes)
                        recorder.leave(tracked, place)
                        shadows.latest = [*shadows.latest[-_REMEMBERED:], (array, tracked)]

    def _note(self, error: Exception) -> None:
        note = f"An ONNX model could not be run node by node, so its results have no shadows: {str(error)[:200]}"
        self._shadows.host.notes += [note] * (note not in self._shadows.host.notes)


def _array_of(value: Any) -> Any:
    if isinstance(value, ort.OrtValue):
        return value.numpy() if value.is_tensor() else None
    return value


def _remember_bindings(method: str) -> None:
    bind = getattr(ort.IOBinding, method)

    @functools.wraps(bind)
    def remembering(binding: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        bound = vars(binding).setdefault("_shadowed_outputs" if method.endswith("output") else "_shadowed_inputs", {})
        # What a raw pointer holds is not read.
        bound[name] = (*args, *kwargs.values())[0] if method.endswith(("cpu_input", "ortvalue_input")) else None
        return bind(binding, name, *args, **kwargs)

    setattr(ort.IOBinding, method, remembering)
