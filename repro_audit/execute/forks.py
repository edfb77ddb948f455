"""Chooses the fork server for a run, from what earlier fresh runs of the same program imported."""

import math
import random
import sys
import threading
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from repro_audit.execute.fork_server import EARLY_SETTINGS, ForkServer
from repro_audit.execute.server_environment import server_environment
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.forking import ImportLog, LiveImports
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
    first_run: RunSpec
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
        # The server that follows the run in progress.
        self._follower: ForkServer | None = None
        self._lock = threading.Lock()
        self._starting = ThreadPoolExecutor(MOST_SERVERS)
        # All servers have one hash seed, so that it cannot make two of them differ.
        self._hash_seed = random.SystemRandom().randrange(1, 1 << 32)

    def follow(self, spec: RunSpec, log_file: Path) -> None:
        """Start a server that makes each import as the program's first run does. `learn` keeps it or ends it."""
        environment = server_environment(spec, spec, ())
        self._follower = ForkServer(spec, environment, str(log_file), spec.target.is_observed, self._hash_seed)
        self._starting.submit(self._follower.ready, self._folder, math.inf, self._cancelled)

    def learn(self, spec: RunSpec, log_file: Path, manifest: Manifest, many_runs: bool = False) -> None:
        """Of several runs of one program, only the imports that they all made are kept."""
        log = msgspec.json.decode(log_file.read_bytes(), type=ImportLog) if log_file.exists() else ImportLog()
        if log.seconds < SMALLEST_SHARE * manifest.seconds:
            log = ImportLog(frameworks=log.frameworks)
        patience = (log.seconds + manifest.seconds) * SLOWDOWN + GRACE_SECONDS
        is_mostly_imports = log.seconds > 4 * manifest.seconds
        if earlier := self._programs.get(_program_key(spec)):
            common = [library for library in earlier.imports.libraries if library in log.libraries]
            frameworks = sorted({*earlier.imports.frameworks, *log.frameworks})
            log = ImportLog(common, [*earlier.imports.own, *log.own], frameworks=frameworks)
            patience = max(patience, earlier.patience)
        observed = spec.target.is_observed or manifest.observed
        brief = many_runs and manifest.seconds < BRIEF_SECONDS
        first_run = earlier.first_run if earlier else spec
        self._programs[_program_key(spec)] = _Program(first_run, log, observed, patience, is_mostly_imports, brief)
        self._adopt_follower(spec, log_file)

    def is_worthwhile(self, spec: RunSpec) -> bool:
        if (program := self._programs.get(_program_key(spec))) is None:
            return False
        return program.has_many_brief_runs or sum(each.modules for each in program.imports.libraries) >= FEWEST_MODULES

    def is_cheap(self, spec: RunSpec) -> bool:
        server = self._servers.get(self.server_key(spec))
        return server is not None and server.is_running and self._programs[_program_key(spec)].is_mostly_imports

    def server_key(self, spec: RunSpec) -> Hashable:
        """Equal for two runs whose processes may be alike until they have imported their libraries."""
        if (program := self._programs.get(_program_key(spec))) is None:
            return None
        environment = frozenset(server_environment(spec, program.first_run, program.imports.frameworks).items())
        early = tuple(bool(spec.settings.get(key)) for key in EARLY_SETTINGS)
        imports = tuple(program.imports.libraries), frozenset(program.imports.own)
        return spec.python, spec.folder, environment, early, program.observed, imports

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
        self._end_follower()
        for key in self._servers.keys() - set(map(self.server_key, but_for)):
            self._servers.pop(key).close()

    def _adopt_follower(self, spec: RunSpec, log_file: Path) -> None:
        program = self._programs[_program_key(spec)]
        fits = self.is_worthwhile(spec) and program.observed == spec.target.is_observed
        # An import that failed was started too, but is not in the log.
        if self._follower and fits and LiveImports(str(log_file)).started() == program.imports.libraries:
            self._follower.stop_following(program.imports, self._patience(spec))
            self._servers[self.server_key(spec)], self._follower = self._follower, None
        self._end_follower()

    def _end_follower(self) -> None:
        if self._follower:
            self._follower.close()
        self._follower = None

    def _server(self, spec: RunSpec) -> ForkServer | None:
        if not self.is_worthwhile(spec):
            return None
        program, key = self._programs[_program_key(spec)], self.server_key(spec)
        with self._lock:
            if key not in self._servers and len(self._servers) < MOST_SERVERS:
                environment = server_environment(spec, program.first_run, program.imports.frameworks)
                self._servers[key] = ForkServer(spec, environment, program.imports, program.observed, self._hash_seed)
        return self._servers.get(key)

    def _patience(self, spec: RunSpec) -> float:
        patience = self._programs[_program_key(spec)].patience
        return min(patience, spec.timeout or patience)


def can_fork(spec: RunSpec) -> bool:
    """A launcher or an emulator has to start the worker itself."""
    return sys.platform == "linux" and spec.target.runs_in_worker and not spec.launcher and not spec.cpu


def _program_key(spec: RunSpec) -> Hashable:
    return repr(spec.target), spec.python, spec.folder, can_fork(spec)
