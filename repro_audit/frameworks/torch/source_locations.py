"""Where in the user's program an op comes from: the source line, the module, and the phase of training."""

import functools
import os
import sys
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

import torch

from repro_audit import worker
from repro_audit.worker.user_code import is_users, shown

REMEMBERED_NODES = 20_000
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_OPTIMISERS = os.path.dirname(torch.optim.__file__) + os.sep
# The code that calls the workload. Nothing below it on the stack matters.
_TARGETS = os.path.join(os.path.dirname(worker.__file__), "targets", "")
_OTHER, _USER, _MODULE, _OPTIMISER, _TARGET = range(5)
_current_node, _next_node_number = torch._C._current_autograd_node, torch._C._autograd._get_sequence_nr


class Place(NamedTuple):
    source: str
    module: str
    phase: str


class Places:
    def __init__(self) -> None:
        self._names: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()
        # An op in the backward pass is put down to the forward op whose gradient it computes.
        self._forward: OrderedDict[int, Place] = OrderedDict()

    def here(self) -> Place:
        place = self._from_stack()
        if (node := _current_node()) is not None:
            source, module, _ = self._forward.get(node._sequence_nr(), place)
            return _place(source, module, "backward")
        if (number := _next_node_number() - 1) not in self._forward:
            self.remember((number,), place)
        return place

    def remember(self, autograd_nodes: Iterable[int], place: Place) -> None:
        for number in autograd_nodes:
            self._forward.setdefault(number, place)
            if len(self._forward) > REMEMBERED_NODES:
                self._forward.popitem(last=False)

    def _from_stack(self) -> Place:
        phase = ""
        user = inner = outer = None
        frame: FrameType | None = sys._getframe(3)
        while frame is not None:
            code = frame.f_code
            if not (role := _role(code.co_filename)):
                pass
            elif code is _MODULE_CALL:
                inner, outer = inner or frame, frame
            elif role == _USER:
                user = user or frame
            elif role == _TARGET:
                break
            elif role == _OPTIMISER and not user:
                phase = "optimizer"
            frame = frame.f_back
        module = self.path(outer.f_locals["self"], inner.f_locals["self"]) if inner and outer else ""
        return _place_at(user.f_code.co_filename, user.f_lineno, module, phase) if user else _place("", module, phase)

    def path(self, root: Any, module: Any) -> str:
        """Its name within the outermost module that is running. That one goes by its class."""
        names = self._names.get(root) if type(root).__hash__ is not None else {}
        if names is None:
            # A bare number says little, so the members of a Sequential keep its name.
            names = self._names[root] = {
                id(child): f"{type(root).__name__}.{name}" if name.isdigit() else name
                for name, child in root.named_modules()
            }
        return names.get(id(module)) or type(module).__name__


_place = functools.lru_cache(maxsize=4096)(Place)


@functools.lru_cache(maxsize=4096)
def _place_at(filename: str, line: int, module: str, phase: str) -> Place:
    return Place(f"{shown(filename)}:{line}", module, phase)


@functools.cache
def _role(filename: str) -> int:
    if is_users(filename):
        return _USER
    if filename == _MODULE_CALL.co_filename:
        return _MODULE
    return _OPTIMISER if filename.startswith(_OPTIMISERS) else _TARGET if filename.startswith(_TARGETS) else _OTHER
