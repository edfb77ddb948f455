"""Installs the shadows, and follows values along the ways out of torch that its dispatcher does not see."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from repro_audit.frameworks.torch import dispatch
from repro_audit.frameworks.torch.export_guard import leave_exporters_alone
from repro_audit.frameworks.torch.shadow.collectives import run_collective
from repro_audit.frameworks.torch.shadow.compiled import watch_inductor
from repro_audit.frameworks.torch.shadow.loaders import watch_sampler, watch_workers
from repro_audit.frameworks.torch.shadow.memory import has_memory
from repro_audit.frameworks.torch.shadow.mode import ShadowMode, Shadows
from repro_audit.frameworks.torch.shadow.native_writes import watch_native_writes
from repro_audit.worker.shadow import original_functions
from repro_audit.worker.shadow.values import Tracked

if TYPE_CHECKING:
    from repro_audit.worker.session_interface import Host
    from repro_audit.worker.shadow.recorder import ShadowRecorder

# Its kernels are unregistered if it is freed.
_KERNELS = torch.library.Library("aten", "IMPL")


def shadow(recorder: ShadowRecorder, session: Host, other_modes: bool) -> Callable[[], dispatch.Mode]:
    """Prepare torch, and return what makes the mode that each thread has to enter."""
    shadows = Shadows(recorder, dispatch.unhooked if other_modes else nullcontext)
    shadows.run_collective = functools.partial(run_collective, shadows)

    def find(value: Any) -> Tracked | None:
        if not (isinstance(value, torch.Tensor) and has_memory(value)):
            return None
        with dispatch.unhooked():
            return shadows.memory.tracked(value)

    def last_write(value: object) -> int | None:
        # A compiler's or a transform's tensors have no memory to ask for.
        return None if torch.compiler.is_compiling() else shadows.memory.last_write(value)

    def stepped(optimiser: Any, args: Any, kwargs: Any) -> None:
        if recorder.active and not torch.compiler.is_compiling():
            parameters = (parameter for group in optimiser.param_groups for parameter in group["params"])
            recorder.step("optimizer", list(filter(None, map(find, parameters))))

    dispatch.hide_from_dynamo(stepped.__code__)
    session.imports.after("torch._inductor.compile_fx", lambda: watch_inductor(shadows))
    session.imports.after("torch._dynamo.eval_frame", _give_dynamo_originals)
    recorder.finders.append(find)
    recorder.aliases.finders.append(last_write)
    register_optimizer_step_post_hook(stepped)
    for method, shares_memory in (("numpy", True), ("__dlpack__", True), ("tolist", False)):
        _watch_export(shadows, session, method, shares_memory)
    _watch_saving(recorder, torch, "save")
    session.imports.after("safetensors.torch", lambda: _watch_safetensors(recorder))
    watch_sampler(recorder)
    watch_workers(shadows)
    watch_native_writes(shadows, session.imports.after)
    leave_exporters_alone(session)
    _keep_values_only_kernels()
    return lambda: ShadowMode(shadows)


def _keep_values_only_kernels() -> None:
    """Under any dispatch mode torch computes the vectors too, and so gets other last bits in the values."""

    def needs_vectors(matrix: Any) -> bool:
        return bool(matrix.requires_grad and torch.is_grad_enabled()) or torch.autograd.forward_ad._current_level >= 0

    def eigenvalues(matrix: Any, triangle: str = "L") -> Any:
        return torch.ops.aten._linalg_eigh(matrix, triangle, needs_vectors(matrix))[0]

    def singular_values(matrix: Any, *, driver: str | None = None) -> Any:
        return torch.ops.aten._linalg_svd(matrix, False, needs_vectors(matrix), driver=driver)[1]

    for key in ("AutogradCPU", "AutogradCUDA", "CPU", "CUDA"):
        _KERNELS.impl("linalg_eigvalsh", eigenvalues, key)
        _KERNELS.impl("linalg_svdvals", singular_values, key)


def _give_dynamo_originals() -> None:
    """Dynamo reads the user's bytecode, and must not find NumPy's shadows in it."""
    context: Any = sys.modules["torch._dynamo.eval_frame"].OptimizeContext
    create = context.__init__

    @functools.wraps(create)
    def watched(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        self.enter_exit_hooks.append(original_functions.restore_all)

    context.__init__ = watched


def _watch_export(shadows: Shadows, session: Host, method: str, shares_memory: bool) -> None:
    export = getattr(torch.Tensor, method)

    def watched(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        exported = export(tensor, *args, **kwargs)
        ours = session.hooks_suspended() or torch.compiler.is_compiling()
        if shadows.recorder.active and not ours and has_memory(tensor):
            with dispatch.unhooked():
                shadows.leave(tensor)
                if shares_memory:
                    shadows.memory.expose(tensor)
        return exported

    dispatch.hide_from_dynamo(watched.__code__)
    setattr(torch.Tensor, method, functools.wraps(export)(watched))


def _watch_safetensors(recorder: ShadowRecorder) -> None:
    import safetensors.torch

    _watch_saving(recorder, safetensors.torch, "save_file")


def _watch_saving(recorder: ShadowRecorder, module: Any, name: str) -> None:
    """The function takes what to save, and then where."""
    save = getattr(module, name)

    @functools.wraps(save)
    def watched(*args: Any, **kwargs: Any) -> Any:
        returned = save(*args, **kwargs)
        nest, file = (*args, *kwargs.values())[:2]
        path = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", "memory")
        recorder.saved(os.path.abspath(str(path)), _tensors_of(nest, set()))
        return returned

    setattr(module, name, watched)


def _tensors_of(nest: Any, seen: set[int]) -> list[Any]:
    """A checkpoint may hold any object, and may hold itself."""
    if isinstance(nest, torch.Tensor):
        return [nest]
    if id(nest) in seen or not isinstance(nest, dict | list | tuple):
        return []
    seen.add(id(nest))
    return [x for member in (nest.values() if isinstance(nest, dict) else nest) for x in _tensors_of(member, seen)]
