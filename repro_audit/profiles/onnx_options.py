"""The options of an ONNX Runtime session behind each setting."""

from dataclasses import dataclass, field

from repro_audit.profiles.passes import ONNX_RULE_RUNNER, ONNX_RULES, PASSES, pass_states
from repro_audit.profiles.settings import Settings, named


@dataclass
class SessionPlan:
    # Attributes of SessionOptions, each as a Python expression in which `ort` is the module.
    attributes: dict[str, str] = field(default_factory=dict)
    entries: dict[str, str] = field(default_factory=dict)
    # Options of the CUDA provider.
    cuda: dict[str, str] = field(default_factory=dict)
    disabled: tuple[str, ...] = ()
    enabled: tuple[str, ...] = ()


def session_plan(key: str, settings: Settings) -> SessionPlan:
    value = settings[key]
    flag = "1" if value else "0"
    if key == "fusion" or key.startswith("passes."):
        return _optimisers(settings)
    mode = f"ort.ExecutionMode.ORT_{'SEQUENTIAL' if value else 'PARALLEL'}"
    tf32 = "ieee" not in (settings.get("matmul_precision"), settings.get("conv_precision"))
    return {
        "deterministic": SessionPlan({"use_deterministic_compute": repr(value)}),
        "autotune": SessionPlan(cuda={"cudnn_conv_algo_search": "EXHAUSTIVE" if value else "HEURISTIC"}),
        "single_stream": SessionPlan({"execution_mode": mode}),
        "threads": SessionPlan({"intra_op_num_threads": repr(value)}),
        "matmul_precision": SessionPlan(cuda={"use_tf32": str(int(tf32))}),
        "conv_precision": SessionPlan(cuda={"use_tf32": str(int(tf32))}),
        "fast_math": SessionPlan(entries={"optimization.enable_gelu_approximation": flag}),
        "flush_denormals": SessionPlan(entries={"session.set_denormal_as_zero": flag}),
        "buffer_reuse": SessionPlan({"enable_mem_pattern": repr(value), "enable_mem_reuse": repr(value)}),
    }.get(key, SessionPlan())


def _optimisers(settings: Settings) -> SessionPlan:
    states = pass_states(settings, PASSES["onnx"])
    if any(states.get(rule) for rule in ONNX_RULES) and ONNX_RULE_RUNNER not in named(settings, "passes"):
        states[ONNX_RULE_RUNNER] = True
    on = tuple(name for name, state in states.items() if state)
    off = tuple(name for name, state in states.items() if not state)
    if not on and "fusion" not in settings:
        return SessionPlan(disabled=off)
    level = f"ort.GraphOptimizationLevel.ORT_{'ENABLE' if on else 'DISABLE'}_ALL"
    return SessionPlan({"graph_optimization_level": level}, disabled=off if on else (), enabled=on)
