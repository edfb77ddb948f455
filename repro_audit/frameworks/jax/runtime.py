"""JAX, and the libraries on it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from repro_audit.errors import UnsupportedError
from repro_audit.frameworks.jax import devices, hooks, tensors
from repro_audit.frameworks.jax.source_locations import JAX_FOLDER
from repro_audit.interface.setting import CUDA, allows_tf32
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import Tensor
from repro_audit.suite.op_definition import Op
from repro_audit.worker.adapter import Adapter
from repro_audit.worker.setting_status import APPLIED, SettingStatus, read_as

# Tracing and shadows use private interfaces. An older JAX still runs, since another library may import it.
_CAN_BE_WATCHED = jax.__version_info__ >= (0, 11)
_LOOPS = ("scan", "while", "cond")


class JaxAdapter(Adapter):
    def start(self) -> None:
        super().start()
        self._used: set[str] = set()
        self._rewrite: Callable[[Any], Any] = lambda jaxpr: jaxpr
        self.readers = {"threads": self._read_threads, "compile": self._read_compile}
        if self.emulation.active:
            from repro_audit.frameworks.jax.emulating import Rewriter

            self._rewrite = Rewriter(self.emulation, allows_tf32(self.settings)).rewritten
        hooks.before_lowering(self._lowering)
        if _CAN_BE_WATCHED and self.session.shadows:
            from repro_audit.frameworks.jax.shadow.hooks import install

            install(self.session.shadows, self.session.imports)
        if _CAN_BE_WATCHED and self.recorder and not self.recorder.options.coarse:
            from repro_audit.frameworks.jax.trace import Tracer

            hooks.watch(Tracer(self.recorder).computation_called)

    def unhooked(self) -> AbstractContextManager[object]:
        return hooks.unwatched()

    def peek(self, value: Any) -> Tensor | None:
        if not isinstance(value, jax.Array) or isinstance(value, jax.core.Tracer) or value.is_deleted():
            return None
        with hooks.unwatched():
            return tensors.as_tensor(value)

    def is_idle(self) -> bool:
        return not self._used

    def uses(self, need: str) -> bool:
        return "xla" in self._used and self.sees_gpu() if need == CUDA else need in self._used

    def sees_gpu(self) -> bool:
        return bool(devices.gpus())

    def wrap(self, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
        # Under exact arithmetic the suite runs on the host, and XLA compiles nothing.
        self._used.add("suite")
        return jax.jit(function) if self.settings.get("compile") else function

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function's arrays become the arguments of one jitted function."""
        others = (spec for spec in FRAMEWORKS.values() if spec is not self.spec and not spec.always_loaded)
        if self.session.job.compile_target and any(spec.module in sys.modules for spec in others):
            return function

        def call_jitted(*args: Any, **kwargs: Any) -> Any:
            arrays = {name: value for name, value in kwargs.items() if isinstance(value, np.ndarray)}
            try:
                # The arrays that are passed again replace those that `partial` holds.
                return jax.jit(functools.partial(function, **kwargs))(*args, **arrays)
            except TypeError as error:
                reason = str(error).partition("\n")[0]
                raise UnsupportedError(
                    f"compile=true is unsupported in jax: jax.jit cannot take the whole function. {reason}\n"
                    "Wrap the part that can be compiled in jax.jit."
                ) from None

        return call_jitted if self.session.job.compile_target else jax.jit(function)

    def environment(self) -> dict[str, str]:
        config = jax.config
        facts = {
            "version.jax": jax.__version__,
            "version.jaxlib": jaxlib.__version__,
            "jax.compiler": " ".join(name for name in ("xla", "jit") if name in self._used),
            "jax.x64": str(config.jax_enable_x64).lower(),
            "jax.prng": config.jax_default_prng_impl,
            "jax.threefry_partitionable": str(getattr(config, "jax_threefry_partitionable", True)).lower(),
            "jax.flush_subnormals": str(getattr(config, "jax_cpu_flush_subnormals", True)).lower(),
            "jax.threads": str(_pool_size() or ""),
        }
        if self.uses(CUDA):
            facts["gpu.model"] = devices.gpus()[0].device_kind
        return {key: value for key, value in facts.items() if value}

    def _lowering(self, jaxpr: Any) -> Any:
        if not _CAN_BE_WATCHED and (self.recorder or self.session.shadows) and "xla" not in self._used:
            note = f"The ops of JAX {jax.__version__} are neither traced nor shadowed. That needs JAX 0.11 or later."
            self.session.notes.append(note)
            if self.recorder:
                self.recorder.gaps.append(note)
        self._used.add("xla")
        if not hooks.is_private():
            is_jitted = JAX_FOLDER not in (getattr(jaxpr.jaxpr.debug_info, "func_src_info", "") or JAX_FOLDER)
            if is_jitted or any(equation.primitive.name in _LOOPS for equation in jaxpr.eqns):
                self._used.add("jit")
            # A block such as `with jax.enable_x64()` changes an option without a setter, but compiles afresh.
            # JAX itself turns jit on around each eager op, and the suite turns x64 on.
            own = ("compile", *["x64"] * ("suite" in self._used))
            self.spot_check((key, switch) for key, switch in self.switches if key not in own)
        return self._rewrite(jaxpr)

    def _read_threads(self) -> SettingStatus | None:
        size = _pool_size()
        return read_as(size == self.settings["threads"], size) if size else None

    def _read_compile(self) -> SettingStatus | None:
        if self.settings["compile"] and not jax.config.jax_disable_jit:
            jitted = self.uses("jit") or self.uses("suite") or self.session.job.compile_target
            return APPLIED if jitted else SettingStatus("unsupported", "nothing went through jax.jit")
        return None


def _pool_size() -> int:
    """The threads of XLA's pool for the CPU, which Linux knows by their name. 0 if that cannot be told."""
    with suppress(OSError):
        return sum("XLAEigen" in path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
    return 0


ADAPTER = JaxAdapter
