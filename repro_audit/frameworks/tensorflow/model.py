"""Keras files and SavedModel folders."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from repro_audit.errors import AuditError, require
from repro_audit.frameworks.tensorflow import intercept
from repro_audit.profiles.settings import Settings
from repro_audit.storage.tensor import Array
from repro_audit.worker.models import Model, port

SIGNATURE = "serving_default"


def load_keras(path: Path) -> Model:
    try:
        model = require("keras", "a .keras model").saving.load_model(path, compile=False)
        inputs = model.inputs
    except (ValueError, TypeError, AttributeError, OSError, KeyError) as error:
        raise AuditError(f"{path} did not load as a Keras model with known inputs: {str(error)[:600]}") from None
    structure = getattr(model, "_inputs_struct", inputs[0] if len(inputs) == 1 else inputs)

    def call(feed: dict[str, Array]) -> object:
        return model(tf.nest.map_structure(lambda x: tf.constant(feed[x.name]), structure), training=False)

    return Model([port(x.name, str(x.dtype), x.shape) for x in inputs], call)


def load_saved_model(path: Path, settings: Settings, rebuild: bool) -> tuple[Model, bool]:
    """The model, and whether its graph was rebuilt op by op, which lets the emulations in."""
    try:
        loaded = tf.saved_model.load(str(path))
    except Exception as error:
        raise AuditError(f"{path} did not load as a SavedModel: {str(error)[:600]}") from None
    names = list(loaded.signatures)
    if SIGNATURE not in names and len(names) != 1:
        raise AuditError(f"{path} has no {SIGNATURE} signature. It has: {', '.join(names) or 'none'}.")
    signature = loaded.signatures[SIGNATURE if SIGNATURE in names else names[0]]
    specs = signature.structured_input_signature[1]
    ports = [
        port(name, spec.dtype.name, None if spec.shape.rank is None else spec.shape) for name, spec in specs.items()
    ]

    rebuilt = _rebuilt(signature) if rebuild or settings.get("compile") is False else None
    function = rebuilt or signature
    if rebuilt or settings.get("compile"):
        function = tf.function(function, jit_compile=bool(settings.get("compile")), autograph=False)

    def call(feed: dict[str, Array], keeps_variables_alive: object = loaded) -> object:
        return function(**{name: tf.constant(values) for name, values in feed.items()})

    return Model(ports, call), rebuilt is not None


def _rebuilt(signature: Any) -> Callable[..., Any] | None:
    """A function that makes the signature's ops anew. None if some are inside loops or branches."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    frozen = convert_variables_to_constants_v2(signature, lower_control_flow=False, aggressive_inlining=True)
    operations = frozen.graph.get_operations()
    if any(attr.HasField("func") or attr.list.func for op in operations for attr in op.node_def.attr.values()):
        return None

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def make(**inputs: Any) -> Any:
        values = {x.name: given for x, given in zip(frozen.inputs, tf.nest.flatten(inputs), strict=True)}
        for op in operations:
            if op.outputs and op.outputs[0].name not in values:
                copy = intercept.copy_of(op, [values[x.name] for x in op.inputs])
                values |= zip((x.name for x in op.outputs), intercept.handled_outputs(copy), strict=True)
        return tf.nest.pack_sequence_as(signature.structured_outputs, [values[x.name] for x in frozen.outputs])

    return lambda **inputs: make.get_concrete_function(**inputs)(**inputs)
