"""Where an op comes from: the user's line, the library's line, the Keras layer, and the phase of training."""

import functools
import os
import sys
from types import FrameType
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.util import tf_stack

from repro_audit.protocol.shadow import Place
from repro_audit.worker.shadow.source_locations import source_of
from repro_audit.worker.user_code import is_plumbing, is_users

# The attribute of a Keras layer or op that holds the user's line that made it.
MADE_AT = "_repro_audit_made_at"
_TENSORFLOW = os.path.dirname(tf.__file__) + os.sep
_CONVERTED = "__autograph_generated_file"
# These only pass an op on, so their lines say nothing about it.
_WRAPPERS = (
    *(f"/keras/src/{part}" for part in ("backend", "ops", "utils", "tree", "layers/layer.py")),
    "/contextlib.py",
)
_LAYER_CALLS = ("Layer.__call__", "Operation.__call__")
# These call layers that the user put together earlier, on other lines.
_CONTAINERS = ("Function._run_through_graph", "Sequential.call")
_BACKWARD = ("imperative_grad", "_GradientsHelper")


class Source(NamedTuple):
    place: Place = Place()
    # That of the running layer or optimiser. Keras adds it in an op of its own, which does not name it.
    epsilon: float | None = None
    # Of a constant in a graph: the Python number or the array that it was made from.
    value: Any = None


def source_here() -> Source:
    user = inner = module = phase = made_at = ""
    epsilon = layer = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        filename, name = frame.f_code.co_filename, frame.f_code.co_qualname
        if name in _LAYER_CALLS:
            layer = frame.f_locals["self"]
            made_at = made_at if user else getattr(layer, MADE_AT, "")
            if not module:
                module, epsilon = getattr(layer, "path", None) or layer.name, getattr(layer, "epsilon", None)
        elif name in _CONTAINERS:
            user = user or getattr(layer, MADE_AT, "")
        elif name in _BACKWARD:
            phase = "backward"
        elif name == "BaseOptimizer.apply":
            optimiser = frame.f_locals["self"]
            phase, epsilon = "optimizer", getattr(optimiser, "epsilon", None)
            user = user or getattr(optimiser, MADE_AT, "")
        elif not (user or _passes_ops_on(filename)):
            line = frame.f_lineno
            if _CONVERTED in filename:
                filename, line = _original_line(filename, line)
            if filename and is_users(filename):
                user = source_of(filename, line)
            elif filename:
                inner = inner or source_of(filename, line)
        frame = frame.f_back
    return Source(Place(user, inner, module, phase, made_at), epsilon if type(epsilon) is float else None)


def _original_line(filename: str, line: int) -> tuple[str, int]:
    """AutoGraph runs a rewritten copy of the function."""
    lines = tf_stack._source_mapper_stacks[tf_stack._get_thread_key()][-1].get_effective_source_map()
    original: tuple[str, int] = lines.get((filename, line), ("", 0))[:2]
    return original


@functools.cache
def _passes_ops_on(filename: str) -> bool:
    return is_plumbing(filename) or filename.startswith(_TENSORFLOW) or any(part in filename for part in _WRAPPERS)
