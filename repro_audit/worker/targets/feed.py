"""Feeds a function or a model its inputs: stored in the capture, in the layout and the batches that were asked for."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from repro_audit.errors import UnsupportedError
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.job import Job
from repro_audit.storage.tensor import Array, ArrayTensor, Bundle, FileTensor, Tensor
from repro_audit.storage.values import as_array, bundle_of
from repro_audit.worker.setting_status import APPLIED, SettingStatus

if TYPE_CHECKING:
    from repro_audit.worker.targets.base import Workload


def read_inputs(job: Job) -> dict[str, Tensor]:
    return {
        name: FileTensor(Path(file.path), DTYPES[file.dtype], file.shape, offset=file.offset, stored_digest=file.digest)
        for name, file in job.inputs.items()
    }


def feed(
    workload: Workload, inputs: dict[str, Tensor], call: Callable[[dict[str, Array]], object], keeps_layout: bool = True
) -> None:
    session = workload.session
    layout, rows = str(session.settings.get("layout", "contiguous")), int(session.settings.get("batch_split", 0))
    with session.suspend_hooks():
        for name, tensor in inputs.items():
            session.outputs.input(name, tensor)
        arrays = {name: as_array(tensor) for name, tensor in inputs.items()}
    if arrays:
        moved = layout == "contiguous" or any(_laid_out(x, layout).strides != x.strides for x in arrays.values())
        session.statuses["layout"] = (
            APPLIED if moved and keeps_layout else SettingStatus("not-applicable", "no strides change")
        )

    def run(batch: dict[str, Array]) -> Bundle:
        result = call({name: _laid_out(values, layout) for name, values in batch.items()})
        with session.suspend_hooks():
            if session.shadows:
                session.shadows.output("", result)
            return bundle_of({} if result is None else result, "the workload's result")

    total = next((len(values) for values in arrays.values() if values.ndim), 0)
    if not (rows and total):
        session.outputs.add(run(arrays))
        return
    session.statuses["batch_split"] = APPLIED
    batched = {name for name, values in arrays.items() if values.shape[:1] == (total,)}
    parts = []
    for start in range(0, total, rows):
        part = run({name: x[start : start + rows] if name in batched else x for name, x in arrays.items()})
        parts.append(_copied(part, min(rows, total - start)) if rows < total else part)
    session.outputs.add(_joined(parts))


def _laid_out(values: Array, layout: str) -> Array:
    if layout == "fortran" and values.ndim > 1:
        return np.asfortranarray(values)
    if layout == "channels_last" and values.ndim > 2:
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(values, 1, -1)), -1, 1)
    return values


def _copied(part: Bundle, rows: int) -> Bundle:
    """The workload may use the same memory for the next batch."""
    for name, tensor in part.tensors.items():
        if tensor.shape[:1] != (rows,):
            raise UnsupportedError(
                f"batch_split is unsupported here: the output {name} has shape {list(tensor.shape)}, "
                f"so it does not have one row for each of the batch's {rows}, and batches cannot be joined."
            )
        part.tensors[name] = ArrayTensor(tensor.load().copy(), tensor.dtype)
    return part


def _joined(parts: list[Bundle]) -> Bundle:
    first = parts[0]
    if len(parts) == 1:
        return first
    forms = [({name: (t.dtype, t.shape[1:]) for name, t in part.tensors.items()}, part.others) for part in parts]
    if any(form != forms[0] for form in forms):
        raise UnsupportedError(
            "batch_split is unsupported here: the batches' outputs have other names, dtypes or shapes."
        )
    tensors: dict[str, Tensor] = {
        name: ArrayTensor(np.concatenate([part.tensors[name].load() for part in parts]), tensor.dtype)
        for name, tensor in first.tensors.items()
    }
    return Bundle(first.label, tensors, first.others)
