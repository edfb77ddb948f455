"""Chooses the fork server for a run, from what earlier fresh runs of the same program imported."""

import random
import sys
import threading
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from repro_audit.execute.command import worker_environment
from repro_audit.execute.fork_server import EARLY_SETTINGS, ForkServer
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.forking import ImportLog
from repro_audit.protocol.manifest import Manifest

# Forking is worth its checks only if the libraries have this many modules, and importing them takes at least this share
# of the time that the workload itself does. NumPy alone is far below that.
FEWEST_MODULES, SMALLEST_SHARE = 300, 0.25
# Many runs of one side need one server and one check. For a workload this brief, skipping Python's start repays that.
BRIEF_SECONDS = 0.5
# Each holds its libraries in memory. Two serve the sides, and the others serve mixtures of their variables.
MOST_SERVERS = 4
# A fork could wait for ever for a lock. It gets this much longer than a fresh run took, which leaves room for shadows.
SLOWDOWN, GRACE_SECONDS = 30, 30.0


class _Program(NamedTuple):
    imports: ImportLog
    observed: bool
    # How long to wait for a server or a fork.
    patience: float
    # Whether the imports take so much of a run that several forks cost less than one fresh run.
    is_mostly_imports: bool
    has_many_brief_runs: bool


class Forks:
    def __init__(self, folder: Path, cancelled: threading.Event) -> None:
        self._folder, self._cancelled = folder, cancelled
        self._programs: dict[Hashable, _Program] = {}
        self._servers: dict[Hashable, ForkServer] = {}
        self._lock = threading.Lock()
        self._starting = ThreadPoolExecutor(MOST_SERVERS)
        # All servers have one hash seed, so that it cannot make two of them differ.
        self._hash_seed = random.SystemRandom().randrange(1, 1 << 32)

    def learn(self, spec: RunSpec, log_file: Path, manifest: Manifest, many_runs: bool = False) -> None:
        """Of several runs of one program, only the imports that they all made are kept."""
        log = msgspec.json.decode(log_file.read_bytes(), type=ImportLog) if log_file.exists() else ImportLog()
        if log.seconds < SMALLEST_SHARE * manifest.seconds:
            log = ImportLog()
        patience = (log.seconds + manifest.seconds) * SLOWDOWN + GRACE_SECONDS
        is_mostly_imports = log.seconds > 4 * manifest.seconds
        if earlier := self._programs.get(_program_key(spec)):
            common = [library for library in earlier.imports.libraries if library in log.libraries]
            log, patience = ImportLog(common, [*earlier.imports.own, *log.own]), max(patience, earlier.patience)
        observed = spec.target.is_observed or manifest.observed
        brief = many_runs and manifest.seconds < BRIEF_SECONDS
        self._programs[_program_key(spec)] = _Program(log, observed, patience, is_mostly_imports, brief)

    def is_worthwhile(self, spec: RunSpec) -> bool:
        if (program := self._programs.get(_program_key(spec))) is None:
            return False
        return program.has_many_brief_runs or sum(each.modules for each in program.imports.libraries) >= FEWEST_MODULES

    def is_cheap(self, spec: RunSpec) -> bool:
        server = self._servers.get(self.server_key(spec))
        return server is not None and server.is_running and self._programs[_program_key(spec)].is_mostly_imports

    def server_key(self, spec: RunSpec) -> Hashable:
        if (program := self._programs.get(_program_key(spec))) is None:
            return None
        return start_key(spec), program.observed, *program.imports.libraries, frozenset(program.imports.own)

    def server_for(self, spec: RunSpec) -> tuple[ForkServer, RunSpec] | None:
        """A server that is ready, and the spec with a time limit. Starting one takes about as long as a fresh run."""
        server = self._server(spec)
        if server is None or not server.ready(self._folder, self._patience(spec), self._cancelled):
            return None
        return server, replace(spec, timeout=self._patience(spec))

    def start_in_background(self, specs: Sequence[RunSpec]) -> None:
        for spec in specs:
            if server := self._server(spec):
                self._starting.submit(server.ready, self._folder, self._patience(spec), self._cancelled)

    def close(self, but_for: Sequence[RunSpec] = ()) -> None:
        for key in self._servers.keys() - set(map(self.server_key, but_for)):
            self._servers.pop(key).close()

    def _server(self, spec: RunSpec) -> ForkServer | None:
        if not self.is_worthwhile(spec):
            return None
        program, key = self._programs[_program_key(spec)], self.server_key(spec)
        with self._lock:
            if key not in self._servers and len(self._servers) < MOST_SERVERS:
                self._servers[key] = ForkServer(spec, program.imports, program.observed, self._hash_seed)
        return self._servers.get(key)

    def _patience(self, spec: RunSpec) -> float:
        patience = self._programs[_program_key(spec)].patience
        return min(patience, spec.timeout or patience)


def can_fork(spec: RunSpec) -> bool:
    """A launcher or an emulator has to start the worker itself."""
    return sys.platform == "linux" and spec.target.runs_in_worker and not spec.launcher and not spec.cpu


def start_key(spec: RunSpec) -> Hashable:
    """Equal for two runs whose processes are alike until they have imported their libraries."""
    environment = frozenset(worker_environment(replace(spec, poison=0)).items())
    return spec.python, spec.folder, environment, *map(spec.settings.get, EARLY_SETTINGS)


def _program_key(spec: RunSpec) -> Hashable:
    return repr(spec.target), spec.python, spec.folder, can_fork(spec)
