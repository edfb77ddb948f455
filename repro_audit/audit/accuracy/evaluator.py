"""A worker that stays up under a profile, and computes ops for this process."""

import pickle
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from copy import replace
from typing import Self

import msgspec

from repro_audit.errors import AuditError
from repro_audit.execute.once import run_once
from repro_audit.execute.spec import RunSpec
from repro_audit.execute.workspace import workspace
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.storage.tensor import Array, FileTensor
from repro_audit.worker import accuracy_server
from repro_audit.worker.accuracy_server import SOCKET, TENSORS, Reply, Request, write_arrays

# Between requests, OpenMP's threads would spin on the cores that the reference needs. It changes no result.
_IDLE = {"env.OMP_WAIT_POLICY": "passive"}


class OpFailed(Exception):
    """One of the suite's ops raised. The worker can go on with the others."""


class Evaluator:
    """A context manager: leaving it ends the worker. `compute` may be called from several threads."""

    def __init__(self, spec: RunSpec, survey: bool) -> None:
        self._asked = spec.settings
        self._spec = replace(spec, settings={**_IDLE, **spec.settings})
        self._survey = survey
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            folder = stack.enter_context(workspace())
            self._file = folder / TENSORS
            self._file.touch()
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(str(folder / SOCKET))
            self._listener.listen()
            self._listener.settimeout(0.1)
            target = Target(
                "function", accuracy_server.__name__, "serve", params={"folder": str(folder), "survey": self._survey}
            )
            cancelled = threading.Event()
            thread = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(cancelled.set)
            self._run = thread.submit(run_once, replace(self._spec, target=target), folder / "run", cancelled=cancelled)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def connect(self) -> list[str]:
        """Wait for the worker. With `survey`, this gives the frameworks that it can run."""
        while not self._run.done():
            with suppress(TimeoutError):
                self._connection = self._stack.enter_context(self._listener.accept()[0])
                self._listener.close()
                self._lines = self._connection.makefile("rb")
                return msgspec.json.decode(self._line(), type=list[str])
        raise self._stopped()

    def compute(
        self, framework: str, op: str | Target, dtype: DType, operands: Sequence[Array], size: int
    ) -> tuple[Array, DType]:
        """The flat result, as a storage array of whichever dtype the op gave."""
        with self._lock:
            write_arrays(self._file, operands)
            with suppress(ConnectionError):
                self._connection.sendall(
                    pickle.dumps(Request(framework, op, dtype.name, [x.shape for x in operands], size))
                )
            reply = msgspec.json.decode(self._line(), type=Reply)
            if reply.failure:
                raise OpFailed(reply.failure)
            return FileTensor(self._file, DTYPES[reply.dtype], (size,)).load(), DTYPES[reply.dtype]

    def finish(self) -> Manifest:
        """Let the worker read its settings back and exit."""
        with self._lock, suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)
        manifest = self._run.result().manifest
        assert manifest
        return replace(
            manifest, settings=[row for row in manifest.settings if row.key in self._asked or row.key not in _IDLE]
        )

    def _line(self) -> bytes:
        with suppress(ConnectionError):
            if (line := self._lines.readline()).endswith(b"\n"):
                return line
        raise self._stopped()

    def _stopped(self) -> AuditError:
        """Raises the run's own error, if it has one."""
        self._run.result()
        return AuditError("the worker stopped before it had computed everything.")
