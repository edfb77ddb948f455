"""NumPy, and the BLAS library under it."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from repro_audit.floats.fpu import flushing
from repro_audit.frameworks.numpy.emulating import emulated, replace_sqrt
from repro_audit.frameworks.numpy.private_modules import private_module
from repro_audit.frameworks.numpy.spec import DISABLED_FEATURES, OPENBLAS_CORES
from repro_audit.interface.setting import Way
from repro_audit.protocol.borrowed_libraries import path_of
from repro_audit.worker.adapter import Adapter
from repro_audit.worker.setting_status import APPLIED, SettingStatus, read_as

if TYPE_CHECKING:
    from repro_audit.suite.op_definition import Op

_LOAD_ANOTHER_BLAS = ("scipy.linalg", "scipy.special")
_ELEMENTWISE = ("elementwise", "arithmetic", "activation", "cast", "range")


class NumpyAdapter(Adapter):
    def start(self) -> None:
        self._in_suite = False
        self._reseeded: object = None
        self.readers = {
            "seed": lambda: read_as(self._reseeded in (None, self.settings["seed"]), self._reseeded),
            "threads": self._read_threads,
            "isa_numpy": self._read_isa,
            "isa_openblas": self._read_openblas,
            "flush_denormals": lambda: read_as(flushing() == self.settings["flush_denormals"], flushing()),
            "exact_sqrt": lambda: SettingStatus("not-applicable", "its sqrt and division are exact already"),
            **{
                key: functools.partial(self._read_suite_only, key)
                for key, meaning in self.spec.meanings.items()
                if meaning.way is Way.SUITE_ONLY
            },
        }
        if "seed" in self.settings:
            self.session.imports.after("numpy.random", self._seed)
        if "threads" in self.settings:
            self._limited: set[str] = set()
            for module in ("numpy", *_LOAD_ANOTHER_BLAS):
                self.session.imports.after(module, self._limit_new_pools)
            for library in ("OpenBLAS", "MKL", "BLIS", "FlexiBLAS"):
                self.after_each_call(f"threadpoolctl:{library}Controller.set_num_threads", self._pool_resized)
        if self.is_exact and not self.runs_suite_ops:
            from repro_audit.frameworks.numpy import exact

            exact.install(self.session.imports.after)
        if self.settings.get("approx_sqrt"):
            replace_sqrt(self.emulation)
        if self.session.shadows:
            from repro_audit.frameworks.numpy.shadow.install import shadow

            shadow(self.session.shadows, self.session)

    def wrap(self, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
        self._in_suite = True
        if not self.emulation.touches(op.role):
            return function
        return emulated(self.emulation, op.role, function, range(len(op.operands) if op.family in _ELEMENTWISE else 0))

    def environment(self) -> dict[str, str]:
        facts = {"version.numpy": np.__version__, "numpy.kernels": " ".join(_dispatched()) or "baseline"}
        if blas := _blas():
            facts["numpy.blas"] = " ".join(str(blas[0].get(key) or "") for key in ("internal_api", "version"))
            facts["numpy.blas_kernels"] = str(blas[0].get("architecture", "unknown"))
            facts["numpy.threads"] = str(blas[0]["num_threads"])
        return facts

    def _seed(self) -> None:
        random: Any = sys.modules["numpy.random"]
        random.seed(self.settings["seed"])
        random.bit_generator.randbits = self.session.entropy.draw_for_caller
        seed = random.seed

        @functools.wraps(seed)
        def noted_seed(seed_value: object = None, **named: object) -> None:
            self._reseeded = repr(value) if not isinstance(value := named.get("seed", seed_value), int) else value
            seed(value)

        random.seed = noted_seed

    def _limit_new_pools(self) -> None:
        """The variable alone is capped at the number of cores."""
        for pool in _blas_pools().lib_controllers:
            if pool.filepath not in self._limited:
                self._limited.add(pool.filepath)
                pool.set_num_threads(int(self.settings["threads"]))

    def _pool_resized(self, controller: object, num_threads: int) -> None:
        if num_threads != self.settings["threads"]:
            self.note_override("threads", num_threads)

    def _read_suite_only(self, key: str) -> SettingStatus | None:
        if key not in self.emulation.active:
            return SettingStatus("not-applicable", "it has no other mode")
        return None if self._in_suite else SettingStatus("unsupported", "its operators cannot be intercepted")

    def _read_threads(self) -> SettingStatus:
        counts = {library["num_threads"] for library in _blas()}
        if not counts:
            return SettingStatus("not-applicable", "no threaded BLAS is loaded")
        return read_as(counts == {self.settings["threads"]}, ", ".join(map(str, counts)))

    def _read_isa(self) -> SettingStatus:
        unwanted = set(DISABLED_FEATURES.get(str(self.settings["isa_numpy"]), "").split())
        built_in = set(_core().__cpu_baseline__)
        return read_as(not unwanted & {*_dispatched(), *built_in}, " ".join(_dispatched()), "unsupported")

    def _read_openblas(self) -> SettingStatus:
        cores = {library["architecture"] for library in _blas() if library["internal_api"] == "openblas"}
        if not cores:
            return SettingStatus("not-applicable", "it does not use OpenBLAS")
        wanted = OPENBLAS_CORES.get(str(self.settings["isa_openblas"]))
        return read_as(cores == {wanted}, ", ".join(cores), "unsupported") if wanted else APPLIED


def _core() -> Any:
    return private_module("_core._multiarray_umath")


def _dispatched() -> list[str]:
    return [name for name in _core().__cpu_dispatch__ if _core().__cpu_features__.get(name)]


def _blas() -> list[dict[str, Any]]:
    """The BLAS libraries that are loaded, with NumPy's own first. SciPy and others bring theirs."""
    # A wheel keeps its libraries in numpy.libs or numpy/.dylibs.
    own = os.path.realpath(os.path.dirname(np.__file__))
    return sorted(_blas_pools().info(), key=lambda each: (not each["filepath"].startswith(own), each["filepath"]))


def _blas_pools() -> Any:
    return _threadpoolctl().ThreadpoolController().select(user_api="blas")


@functools.cache
def _threadpoolctl() -> Any:
    # Loading it sets an environment variable, which a workload under `default` must not see, so it is loaded late.
    spec = importlib.util.spec_from_file_location("repro_audit_threadpoolctl", path_of("threadpoolctl"))
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


ADAPTER = NumpyAdapter
