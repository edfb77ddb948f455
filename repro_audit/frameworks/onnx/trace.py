"""Traces ONNX Runtime by the nodes that are left after its fusions.

Making a node's output an output of the model would stop those fusions. So the workload's own session runs untouched,
and the optimised graph is then run again, node by node.
"""

import functools
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from repro_audit.errors import require
from repro_audit.protocol.digests import short_hex
from repro_audit.protocol.job import MARKER
from repro_audit.protocol.trace import Output, Step
from repro_audit.storage.tensor import Array, Tensor
from repro_audit.storage.values import as_tensor
from repro_audit.worker.trace.recorder import Recorder
from repro_audit.worker.trace.repro_source import save_source
from repro_audit.worker.trace.step_facts import Reruns, Seen, args_text, short_digest, specials
from repro_audit.worker.user_code import users_line

onnx = require("onnx", "tracing ONNX Runtime")

from repro_audit.frameworks.onnx.graphs import Graph, inputs_of, options_like  # noqa: E402

_MOVES = frozenset(
    """
    ReorderInput ReorderOutput Transpose Reshape Flatten Squeeze Unsqueeze Identity Cast Concat Split Slice Gather
    Expand Pad Where Shape Constant ConstantOfShape MaxPool Relu
    """.split()  # noqa: SIM905
)
# A replay keeps this many of the values that both runs have, for float64 reruns to start from.
_KEPT_FOR_RERUNS = 256


class Tracer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def watch(self, session: Any, model: Any, disabled: set[str]) -> None:
        shadow = _Shadow(self._recorder, session, model, disabled)
        session.run = functools.partial(shadow.run, session.run)


class _Shadow:
    def __init__(self, recorder: Recorder, session: Any, model: Any, disabled: set[str]) -> None:
        self._recorder = recorder
        self._session = session
        self._model = model if isinstance(model, bytes) else os.path.abspath(model)
        self._disabled = disabled
        self._by_node = not recorder.options.coarse
        self._weight_digests: dict[str, str] = {}

    def run(self, run: Callable[..., Any], output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        results = run(output_names, input_feed, run_options)
        names = list(output_names or (arg.name for arg in self._session.get_outputs()))
        source = users_line()
        feed = {name: np.asarray(x.numpy() if isinstance(x, ort.OrtValue) else x) for name, x in input_feed.items()}
        with self._recorder.session.suspend_hooks():
            values = self._try_nodes(feed, source) if self._by_node else None
            if values is not None and self._recorder.options.follow:
                return [values[name] for name in names]
            if values is None or any(
                _digests([values[name]]) != _digests([x]) for name, x in zip(names, results, strict=True)
            ):
                self._give_up("gave other bits" if values else "")
                given = _tensors(list(feed.values()))
                step = Step("InferenceSession.run", source, kind="fused")
                self._recorder.add(step, list(map(Seen, _digests(given))), _tensors(results), lambda: specials(given))
        return results

    @functools.cached_property
    def _original(self) -> Graph:
        return Graph(onnx.load_from_string(self._model) if isinstance(self._model, bytes) else onnx.load(self._model))

    @functools.cached_property
    def _optimised(self) -> Graph:
        with tempfile.TemporaryDirectory(dir=os.environ[MARKER]) as folder:
            options = options_like(self._session)
            options.optimized_model_filepath = f"{folder}/model.onnx"
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
            ort.InferenceSession(self._model, options, self._providers(), disabled_optimizers=self._disabled)
            return Graph(onnx.load(options.optimized_model_filepath))

    def _providers(self) -> list[Any]:
        options = self._session.get_provider_options()
        return [(name, options[name]) for name in self._session.get_providers()]

    def _try_nodes(self, feed: dict[str, Array], source: str) -> dict[str, Array] | None:
        try:
            return self._run_nodes(feed, source)
        except OSError:
            raise
        except Exception as error:  # sequences, maps, custom ops, and dtypes that NumPy lacks
            self._give_up(f"failed ({str(error)[:100]})")
            return None

    def _give_up(self, why: str) -> None:
        if why:
            self._recorder.session.notes.append(
                f"Running an ONNX model node by node {why}, so it is traced as one step."
            )
        self._by_node = False

    def _run_nodes(self, feed: dict[str, Array], source: str) -> dict[str, Array]:
        graph, options = self._optimised, self._recorder.options
        values = dict(feed)
        shared: dict[str, Array] = {}
        uses = Counter(name for node in graph.nodes for name in inputs_of(node))
        uses.update(output.name for output in graph.model.graph.output)
        for node in graph.nodes:
            step = Step(node.op_type, source, node.name, "move" if node.op_type in _MOVES else "compute")
            made = self._run_node(node, step, values, feed | shared)
            values |= made
            if (options.follow or options.extract) and self._recorder.in_step(step):
                shared = dict([*shared.items(), *made.items()][-_KEPT_FOR_RERUNS:])
            for name in inputs_of(node):
                uses[name] -= 1
                if not uses[name]:
                    values.pop(name, None)
        return {
            name: onnx.numpy_helper.to_array(graph.weights[name])
            for name in uses
            if uses[name] and name in graph.weights
        } | values

    def _run_node(
        self, node: Any, step: Step, values: Mapping[str, Array], shared: Mapping[str, Array]
    ) -> dict[str, Array]:
        graph, names = self._optimised, list(filter(None, node.output))
        feed = {name: values[name] for name in inputs_of(node) if name in values}
        step.random = "Random" in node.op_type
        attributes = sorted(f"{a.name}={_attribute_text(a)}" for a in node.attribute)
        weights = [self._weight_digest(name) for name in inputs_of(node) if name not in feed]
        step.args = args_text(
            ", ".join((node.domain, *(f"{x.dtype}{list(x.shape)}" for x in feed.values()), *attributes, *weights))
        )
        operands = _tensors(list(feed.values()))
        inputs = list(map(Seen, _digests(operands)))

        options = options_like(self._session)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        model = graph.part([node], feed, names).SerializeToString()
        results = ort.InferenceSession(model, options, self._providers()).run(None, feed)
        tensors = _tensors(results)
        step.outputs = [
            Output(short_digest(x), x.dtype.name, x.shape, name if name in self._original_names else "", _unordered(x))
            for name, x in zip(names, tensors, strict=True)
        ]
        if folder := self._recorder.wanted(step, inputs):
            self._save(folder, node, shared)
        reruns = Reruns(lambda: _tensors(self._original.in_float64(names, shared)))
        replacements = self._recorder.add(step, inputs, tensors, lambda: specials(operands), reruns)
        made = dict(zip(names, results, strict=True))
        return made | {name: new for name, new in zip(names, replacements, strict=False) if new is not None}

    @functools.cached_property
    def _original_names(self) -> set[str]:
        """The runtime numbers the values that it adds, so the same name may mean another value in another run."""
        return {name for node in self._original.nodes for name in node.output}

    def _weight_digest(self, name: str) -> str:
        if name not in self._weight_digests:
            # It goes into the step's arguments, which are the same text under every kind of digest.
            tensors = _tensors([onnx.numpy_helper.to_array(self._optimised.weights[name])])
            self._weight_digests[name] = "".join(short_hex(tensor.raw()) for tensor in tensors)
        return self._weight_digests[name]

    def _save(self, folder: Path, node: Any, known: Mapping[str, Array]) -> None:
        """The part of the original model that this node stands for, so that the fusions can happen again."""
        outputs = list(node.output)
        for later in self._optimised.nodes:
            if not self._original_names.issuperset(outputs) and not set(outputs).isdisjoint(later.input):
                outputs = list(later.output)
        nodes, feed = self._original.leading_to(outputs, known)
        onnx.save(self._original.part(nodes, feed, outputs), folder / "model.onnx")
        np.savez(folder / "inputs.npz", *feed.values())
        body = f"""inputs = dict(zip({list(feed)!r}, np.load(HERE / "inputs.npz").values()))
return onnx_session(HERE / "model.onnx").run(None, inputs)"""
        save_source(folder, "onnx", "import numpy as np", body)


def _tensors(values: list[Any]) -> list[Tensor]:
    return [tensor for value in values if (tensor := as_tensor(value)) is not None]


def _digests(values: list[Any]) -> list[str]:
    return [short_digest(tensor) for tensor in _tensors(values)]


def _unordered(tensor: Tensor) -> str:
    """The sums of the elements' bits and of their squares, which the zeros that pad a blocked layout leave alone."""
    if tensor.dtype.kind != "float":
        return ""
    bits = tensor.read(0, tensor.size).view(f"u{tensor.dtype.itemsize}").astype(np.uint64)
    return f"{bits.sum():x}.{np.square(bits).sum():x}"


def _attribute_text(attribute: Any) -> str:
    value = onnx.helper.get_attribute_value(attribute)
    return args_text(repr(value.SerializeToString() if hasattr(value, "SerializeToString") else value))
