"""Where in the user's program an op comes from: the source line, the module, and the phase of training."""

import os
import sys
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from types import FrameType
from typing import Any, NamedTuple

import torch

from repro_audit.worker.user_code import is_users, shown

REMEMBERED_NODES = 20_000
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_OPTIMISERS = os.path.dirname(torch.optim.__file__) + os.sep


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
        if (node := torch._C._current_autograd_node()) is not None:
            return self._forward.get(node._sequence_nr(), place)._replace(phase="backward")
        self.remember((torch._C._autograd._get_sequence_nr() - 1,), place)
        return place

    def remember(self, autograd_nodes: Iterable[int], place: Place) -> None:
        for number in autograd_nodes:
            self._forward.setdefault(number, place)
            if len(self._forward) > REMEMBERED_NODES:
                self._forward.popitem(last=False)

    def _from_stack(self) -> Place:
        source = phase = ""
        inner = outer = None
        frame: FrameType | None = sys._getframe(3)
        while frame is not None:
            code = frame.f_code
            if code is _MODULE_CALL:
                inner, outer = inner or frame, frame
            elif source:
                pass
            elif is_users(code.co_filename):
                source = f"{shown(code.co_filename)}:{frame.f_lineno}"
            elif code.co_filename.startswith(_OPTIMISERS):
                phase = "optimizer"
            frame = frame.f_back
        module = self.path(outer.f_locals["self"], inner.f_locals["self"]) if inner and outer else ""
        return Place(source, module, phase)

    def path(self, root: Any, module: Any) -> str:
        """Its name within the outermost module that is running. That one goes by its class."""
        names = self._names.get(root) if isinstance(root, Hashable) else {}
        if names is None:
            # A bare number says little, so the members of a Sequential keep its name.
            names = self._names[root] = {
                id(child): f"{type(root).__name__}.{name}" if name.isdigit() else name
                for name, child in root.named_modules()
            }
        return names.get(id(module)) or type(module).__name__
