"""What runs inside a Dask worker. That process is the user's: this leaves its folder and its variables alone."""

import asyncio
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from repro_audit import __version__
from repro_audit.errors import AuditError
from repro_audit.execute.workspace import guarded
from repro_audit.protocol.job import WorkloadError

_MARKER = "REPRO_AUDIT_FLEET"
_WATCH_SECONDS = 2
_visits: dict[str, _Visit] = {}


async def call(tool: str, visit: str, action: str, *args: Any, dask_worker: Any) -> Any:
    """The one entry point. Its work goes to a thread, so that the worker's heartbeat carries on."""
    if tool != __version__:
        raise AuditError(f"it has repro-audit {__version__}, and the command is {tool}. Install the same in both.")
    key = f"{visit} {dask_worker.address}"
    if action == "open":
        _visits[key] = _Visit(dask_worker.local_directory, bool(dask_worker.nanny))
        _visits[key].watcher = asyncio.create_task(_close_when_client_leaves(key, args[0], dask_worker))
        return None
    if action == "close":
        return _visits.pop(key).close() if key in _visits else None
    return await asyncio.to_thread(getattr(_visits[key], action), *args)


async def _close_when_client_leaves(key: str, client: str, dask_worker: Any) -> None:
    """A client that is killed cannot close its visit. The scheduler logs that its connection has ended."""
    while key in _visits:
        await asyncio.sleep(_WATCH_SECONDS)
        with suppress(OSError):
            actions = [event.get("action") for _, event in await dask_worker.scheduler.events(topic=client)]
            if actions.count("remove-client") >= max(actions.count("add-client"), 1) and key in _visits:
                await asyncio.to_thread(_visits.pop(key).close)


class _Visit:
    """One command's folder on one worker. It goes, with its processes, when the command ends or the worker dies."""

    # The event loop keeps only weak references to its tasks.
    watcher: asyncio.Task[None]

    def __init__(self, parent: str, has_nanny: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="repro-audit-", dir=parent)).absolute()
        self._has_nanny = has_nanny
        self._stack = ExitStack()
        self._guard = self._stack.enter_context(guarded(self._folder))

    def receive(self, chunk: bytes) -> None:
        with open(self._folder / "workload.zip", "ab") as file:
            file.write(chunk)

    def unpack(self) -> None:
        with zipfile.ZipFile(self._folder / "workload.zip") as zipped:
            for member in zipped.infolist():
                os.chmod(zipped.extract(member, self._folder / "files"), member.external_attr >> 16 & 0o700 | 0o600)
        (self._folder / "workload.zip").unlink()

    def run(self, spec: bytes, start: str, number: int) -> bytes:
        """The manifest of one run, started in the shipped folder `start`."""
        (folder := self._folder / "files" / start).mkdir(parents=True, exist_ok=True)
        capture = self._folder / f"run-{number}"
        command = [sys.executable, "-P", "-m", "repro_audit.audit.fleet.agent", str(capture)]
        environment = (_before_dask() if self._has_nanny else dict(os.environ)) | {_MARKER: str(self._folder)}
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        ) as agent:
            if not self._tell_guard(f"{agent.pid} {_MARKER}={self._folder}"):
                agent.kill()
            streams = agent.communicate(spec)
            self._tell_guard(str(agent.pid))
        if agent.returncode:
            # Without this folder's prefix, the paths in a traceback are those on the user's machine.
            brief, reason = (text.decode(errors="replace").replace(str(self._folder / "files"), "") for text in streams)
            raise WorkloadError(reason.strip() or f"the run ended with {agent.returncode}.", brief.strip())
        return (capture / "manifest.json").read_bytes()

    def read(self, file: str, offset: int, size: int) -> bytes:
        with open(self._folder / "run-1" / file, "rb") as source:
            source.seek(offset)
            return source.read(size)

    def read_whole(self, files: list[str]) -> list[bytes]:
        return [(self._folder / "run-1" / file).read_bytes() for file in files]

    def close(self) -> None:
        self._stack.close()

    def _tell_guard(self, line: str) -> bool:
        """False if the visit has been closed meanwhile."""
        assert self._guard.stdin
        try:
            self._guard.stdin.write(os.fsencode(f"{line}\n"))
        except OSError, ValueError:
            return False
        return True


def _before_dask() -> dict[str, str]:
    """The variables without those that the nanny added, which pin thread counts and the hash seed.

    Left in, they would make machines agree that do not. The nanny's own start-up variables tell which were the user's.
    """
    import dask
    import psutil

    added = {"PYTHONHASHSEED": 6640, **dask.config.get("distributed.nanny.pre-spawn-environ")}
    users = psutil.Process(os.getppid()).environ()
    return {
        name: value
        for name, value in os.environ.items()
        if name not in added or value != str(added[name]) or users.get(name) == value
    }
