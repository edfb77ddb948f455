"""Turns JAX's arrays, random keys and pytrees into tensors to compare."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from repro_audit.errors import AuditError
from repro_audit.storage import values
from repro_audit.storage.data_frames import SAME_NAME
from repro_audit.storage.tensor import Tensor

_KEY_ATTRIBUTES = ("key", "name", "idx")
# The types that are taken apart in the same way without JAX. A pytree would sort a dict's keys.
_CONTAINERS = (dict, list, tuple, type(None))


def as_tensor(value: Any) -> Tensor | None:
    if isinstance(value, jax.core.Tracer):
        raise AuditError("a JAX tracer has no values to compare. Return it from the transformed function first.")
    if not isinstance(value, jax.Array):
        return None
    if is_key(value):
        value = jax.random.key_data(value)
    if value.is_deleted():
        raise AuditError("a JAX array has no values to compare, because it was donated to a jitted function.")
    return None if value.dtype == jax.dtypes.float0 else values.as_tensor(np.asarray(value))


def children(value: Any) -> list[tuple[object, object]] | None:
    """The members of a registered pytree node, such as a Flax `TrainState`, without its static fields."""
    ref_type: Any = getattr(jax, "Ref", ())
    if isinstance(value, ref_type):
        return [(SAME_NAME, value[...])]
    if isinstance(value, _CONTAINERS) or jax.tree_util.all_leaves([value]):
        return None
    members = jax.tree_util.tree_leaves_with_path(value, is_leaf=lambda member: member is not value)
    return [(_name_of(path[0]), member) for path, member in members]


def readable(arrays: Iterable[Any]) -> list[Tensor]:
    """The values of those that have any here. A token has none, and a sharded array may be partly on other hosts."""
    wanted = (x for x in arrays if isinstance(x, np.ndarray) or (isinstance(x, jax.Array) and x.is_fully_addressable))
    found = (values.as_tensor(x) for x in wanted if x.dtype != jax.dtypes.float0)
    return [tensor for tensor in found if tensor is not None]


def is_key(value: Any) -> bool:
    """Whether an array or an abstract value holds random keys."""
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def _name_of(entry: Any) -> object:
    return next((getattr(entry, name) for name in _KEY_ATTRIBUTES if hasattr(entry, name)), entry)
