"""ONNX Runtime. Its settings belong to each InferenceSession, so they go into every one that the workload makes."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import onnxruntime as ort

from repro_audit.errors import AuditError
from repro_audit.frameworks.onnx.options import SessionPlan, session_plan
from repro_audit.storage.tensor import Array
from repro_audit.worker.adapter import Adapter
from repro_audit.worker.exact import Refused
from repro_audit.worker.models import Model, port
from repro_audit.worker.setting_status import APPLIED, SettingStatus, read_as

CUDA = "CUDAExecutionProvider"
_DTYPE_NAMES = {"float": "float32", "double": "float64"}


class OnnxAdapter(Adapter):
    def start(self) -> None:
        super().start()
        self._plans = {key: session_plan(key, self.settings) for key in self.settings}
        self._sessions = 0
        self._on_gpu = False
        self._misread: dict[str, object] = {}
        tracer = None
        if self.recorder:
            from repro_audit.frameworks.onnx.trace import Tracer

            tracer = Tracer(self.recorder)
        shadows = None
        if self.session.shadows:
            from repro_audit.frameworks.onnx.shadow.hooks import Shadows

            shadows = Shadows(self.session.shadows, self.session)
        create = ort.InferenceSession.__init__

        @functools.wraps(create)
        def create_with_settings(
            instance: Any,
            path_or_bytes: Any,
            sess_options: Any = None,
            providers: Any = None,
            provider_options: Any = None,
            **kwargs: Any,
        ) -> None:
            if self.is_exact and not self.session.hooks_suspended():
                raise Refused("onnxruntime.InferenceSession", "its kernels cannot be replaced")
            options = sess_options or ort.SessionOptions()
            if not self.session.hooks_suspended():
                providers, provider_options = self._providers(providers, provider_options)
                kwargs["disabled_optimizers"] = self._configure(options, kwargs.get("disabled_optimizers") or ())
            create(instance, path_or_bytes, options, providers, provider_options, **kwargs)
            if not self.session.hooks_suspended():
                self._check(instance)
                if tracer:
                    tracer.watch(instance, path_or_bytes, kwargs["disabled_optimizers"])
                if shadows:
                    shadows.watch(instance, path_or_bytes)

        ort.InferenceSession.__init__ = create_with_settings

    def load_model(self, path: Path) -> Model:
        try:
            session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Refused:
            raise
        except Exception as error:
            raise AuditError(f"{path} did not load as an ONNX model: {error}") from None
        ports = []
        for arg in session.get_inputs():
            element = re.sub(r"^tensor\((.*)\)$", r"\1", arg.type).replace("float8", "float8_")
            ports.append(port(arg.name, _DTYPE_NAMES.get(element, element), arg.shape))

        def call(feed: dict[str, Array]) -> object:
            from repro_audit.frameworks.onnx.values import run_any_dtype

            return dict(zip((arg.name for arg in session.get_outputs()), run_any_dtype(session, feed), strict=True))

        return Model(ports, call)

    def sees_gpu(self) -> bool:
        return CUDA in ort.get_available_providers()

    def uses(self, need: str) -> bool:
        return self._on_gpu

    def environment(self) -> dict[str, str]:
        return {"version.onnxruntime": ort.__version__, "onnx.provider": "CUDA" if self._on_gpu else "CPU"}

    def read_exact(self) -> SettingStatus:
        return SettingStatus("not-applicable", "no InferenceSession was made")

    def read_switches(self, key: str) -> SettingStatus:
        plan = self._plans[key]
        if self.settings[key] == "bf16" or (self.settings[key] == "tf32" and not self._on_gpu):
            return SettingStatus("unsupported", "the operands inside its graphs cannot be rounded")
        if not self._sessions:
            return SettingStatus("not-applicable", "no InferenceSession was made")
        if plan.cuda and not self._on_gpu:
            return self.unused("cuda")
        return read_as(False, self._misread[key]) if key in self._misread else APPLIED

    def _configure(self, options: Any, disabled: Any) -> set[str]:
        off = set(disabled)
        for plan in self._plans.values():
            for name, value in _attributes(plan).items():
                setattr(options, name, value)
            for name, text in plan.entries.items():
                options.add_session_config_entry(name, text)
            off = (off - set(plan.enabled)) | set(plan.disabled)
        return off

    def _providers(self, providers: Any, options: Any) -> tuple[Any, Any]:
        chosen = [entry if isinstance(entry, tuple) else (entry, {}) for entry in providers or ()]
        chosen = [(name, given) for (name, _), given in zip(chosen, options, strict=True)] if options else chosen
        if self.session.job.device == "cuda" and CUDA not in dict(chosen):
            chosen.insert(0, (CUDA, {}))
        ours = {name: value for plan in self._plans.values() for name, value in plan.cuda.items()}
        return [(name, {**given, **ours} if name == CUDA else given) for name, given in chosen] or None, None

    def _check(self, instance: Any) -> None:
        self._sessions += 1
        self._on_gpu |= CUDA in instance.get_providers()
        options = instance.get_session_options()
        for key, plan in self._plans.items():
            seen = {name: getattr(options, name) for name in plan.attributes}
            seen |= {name: options.get_session_config_entry(name) for name in plan.entries}
            if seen != _attributes(plan) | plan.entries:
                self._misread[key] = seen


def _attributes(plan: SessionPlan) -> dict[str, Any]:
    return {name: eval(source, {"ort": ort}) for name, source in plan.attributes.items()}


ADAPTER = OnnxAdapter
