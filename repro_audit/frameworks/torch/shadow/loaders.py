"""What a data loader does that no op shows: which rows its sampler deals out, and what its workers compute."""

import functools
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch.utils._pytree import tree_leaves

from repro_audit.floats.formats import DTYPES
from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.shadow.memory import FORMATS, array_of, has_memory
from repro_audit.frameworks.torch.shadow.mode import Shadows
from repro_audit.protocol.shadow import Loader
from repro_audit.worker.shadow.recorder import ShadowRecorder
from repro_audit.worker.shadow.values import Unfollowed
from repro_audit.worker.user_code import users_line


def watch_workers(shadows: Shadows) -> None:
    """A batch from a worker process is an input that may be computed. The numbers of its rows are an input too."""
    kind = data.dataloader._MultiProcessingDataLoaderIter
    next_index, process_data = kind._next_index, kind._process_data

    def next_and_keep(iterator: Any) -> Any:
        rows = vars(iterator).setdefault("_repro_audit_rows", {})[iterator._send_idx] = next_index(iterator)
        return rows

    def process_and_enter(iterator: Any, *args: Any) -> Any:
        rows = vars(iterator).get("_repro_audit_rows", {}).pop(iterator._rcvd_idx - 1, None)
        batch = process_data(iterator, *args)
        if shadows.recorder.recording and not _only_picks_rows(iterator):
            with dispatch.unhooked():
                _enter(shadows, batch, rows if iterator._in_order else None)
        return batch

    kind._next_index, kind._process_data = next_and_keep, process_and_enter


def _only_picks_rows(iterator: Any) -> bool:
    dataset = iterator._dataset
    while type(dataset) is data.Subset:
        dataset = dataset.dataset
    return type(dataset) in (data.TensorDataset, torch.Tensor, list) and iterator._collate_fn is data.default_collate


def _enter(shadows: Shadows, batch: Any, rows: Any) -> None:
    recorder, place, rows = shadows.recorder, shadows.here(), rows if isinstance(rows, list) else [rows]
    nodes: tuple[int, ...] = ()
    if all(isinstance(row, int | np.integer) for row in rows):
        nodes = (recorder.enter(np.array(rows, np.int64), DTYPES["int64"], place, "the rows of a batch").node,)
    worker = Unfollowed("a DataLoader's worker", place, "", nodes)
    for tensor in tree_leaves(batch):
        if isinstance(tensor, torch.Tensor) and has_memory(tensor) and tensor.numel():
            value, node = recorder.enter(array_of(tensor), FORMATS[tensor.dtype], place, computed=worker)
            shadows.memory.write(tensor, torch.from_numpy(value.shadow).to(tensor.device), node)


def watch_sampler(recorder: ShadowRecorder) -> None:
    """It repeats or drops rows to give every rank as many, which no op shows."""
    kind = data.DistributedSampler
    create = kind.__init__

    @functools.wraps(create)
    def watched(sampler: Any, *args: Any, **kwargs: Any) -> None:
        create(sampler, *args, **kwargs)
        loader = Loader("DistributedSampler", users_line(), len(sampler.dataset), sampler.total_size)
        if loader not in recorder.loaders:
            recorder.loaders.append(loader)

    kind.__init__ = watched
