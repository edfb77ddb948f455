"""Finds where in the program an op comes from, in the traceback that JAX keeps with each equation."""

import functools
import os
import re
from typing import Any

import jax
from jax.extend import source_info_util

from repro_audit.protocol.shadow import Place
from repro_audit.worker.shadow.source_locations import source_of
from repro_audit.worker.user_code import is_plumbing, is_users

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_OPTIMIZER = re.compile(r"/optax/(?!losses/)|/flax/(training/train_state|nnx/training/optimizer)\.py")
# The transformations that JAX writes into a name stack, such as `transpose(jvp(Dense_0))`.
_TRANSFORMATIONS = re.compile(r"\w+\(|\)")
_NOWHERE = Place()


def place_here() -> Place:
    """Of the op that is being called. In a backward pass, JAX gives the traceback of the forward op."""
    return place_of(source_info_util.current())


def place_of(source_info: Any, outer: Place = _NOWHERE) -> Place:
    """`outer` is the place of the call that holds the equation."""
    source, inner, in_optimizer = _lines_of(source_info.traceback)
    names = str(source_info.name_stack)
    module = ".".join(filter(None, (outer.module, *_TRANSFORMATIONS.sub("", names).split("/"))))
    phase = "backward" if "transpose(" in names else "optimizer" if in_optimizer else outer.phase
    return Place(source or outer.source, inner if source else inner or outer.inner_source, module, phase)


def _lines_of(traceback: Any) -> tuple[str, str, bool]:
    """The user's line, the line in a library such as Flax, and whether that library is an optimiser."""
    inner, in_optimizer = "", False
    for code, offset in zip(*(traceback.raw_frames() if traceback else ((), ())), strict=True):
        filename = code.co_filename
        if filename.startswith(JAX_FOLDER):
            # JAX caches a function's jaxpr, so the frames beyond this are those of the function's first caller.
            if code.co_name.startswith("trace_to_jaxpr"):
                break
        elif is_users(filename):
            return source_of(filename, traceback.code_addr2line(code, offset)), inner, in_optimizer
        elif _is_library(filename):
            inner = inner or source_of(filename, traceback.code_addr2line(code, offset))
            in_optimizer = in_optimizer or bool(_OPTIMIZER.search(filename))
    return "", inner, in_optimizer


@functools.cache
def _is_library(filename: str) -> bool:
    return "-packages" in filename and not is_plumbing(filename)
