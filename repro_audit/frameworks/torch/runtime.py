"""PyTorch."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from repro_audit.arithmetic.emulation_log import Event
from repro_audit.errors import AuditError
from repro_audit.floats.fpu import flushing
from repro_audit.frameworks.torch import compiling, dispatch, unfusing
from repro_audit.storage.tensor import Tensor
from repro_audit.worker.adapter import Adapter
from repro_audit.worker.models import Model
from repro_audit.worker.setting_status import APPLIED, SettingStatus, read_as

_MKL_BRANCHES = {"compatible": 3, "baseline": 8, "avx2": 10}
# Newer releases of oneDNN have no SSE4.1 kernels, and run their plain x86-64 code at that level.
_ONEDNN_ISAS = {"avx2": "AVX2", "baseline": r"SSE4\.1|Intel 64"}


class TorchAdapter(Adapter):
    def start(self) -> None:
        super().start()
        session = self.session
        # Counting does not start CUDA, after which the workload could neither fork nor choose its devices.
        if session.job.device == "cuda" and not session.job.target.is_suite and not torch.cuda.device_count():
            raise AuditError(
                "--device cuda: no GPU is visible to torch. Check the driver, and that torch is a CUDA build."
            )
        self.readers = {
            "isa_aten": self._read_aten,
            "isa_mkl": self._read_mkl,
            "isa_onednn": self._read_onednn,
            "flush_denormals": self._read_flushing,
            "compile": self._read_compile,
            "matmul_precision": self._read_bfx9,
        }
        # Innermost first: the trace has to see the emulated results.
        self._modes: list[Callable[[], Any]] = []
        self._local = threading.local()
        if self.is_exact:
            from repro_audit.frameworks.torch.exact.enable import for_the_whole_run

            acted = functools.partial(self.emulation.ledger.add, Event.ACTED, "arithmetic")
            self._modes.append(for_the_whole_run(acted, session.imports.after))
        if self.emulation.active:
            from repro_audit.frameworks.torch.emulating import emulate

            self._modes.append(emulate(self.emulation, session))
        if self.recorder:
            from repro_audit.frameworks.torch.trace.tracer import trace

            self._modes += trace(self.recorder)
        if session.shadows:
            from repro_audit.frameworks.torch.shadow.hooks import shadow

            self._modes.append(shadow(session.shadows, session, other_modes=bool(self._modes)))
        self._enter_modes()
        session.imports.after("torch._dynamo", lambda: compiling.during_compilation(session.untimed))
        if options := [(key, switch) for key, switch in self.switches if switch.module == "inductor"]:
            check = functools.partial(compiling.before_inductor, lambda: self.spot_check(options))
            session.imports.after("torch._inductor.compile_fx", check)
        if self.settings.get("autocast", "off") != "off":
            _keep_autocast_out_of_backward()
            unfusing.install_for_autocast(str(self.settings["autocast"]))
        if self.settings.get("autocast") == "bfloat16":
            _widen_for_numpy()
        if self.settings.get("single_stream"):
            # torch takes this number once, and would raise when the workload gives its own.
            torch.set_num_interop_threads = lambda count: None
        if self.settings.get("compile") and not session.job.target.is_suite and not session.job.compile_target:
            compiling.compile_outermost_modules()

    def enter_thread(self) -> None:
        super().enter_thread()
        self._enter_modes()

    def read_exact(self) -> SettingStatus:
        if flushing():
            return SettingStatus("unsupported", "a library turned flush-to-zero on, and exact results need subnormals")
        if self.emulation.ledger.ops(Event.ACTED, "arithmetic"):
            return SettingStatus("emulated")
        return SettingStatus("not-applicable", "it computed nothing, and no other framework has exact ops")

    def unhooked(self) -> AbstractContextManager[object]:
        return dispatch.unhooked()

    def peek(self, value: Any) -> Tensor | None:
        return dispatch.peek(value) if issubclass(type(value), torch.Tensor) else None

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return compiling.compiled(function)

    def load_model(self, path: Path) -> Model:
        from repro_audit.frameworks.torch.model import load_exported

        return load_exported(path, self.session.job.device or "cpu")

    def sees_gpu(self) -> bool:
        return bool(torch.cuda.is_available())

    def uses(self, need: str) -> bool:
        if need == "cuda":
            return bool(torch.cuda.is_initialized())
        compiled = compiling.graph_count() > 0 and "torch._inductor.compile_fx" in sys.modules
        return compiled and (need == "inductor" or self.uses("cuda"))

    def is_compiling(self) -> bool:
        return bool(torch.compiler.is_compiling() or torch._guards.TracingContext.try_get())

    def environment(self) -> dict[str, str]:
        facts = {
            "version.torch": str(torch.__version__),
            "torch.kernels": torch.backends.cpu.get_cpu_capability(),
            "torch.threads": str(torch.get_num_threads()),
        }
        if self.uses("inductor"):
            facts["torch.compiler"] = "inductor"
        if self.uses("cuda"):
            facts["gpu.model"] = torch.cuda.get_device_name()
            facts["gpu.capability"] = ".".join(map(str, torch.cuda.get_device_capability()))
            facts["version.cuda"] = str(torch.version.cuda)
            facts["version.cudnn"] = str(torch.backends.cudnn.version())
        return facts

    def _enter_modes(self) -> None:
        # torch 2.9 frees a mode that only its stack holds, as it takes it off.
        self._local.modes = [mode().__enter__() for mode in self._modes]

    def _read_aten(self) -> SettingStatus:
        seen = torch.backends.cpu.get_cpu_capability()
        wanted = {"avx2": ("AVX2",), "baseline": ("DEFAULT", "NO AVX")}.get(str(self.settings["isa_aten"]), (seen,))
        return read_as(seen in wanted, seen)

    def _read_mkl(self) -> SettingStatus:
        if not torch.backends.mkl.is_available():
            return SettingStatus("not-applicable", "this build has no MKL")
        library = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
        get_branch = getattr(ctypes.CDLL(str(library)), "mkl_serv_cbwr_get", None) if library.exists() else None
        wanted = _MKL_BRANCHES.get(str(self.settings["isa_mkl"]))
        if get_branch is None or wanted is None or (variables := self.read_variables("isa_mkl")) != APPLIED:
            return self.read_variables("isa_mkl")
        # With the variable in place, any other branch is MKL's own choice.
        return (
            variables
            if get_branch(1) == wanted
            else SettingStatus("not-applicable", "MKL takes this on Intel CPUs only")
        )

    def _read_onednn(self) -> SettingStatus:
        if not torch.backends.mkldnn.is_available():
            return SettingStatus("not-applicable", "this build has no oneDNN")
        wanted = _ONEDNN_ISAS.get(str(self.settings["isa_onednn"]))
        seen = _onednn_isa() if wanted else None
        return read_as(bool(re.search(wanted, seen)), seen) if wanted and seen else self.read_variables("isa_onednn")

    def _read_bfx9(self) -> SettingStatus | None:
        """Anywhere else, torch takes the value and cuBLAS or the CPU ignores it."""
        capable = self.uses("cuda") and torch.cuda.get_device_capability()[0] == 10
        if self.settings["matmul_precision"] == "bfx9" and not capable:
            return SettingStatus("unsupported", "it needs a GPU of compute capability 10")
        return None

    def _read_flushing(self) -> SettingStatus | None:
        # Large enough to be split over every thread of the pool.
        halved = torch.full((torch.get_num_threads() << 16,), 1.5e-38, dtype=torch.float32, device="cpu") * 0.5
        share = float((halved.view(torch.int32) == 0).float().mean())
        if self.uses("cuda") and self.settings["flush_denormals"]:
            return SettingStatus("unsupported", "CUDA kernels have their own mode")
        return None if share == self.settings["flush_denormals"] else read_as(False, f"{share:.0%} flushed")

    def _read_compile(self) -> SettingStatus:
        graphs = compiling.graph_count()
        if self.settings["compile"]:
            return APPLIED if graphs else SettingStatus("unsupported", "torch.compile found nothing to compile")
        return read_as(not graphs, f"{graphs} compiled graphs")


def _keep_autocast_out_of_backward() -> None:
    """Mixed precision covers the forward pass. The backward pass follows the dtypes that it chose."""
    run_backward = torch.autograd._engine_run_backward

    @functools.wraps(run_backward)
    def without_autocast(*args: Any, **kwargs: Any) -> Any:
        with torch._C._DisableAutocast():
            return run_backward(*args, **kwargs)

    torch.autograd._engine_run_backward = without_autocast


def _widen_for_numpy() -> None:
    """A workload that was written for float32 calls `numpy()` on results that are now bfloat16, which NumPy lacks."""
    convert = torch.Tensor.numpy

    @functools.wraps(convert)
    def widened(tensor: Any, **options: Any) -> Any:
        return convert(tensor.float() if tensor.dtype is torch.bfloat16 else tensor, **options)

    torch.Tensor.numpy = widened


def _onednn_isa() -> str | None:
    """oneDNN has no getter, but it names its instruction set the first time that it logs to standard output."""
    with tempfile.TemporaryFile() as log:
        saved = os.dup(1)
        os.dup2(log.fileno(), 1)
        try:
            with torch.backends.mkldnn.verbose(1):
                torch.ones(4, dtype=torch.float32, device="cpu").to_mkldnn().relu()
        finally:
            os.dup2(saved, 1)
            os.close(saved)
        log.seek(0)
        match = re.search(r"cpu,isa:(.*)", log.read().decode(errors="replace"))
    return match[1] if match else None


ADAPTER = TorchAdapter
