"""Hooks into torch.compile, and `compile=true` for workloads that do not call it themselves."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch


def graph_count() -> int:
    utils = sys.modules.get("torch._dynamo.utils")
    return int(utils.counters["stats"]["unique_graphs"]) if utils else 0


def during_compilation(block: Callable[[], AbstractContextManager[None]]) -> None:
    stack = ExitStack()
    callbacks = sys.modules["torch._dynamo"].callback_handler
    callbacks.register_start_callback(lambda *event: stack.enter_context(block()))
    callbacks.register_end_callback(lambda *event: stack.close())


def before_inductor(action: Callable[[], None]) -> None:
    """Call `action` in the thread that compiles each graph, under the `options` and `mode` of its torch.compile."""
    module: Any = sys.modules["torch._inductor.compile_fx"]
    compile_graph = module.compile_fx

    @functools.wraps(compile_graph)
    def compile_after_action(*args: Any, **kwargs: Any) -> Any:
        with module.config.patch(kwargs.get("config_patches") or {}):
            action()
        return compile_graph(*args, **kwargs)

    module.compile_fx = compile_after_action


def set_for_all_threads(config: Any, option: str, value: object) -> None:
    """An assignment to a compiler's option holds for one thread only, but its default holds for all."""
    setattr(config, option, value)
    config._config[option].default = value


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    import torch._dynamo

    # Dynamo would swap the workload's NumPy calls, its random numbers too, for torch's.
    set_for_all_threads(torch._dynamo.config, "trace_numpy", False)
    # Past the limit it silently runs eagerly, and the suite compiles one function for many ops and dtypes.
    for limit in ("recompile_limit", "accumulated_recompile_limit"):
        set_for_all_threads(torch._dynamo.config, limit, 4096)
    result: Callable[..., Any] = torch.compile(function, dynamic=False)
    return result


def compile_outermost_modules() -> None:
    """Compile each module that is called from outside any other module, as its author would have."""
    call = torch.nn.Module.__call__
    models: dict[int, Any] = {}

    def call_compiled(module: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return call(module, *args, **kwargs)
        torch.nn.Module.__call__ = call
        try:
            if id(module) not in models:
                models[id(module)] = module if hasattr(module, "_orig_mod") else compiled(module)
            return models[id(module)](*args, **kwargs)
        finally:
            torch.nn.Module.__call__ = call_compiled

    torch.nn.Module.__call__ = call_compiled


def around_inductor(wrapper: Callable[[Callable[[list[Any]], Any], list[Any]], Any]) -> None:
    """Have each run of Inductor's generated code, forward or backward, go through `wrapper(run, inputs)`."""
    graph = sys.modules["torch._inductor.output_code"].CompiledFxGraph
    call = graph.__call__
    graph.__call__ = lambda self, inputs: wrapper(lambda given: call(self, given), inputs)
