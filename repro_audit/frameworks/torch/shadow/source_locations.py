"""Where an op comes from: the user's line, the library's line, the module, and the phase of training."""

import functools
import os
import re
import sys
from collections import OrderedDict
from types import FrameType
from typing import Any

import torch

from repro_audit.frameworks.torch.source_locations import REMEMBERED_NODES, Places
from repro_audit.protocol.shadow import Place
from repro_audit.worker.shadow.source_locations import line_of, source_of
from repro_audit.worker.user_code import is_plumbing, is_users

_TORCH = os.path.dirname(torch.__file__) + os.sep
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_MODULE_CAST = torch.nn.Module._apply.__code__
# These only pass an op on, so their lines say nothing about it.
_WRAPPERS = ("_", "functional.py", "overrides.py", "autograd", "utils", "nn/functional.py", "nn/modules/module.py")
_SKIPPED, _USER, _LIBRARY, _TORCH_LAYER, _OPTIMISER = range(5)


class ShadowPlaces:
    def __init__(self) -> None:
        self._names = Places()
        # An op in the backward pass is put down to the forward op whose gradient it computes.
        self._forward: OrderedDict[int, Place] = OrderedDict()

    def here(self) -> Place:
        if (node := torch._C._current_autograd_node()) is not None:
            # A backward function that the user wrote has lines of its own.
            own = isinstance(node, torch.autograd.function.BackwardCFunction)
            forward = None if own else self._forward.get(node._sequence_nr())
            return (forward or self._from_stack())._replace(phase="backward")
        place = self._from_stack()
        self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        if len(self._forward) > REMEMBERED_NODES:
            self._forward.popitem(last=False)
        return place

    def _from_stack(self) -> Place:
        user = library = layer = inner = outer = None
        phase = ""
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            code = frame.f_code
            if code is _MODULE_CALL:
                inner, outer = inner or frame, frame
            elif user is None and (role := _role(code.co_filename)):
                if role == _USER:
                    user = frame
                elif role == _LIBRARY:
                    library = library or frame
                elif role == _OPTIMISER:
                    library, phase = library or frame, "optimizer"
                else:
                    layer = layer or frame
            frame = frame.f_back
        module = self._names.path(outer.f_locals["self"], inner.f_locals["self"]) if inner and outer else ""
        library = library or layer
        return Place(line_of(user) if user else "", line_of(library) if library else "", module, phase)


def place_of_node(node: Any, phase: str) -> Place | None:
    """The place of a node of an FX graph, if its stack was recorded."""
    frames = [(file, int(line)) for file, line in _FRAME.findall(node.meta.get("stack_trace") or "")]
    inner = ""
    for filename, line in reversed(frames):
        if _role(filename) == _USER:
            return Place(source_of(filename, line), inner, "", phase)
        inner = inner or (source_of(filename, line) if _role(filename) else "")
    return Place("", inner, "", phase) if frames else None


def label_of(tensor: object) -> str:
    """The name of the buffer or parameter that `Module.to` is converting, if that is what `tensor` is."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(10):
        if frame is None:
            break
        if frame.f_code is _MODULE_CAST:
            module = frame.f_locals["self"]
            for kind, members in (("buffer", module._buffers), ("parameter", module._parameters)):
                if name := next((name for name, member in members.items() if member is tensor), None):
                    return f"{kind} `{name}` of {type(module).__name__}"
            break
        frame = frame.f_back
    return ""


@functools.cache
def _role(filename: str) -> int:
    if is_users(filename):
        return _USER
    if not filename.startswith(_TORCH):
        return _SKIPPED if is_plumbing(filename) or filename.endswith("/contextlib.py") else _LIBRARY
    inside = filename.removeprefix(_TORCH)
    return _SKIPPED if inside.startswith(_WRAPPERS) else _OPTIMISER if inside.startswith("optim") else _TORCH_LAYER
