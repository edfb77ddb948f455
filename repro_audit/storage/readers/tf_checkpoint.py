"""A TensorFlow checkpoint: PREFIX.index, and the PREFIX.data-* files that it describes."""

import functools
import glob
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from repro_audit.errors import AuditError, require
from repro_audit.floats.formats import DTYPES
from repro_audit.storage.reading.base import NotTensors, brief, checked_shape, put
from repro_audit.storage.reading.spool import SpooledTensor
from repro_audit.storage.tensor import Bundle

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
# The index is a LevelDB table, and ends as those do.
_FOOTER = bytes.fromhex("57fb808b247547db")


def members(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{glob.escape(path.stem)}.data-?????-of-?????"))


def read(path: Path) -> Bundle:
    held = sum(member.stat().st_size for member in members(path))
    if not members(path):
        with open(path, "rb") as file:
            file.seek(max(0, path.stat().st_size - len(_FOOTER)))
            if file.read() != _FOOTER:
                raise NotTensors(f"{path} is not the index of a TensorFlow checkpoint.")
        raise AuditError(f"{path} is incomplete: there is no {path.stem}.data-* file beside it.")
    # An absolute path cannot be taken for the URL of a remote file system.
    reader = _tensorflow(path).compat.v1.train.NewCheckpointReader(os.path.abspath(path.with_suffix("")))
    shapes = reader.get_variable_to_shape_map()
    bundle = Bundle(str(path), {})
    for name, kind in sorted(reader.get_variable_to_dtype_map().items()):
        shape, dtype = checked_shape(shapes[name]), DTYPES.get(kind.name)
        if (claimed := math.prod(shape) * (dtype.itemsize if dtype else 1)) > held:
            raise AuditError(f"{path} claims {claimed:,} bytes for {name!r}, but its data files hold only {held:,}.")
        if name == OBJECT_GRAPH:
            bundle.notes.append(f"{path}: {OBJECT_GRAPH}, which holds the names of Python objects, is not compared.")
        elif dtype:
            values = functools.partial(reader.get_tensor, name)
            put(bundle, name, SpooledTensor.computed(dtype, shape, values, f"{path}:{name}"))
        elif kind.name == "variant":
            raise NotTensors(f"{path} holds {name!r}, a variant, which TensorFlow cannot read outside its program.")
        else:
            put(bundle, name, brief(repr(np.asarray(reader.get_tensor(name), object).tolist())))
    return bundle


def _tensorflow(path: Path) -> Any:
    """TensorFlow logs to stderr from C++ as it loads. The environment is restored, since workers inherit it."""
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"]
    environment, stderr = dict(os.environ), os.dup(2)
    try:
        with open(os.devnull, "wb") as sink, warnings.catch_warnings(action="ignore"):
            os.dup2(sink.fileno(), 2)
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
            return require("tensorflow", f"Reading {path}")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        os.environ.clear()
        os.environ.update(environment)
