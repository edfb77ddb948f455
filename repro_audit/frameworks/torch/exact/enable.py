"""Turns exact arithmetic on: for a thread by the mode, and for the process by replacing torch's own choices."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from repro_audit.errors import AuditError
from repro_audit.floats.fpu import flushing
from repro_audit.frameworks.torch.dispatch import facts_of, hide_from_dynamo
from repro_audit.frameworks.torch.exact import optimizers, sampling, threads_and_processes
from repro_audit.frameworks.torch.exact.mode import ExactMode, active_mode, run_composite
from repro_audit.frameworks.torch.exact.table import COMPOSITES
from repro_audit.worker.exact import Refused

_DYNAMO, _TRITON = "torch._dynamo", "triton.runtime.jit"


class _Replacements:
    """They are in place while any thread is in a block. A thread outside one still gets torch's own code."""

    def __init__(self, install: Callable[[ExitStack], None]) -> None:
        self._install = install
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._install(self._undo)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


def _install(undo: ExitStack) -> None:
    # Once glibc has freed a block of this size, it keeps smaller ones. It would otherwise hand each op's float64
    # copies back to the system, and fault them in again for the next op.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
    hide_from_dynamo(ExactMode.__torch_dispatch__.__code__)
    if _DYNAMO in sys.modules:
        undo.enter_context(_run_eagerly())
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    for name in COMPOSITES:
        packet = getattr(torch.ops.aten, name)
        for op in (getattr(packet, overload) for overload in packet.overloads() if overload != "out"):
            keys = torch._C.DispatchKey
            own = functools.partial(
                op._op_dk, keys.CompositeImplicitAutograd if facts_of(op).composite else keys.Autograd
            )
            for key in ("AutogradCPU", "AutogradCUDA"):
                library.impl(op, _choosing(functools.partial(run_composite, name), own), key)
    if hasattr(torch._C, "_jit_texpr_fuser_enabled"):
        # In the releases that have TorchScript, its fused kernels would bypass the mode.
        undo.callback(torch._C._jit_set_texpr_fuser_enabled, torch._C._jit_texpr_fuser_enabled())
        torch._C._jit_set_texpr_fuser_enabled(False)
    for owner, name, replacement in [*optimizers.replacements(), *_functions()]:
        own = getattr(owner, name)
        setattr(owner, name, _choosing(replacement, own))
        undo.callback(setattr, owner, name, own)


def _functions() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    yield torch.nn.init, "_no_grad_trunc_normal_", sampling.truncated_normal
    # The fast path of nn.Transformer and nn.MultiheadAttention is one fused kernel.
    yield torch.backends.mha, "get_fastpath_enabled", lambda: False
    # einsum orders its products differently where opt_einsum happens to be installed.
    yield torch.backends.opt_einsum, "is_available", lambda: False
    yield torch, "are_deterministic_algorithms_enabled", _deterministic_outside_functional
    yield torch, "set_flush_denormal", _keep_subnormals
    if launchers := sys.modules.get(_TRITON):
        yield launchers.JITFunction, "run", _refuse_triton


def _deterministic_outside_functional() -> bool:
    """With deterministic algorithms on, `interpolate` and `pad` would take other formulas on a GPU only."""
    return sys._getframe(2).f_globals is not vars(torch.nn.functional) and bool(
        torch._C._get_deterministic_algorithms()
    )


def _run_eagerly() -> Any:
    """The mode alone keeps torch.compile from compiling, but `fullgraph=True` would take that for an error."""
    return torch.compiler.set_stance("force_eager")


def _keep_subnormals(flushes: bool) -> bool:
    if flushes:
        raise Refused("torch.set_flush_denormal(True)", "each device flushes in its own way")
    return True


def _refuse_triton(kernel: Any, *args: Any, **kwargs: Any) -> None:
    raise Refused(f"the Triton kernel {kernel.__name__}")


def _choosing(exact: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: (exact if active_mode() else own)(*args, **kwargs)


REPLACEMENTS = _Replacements(_install)
# A worker's session has its own way to follow the workload into threads and processes.
_INHERITANCE = _Replacements(threads_and_processes.install)


def for_the_whole_run(
    on_float_op: Callable[[], None], after_import: Callable[[str, Callable[[], None]], None]
) -> Callable[[], ExactMode]:
    """Prepare a worker, and return what makes the mode that each of its threads has to enter."""
    REPLACEMENTS.__enter__()
    after_import(_DYNAMO, _run_eagerly)
    after_import(_TRITON, lambda: setattr(sys.modules[_TRITON].JITFunction, "run", _refuse_triton))
    return lambda: ExactMode(on_float_op)


@contextmanager
def block() -> Iterator[None]:
    if active_mode():
        yield
        return
    if flushing():
        raise AuditError("exact arithmetic needs subnormal numbers. Call torch.set_flush_denormal(False) before it.")
    with REPLACEMENTS, _INHERITANCE, ExactMode() as mode:
        try:
            yield
        finally:
            mode.ended.set()
