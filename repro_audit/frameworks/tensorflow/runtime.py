"""TensorFlow, and Keras on it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import control_flow_ops, stateful_random_ops
from tensorflow.python.saved_model import function_deserialization
from tensorflow.python.util import _pywrap_util_port

from repro_audit.frameworks.tensorflow import compiling, eigen_caches, intercept
from repro_audit.frameworks.tensorflow.switches import GRAPPLER_PASSES
from repro_audit.storage.tensor import Tensor
from repro_audit.worker.adapter import Adapter
from repro_audit.worker.exact import Refused
from repro_audit.worker.models import Model
from repro_audit.worker.setting_status import APPLIED, SettingStatus, read_as


class TensorFlowAdapter(Adapter):
    def start(self) -> None:
        super().start()
        session = self.session
        self._used: set[str] = {"xla"} if "global_jit" in os.environ.get("TF_XLA_FLAGS", "") else set()
        self._notice(context.Context, "call_function", "grappler")
        self._notice(control_flow_ops.XLAControlFlowContext, "__init__", "xla")
        self._notice(function_deserialization, "load_function_def_library", "loaded graph")
        self.readers = {
            "onednn": lambda: read_as(_onednn() == self.settings["onednn"], _onednn()),
            "flush_denormals": self._read_flushing,
            "compile": self._read_compile,
        }
        if self.settings.get("fixed_blocking"):
            self._cache_sizes = eigen_caches.fix_cache_sizes(Path(tf.sysconfig.get_lib()))
            self.readers["fixed_blocking"] = self._read_blocking
        if "seed" in self.settings:
            stateful_random_ops.non_deterministic_ints = self._seeded_ints
        if self.is_exact and not self.runs_suite_ops:
            intercept.add(_refuse_floats, session, in_graphs=True)
        if self.emulation.active:
            from repro_audit.frameworks.tensorflow.emulating import Emulating

            emulating = Emulating(self.emulation, self.settings, session.notes)
            intercept.add(emulating, session, in_graphs=True)
            intercept.watch_unhandled_graph_ops(emulating.note_if_opaque)
        if self.recorder and not self.recorder.options.coarse:
            from repro_audit.frameworks.tensorflow.trace import Tracing

            intercept.add(Tracing(self.recorder), session, in_graphs=False)
        if session.shadows:
            from repro_audit.frameworks.tensorflow.shadow.hooks import install

            install(session.shadows, session)
        if self.settings.get("compile") and not session.job.target.is_suite:
            compiling.compile_users_functions()
            session.imports.after("keras", compiling.compile_keras_models)

    def peek(self, value: Any) -> Tensor | None:
        return intercept.peek(value)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return compiling.compiled(function)

    def load_model(self, path: Path) -> Model:
        from repro_audit.frameworks.tensorflow import model

        if path.is_file():
            return model.load_keras(path)
        loaded, rebuilt = model.load_saved_model(path, self.settings, rebuild=bool(self.emulation.active))
        if rebuilt:
            self._used.discard("loaded graph")
        return loaded

    def read_exact(self) -> SettingStatus:
        return SettingStatus("not-applicable", "it computed no floats")

    def sees_gpu(self) -> bool:
        return bool(tf.config.get_visible_devices("GPU"))

    def uses(self, need: str) -> bool:
        return self.sees_gpu() if need == "cuda" else need in self._used

    def read_back(self, key: str) -> SettingStatus:
        if key in self.emulation.active and self.uses("loaded graph"):
            return SettingStatus("unsupported", "the ops inside a loaded SavedModel cannot be intercepted")
        status = super().read_back(key)
        if status == APPLIED and key.startswith("passes.") and key.removeprefix("passes.") not in GRAPPLER_PASSES:
            return self.read_variables(key, "xla")
        if status == APPLIED and key == "fusion" and self.uses("xla"):
            return self.read_variables(key)
        return status

    def environment(self) -> dict[str, str]:
        facts = {"version.tensorflow": tf.__version__, "tensorflow.onednn": str(_onednn()).lower()}
        if compilers := [name for name in ("grappler", "xla") if self.uses(name)]:
            facts["tensorflow.compiler"] = " ".join(compilers)
        for gpu in tf.config.get_visible_devices("GPU")[:1]:
            facts["gpu.model"] = tf.config.experimental.get_device_details(gpu).get("device_name", "unknown")
        return facts

    def _notice(self, owner: Any, name: str, need: str) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def noticed(*args: Any, **kwargs: Any) -> Any:
            self._used.add(need)
            return original(*args, **kwargs)

        setattr(owner, name, noticed)

    def _seeded_ints(self, shape: Any, dtype: Any = tf.int64) -> Any:
        generator = np.random.default_rng(self.session.entropy.draw("tensorflow"))
        return tf.constant(generator.integers(0, tf.as_dtype(dtype).max, shape), dtype)

    def _read_flushing(self) -> SettingStatus:
        flushed = not (tf.fill([1024], 1.5e-38) * 0.5).numpy().view(np.int32).any()
        if flushed == self.settings["flush_denormals"]:
            return APPLIED
        return SettingStatus("unsupported", f"its ops {'always' if flushed else 'never'} flush on this device")

    def _read_blocking(self) -> SettingStatus:
        if not self._cache_sizes:
            return SettingStatus("unsupported", "this build does not say where Eigen keeps its cache sizes")
        seen = [list(sizes) for sizes in self._cache_sizes]
        return read_as(all(sizes == eigen_caches.SIZES for sizes in seen), seen)

    def _read_compile(self) -> SettingStatus | None:
        if self.settings["compile"] and not self.uses("xla"):
            return SettingStatus("unsupported", "XLA found nothing to compile")
        return None


def _onednn() -> bool:
    return bool(_pywrap_util_port.IsMklEnabled())


def _refuse_floats(op: intercept.Op) -> list[Any]:
    """Under exact arithmetic, TensorFlow may still handle integers and strings, as it does to load data."""
    results = op.run(op.inputs)
    if any(x.dtype.is_floating or x.dtype.is_complex for x in (*op.inputs, *results)):
        raise Refused(f"TensorFlow's {op.type}", "its kernels cannot be replaced")
    return results


ADAPTER = TensorFlowAdapter
