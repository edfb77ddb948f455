"""The connection to a Dask cluster, and to each of its workers."""

import logging
import math
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from repro_audit import __version__
from repro_audit.audit.fleet import remote
from repro_audit.audit.fleet.workload_archive import WorkloadArchive
from repro_audit.errors import AuditError, require
from repro_audit.execute.spec import RunSpec
from repro_audit.floats.formats import DTYPES
from repro_audit.profiles.secrets import Scrubber, shown_settings, shown_target
from repro_audit.protocol.manifest import Entry, Manifest
from repro_audit.protocol.trace import TRACE
from repro_audit.storage.capture import write_manifest
from repro_audit.storage.tensor import CHUNK_BYTES, Array, Tensor
from repro_audit.storage.writer import TensorWriter

LOOPBACK = "127.0.0.1"
LOCAL_WORKERS = 2
CONNECT_SECONDS = 10
# The limit for a call that runs no workload, and the margin that is added to a workload's own limit.
CALL_SECONDS, GRACE_SECONDS = 60, 10
# Every chunk passes through the scheduler, whose memory this bounds.
_TRANSFERS = threading.Semaphore(8)


class Machine:
    """One Dask worker. Whatever goes wrong with it is an AuditError."""

    def __init__(self, client: Any, address: str, facts: dict[str, Any]) -> None:
        self.address = address
        self.host = str(facts.get("host", ""))
        self.name = str(facts.get("name", address))
        self._client = client
        self._visit = os.urandom(8).hex()
        self._runs = 0
        self._silent = False

    def deliver(self, workload: WorkloadArchive) -> None:
        self._call("open", self._client.id)
        with open(workload.path, "rb") as archive:
            while True:
                with _TRANSFERS:
                    if not (chunk := archive.read(CHUNK_BYTES)):
                        break
                    self._call("receive", chunk)
        self._call("unpack", seconds=10 * CALL_SECONDS)

    def run(self, spec: RunSpec, workload: WorkloadArchive) -> Manifest:
        self._runs += 1
        job = msgspec.json.encode(replace(spec, target=workload.target))
        # One run may start its workload twice.
        seconds = spec.timeout and 2 * spec.timeout + GRACE_SECONDS
        try:
            answer = self._call("run", job, workload.start, self._runs, seconds=seconds)
        except AuditError as error:
            raise type(error)(*map(_scrubber(spec).text, (str(error), error.brief))) from None
        return _without_secrets(msgspec.json.decode(answer, type=Manifest), spec)

    def fetch(self, manifest: Manifest, folder: Path) -> None:
        """Copy the first run's capture, a chunk at a time, verifying each tensor."""

        def copied(entries: list[Entry], subfolder: str) -> list[Entry]:
            writer = TensorWriter(folder, subfolder)
            for batch in _batches([entry for entry in entries if entry.file]):
                files = [entry.file for entry in batch]
                # A round trip for each of thousands of small tensors would take minutes.
                contents = self._call("read_whole", files) if len(batch) > 1 else [None]
                for entry, content in zip(batch, contents, strict=True):
                    writer.add(entry.name, _RemoteTensor(self, entry, content))
            return [writer.entries.get(entry.name, entry) for entry in entries]

        folder.mkdir()
        tensors, inputs = copied(manifest.tensors, "tensors"), copied(manifest.inputs, "inputs")
        if trace := manifest.trace:
            (folder / TRACE).write_bytes(_RemoteTensor(self, trace).load().tobytes())
            trace = replace(trace, file=TRACE)
        write_manifest(folder, replace(manifest, tensors=tensors, inputs=inputs, trace=trace))

    def read(self, file: str, offset: int, size: int) -> bytes:
        chunks = (
            self._call("read", file, at, min(CHUNK_BYTES, offset + size - at))
            for at in range(offset, offset + size, CHUNK_BYTES)
        )
        if len(data := b"".join(chunks)) != size:
            raise AuditError(f"its copy of {file} is cut short.")
        return data

    def close(self) -> None:
        with suppress(AuditError):
            self._call("close", seconds=1 if self._silent else GRACE_SECONDS)

    def _call(self, action: str, *args: object, seconds: float | None = CALL_SECONDS) -> Any:
        arguments = (__version__, self._visit, action, *args)
        try:
            answers = self._client.run(remote.call, *arguments, workers=[self.address], callback_timeout=seconds)
            return answers[self.address]
        except AuditError:
            raise
        except TimeoutError:
            self._silent = True
            raise AuditError(f"it did not answer within {seconds or 0:g} s.") from None
        except Exception as error:
            # By its text, since Dask may pass on a plain Exception that quotes the real one.
            if "No module named" in str(error) and "repro_audit" in str(error):
                raise AuditError(f"repro-audit {__version__} is not installed for its Python.") from None
            self._silent = isinstance(error, OSError)
            lost = isinstance(error, OSError) and not error.filename and not error.errno
            raise AuditError("it died, or its connection was lost." if lost else f"it failed: {error!r}") from None


def _scrubber(spec: RunSpec) -> Scrubber:
    return Scrubber(spec.target.args, spec.settings, spec.launcher)


def _without_secrets(manifest: Manifest, spec: RunSpec) -> Manifest:
    """A Dask worker has hidden the secrets of its own environment. This hides those of the client's too."""
    scrubber, shown = _scrubber(spec), shown_settings(spec.settings)
    return replace(
        manifest,
        target=shown_target(manifest.target, spec.settings),
        requested=shown,
        settings=[replace(row, value=shown[row.key]) for row in manifest.settings],
        environment={key: scrubber.text(text) for key, text in manifest.environment.items()},
        others=scrubber.entries(manifest.others),
    )


def _batches(entries: list[Entry]) -> Iterator[list[Entry]]:
    """Neighbours that fit in one chunk together. A larger tensor is alone."""
    batch: list[Entry] = []
    total = 0
    for entry in entries:
        size = math.prod(entry.shape) * DTYPES[entry.dtype].itemsize
        if batch and total + size > CHUNK_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(entry)
        total += size
    if batch:
        yield batch


class _RemoteTensor(Tensor):
    def __init__(self, machine: Machine, entry: Entry, content: bytes | None = None) -> None:
        super().__init__(DTYPES[entry.dtype], entry.shape)
        self.stored_digest = entry.digest
        self._machine, self._file = machine, entry.file or ""
        self._content = content

    def __str__(self) -> str:
        return f"{self._file} on {self._machine.name}"

    def read(self, start: int, stop: int) -> Array:
        size = self.dtype.itemsize
        if self._content is not None and len(self._content) == self.nbytes:
            return np.frombuffer(self._content, self.dtype.storage)[start:stop]
        return np.frombuffer(self._machine.read(self._file, start * size, (stop - start) * size), self.dtype.storage)


@contextmanager
def machines_of(scheduler: str | None, workers: int | None, scratch: Path) -> Iterator[list[Machine]]:
    """The workers of `scheduler`, once `workers` of them have joined, or else those of a new local cluster."""
    distributed = require("distributed", "fleet")
    # Dask logs each lost worker with a traceback, and the report has a row for it.
    for name in ("distributed", "tornado", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(_local_cluster(distributed, workers or LOCAL_WORKERS, scratch))
        try:
            client = stack.enter_context(distributed.Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, TypeError) as error:
            raise AuditError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        try:
            client.wait_for_workers(workers or 1, timeout=10 * CALL_SECONDS if workers else CONNECT_SECONDS)
        except TimeoutError:
            raise AuditError(f"the cluster has {len(client.nthreads())} workers, and no more joined in time.") from None
        # Some versions list only the first five unless asked.
        facts = client.scheduler_info(n_workers=-1)["workers"]
        yield sorted((Machine(client, address, each) for address, each in facts.items()), key=lambda m: m.name)


def _local_cluster(distributed: Any, workers: int, scratch: Path) -> Any:
    # Workers need no processes of their own, since each run gets one. Dask always serves some pages over HTTP, and
    # only an address keeps those off the other interfaces.
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host=LOOPBACK,
        scheduler_port=0,
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        local_directory=str(scratch),
        silence_logs=logging.CRITICAL,
    )
