"""The worker's half of `accuracy`: it computes what it is asked to, under the run's settings, until told no more.

Requests are pickles and replies are lines of JSON, on a Unix socket. Tensors pass through one file beside it.
"""

import functools
import importlib
import math
import pickle
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro_audit.errors import AuditError
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DTYPES
from repro_audit.protocol.manifest import Target
from repro_audit.protocol.records import to_json
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import Array, ArrayTensor, FileTensor, Tensor
from repro_audit.storage.values import as_tensor
from repro_audit.suite.backend import Backend, Function, backend_for
from repro_audit.suite.catalog import OPS
from repro_audit.suite.runner import reason_for
from repro_audit.worker.exact import Refused
from repro_audit.worker.session import current
from repro_audit.worker.targets.function import load_function

SOCKET, TENSORS = "socket", "tensors"


@dataclass
class Request:
    framework: str
    # The name of one of the suite's ops, or the user's function.
    op: str | Target
    dtype: str
    # Of the operands, which lie one after another in the file.
    shapes: list[tuple[int, ...]]
    result_size: int


@dataclass
class Reply:
    # Of the result, which has replaced the operands.
    dtype: str = ""
    # Why the op could not run.
    failure: str = ""


def serve(folder: str, survey: bool, device: str) -> int:
    """With `survey`, the first line sent lists the frameworks that can run on the device."""
    if current().job.compile_target:
        flags = " or ".join(f"--framework {name}" for name, spec in FRAMEWORKS.items() if spec.compile_advice)
        raise AuditError(f"compile=true compiled nothing. Pass {flags}.")
    server = _Server(Path(folder, TENSORS), device)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(Path(folder, SOCKET)))
        connection.sendall(line_of([name for name in FRAMEWORKS if survey and _is_usable(name, device)]))
        requests = connection.makefile("rb")
        while requests.peek(1):
            connection.sendall(line_of(server.answer(pickle.load(requests))))
    return server.answered


def line_of(message: object) -> bytes:
    return to_json(message) + b"\n"


def write_arrays(path: Path, arrays: Iterable[Array]) -> None:
    # Writing over the same pages is much cheaper than truncating the file.
    with path.open("r+b") as file:
        for array in arrays:
            file.write(array.data)


def _is_usable(framework: str, device: str) -> bool:
    if device == "cpu" or not FRAMEWORKS[framework].is_installed():
        return FRAMEWORKS[framework].is_installed()
    importlib.import_module(FRAMEWORKS[framework].module)
    return current().frameworks[framework].sees_gpu()


class _Server:
    def __init__(self, file: Path, device: str) -> None:
        self.answered = 0
        self._file = file
        self._session = current()
        self._backend = functools.cache(lambda framework: backend_for(framework, device))
        self._functions: dict[tuple[str, str, str], Function] = {}

    def answer(self, request: Request) -> Reply:
        self.answered += 1
        backend = self._backend(request.framework)
        try:
            with backend.scope():
                value = self._function(backend, request)(*map(backend.tensor, self._operands(request)))
        except Exception as error:
            # The user's own function ends the run, so that its traceback is shown.
            if isinstance(request.op, Target) or (isinstance(error, AuditError) and not isinstance(error, Refused)):
                raise
            return Reply(failure=reason_for(error))
        with self._session.suspend_hooks():
            result = self._result(request, backend.fetch(value))
            write_arrays(self._file, result.chunks())
        return Reply(result.dtype.name)

    def _function(self, backend: Backend, request: Request) -> Function:
        framework, op = request.framework, request.op
        key = framework, str(op), request.dtype
        if key not in self._functions:
            if isinstance(op, str):
                function = self._session.wrap(framework, OPS[op], backend.function(OPS[op]))
            else:
                if self._session.frameworks[framework].is_exact and not FRAMEWORKS[framework].has_exact_ops:
                    raise Refused(str(op), f"the ops of {framework} cannot be replaced")
                function = load_function(op)
                if self._session.settings.get("compile"):
                    function = self._session.frameworks[framework].compiled(function)
            self._functions[key] = function
        return self._functions[key]

    def _operands(self, request: Request) -> Iterable[Tensor]:
        dtype, offset = DTYPES[request.dtype], 0
        for shape in request.shapes:
            yield FileTensor(self._file, dtype, shape, offset=offset)
            offset += math.prod(shape) * dtype.itemsize

    def _result(self, request: Request, value: Any) -> Tensor:
        result = as_tensor(value)
        if result is None or result.dtype.kind != "float" or result.size != request.result_size:
            given = f"a {type(value).__name__}" if result is None else f"{result.size:,} {result.dtype.name} values"
            raise AuditError(
                f"{request.op} returned {given}, where one array of {request.result_size:,} floats was expected."
            )
        settings = self._session.settings
        if cast := DTYPES.get(str(settings.get("output_dtype"))):
            saturate = settings.get("overflow") == "saturate"
            return ArrayTensor(encode(decode(result.load(), result.dtype), cast, saturate=saturate), cast)
        return result
