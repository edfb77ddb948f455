"""The options of an ONNX Runtime session behind each setting."""

import textwrap
from dataclasses import dataclass, field, replace

from repro_audit.frameworks.onnx.passes import ENABLING_ENTRIES, PASSES, RULES
from repro_audit.interface.setting import pass_states
from repro_audit.protocol.manifest import Settings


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
        entry = ENABLING_ENTRIES.get(key.removeprefix("passes."))
        return replace(_optimisers(settings), entries={entry: flag} if entry else {})
    mode = f"ort.ExecutionMode.ORT_{'SEQUENTIAL' if value else 'PARALLEL'}"
    tf32 = "ieee" not in (settings.get("matmul_precision"), settings.get("conv_precision"))
    return {
        "deterministic": SessionPlan({"use_deterministic_compute": repr(value)}),
        "autotune": SessionPlan(cuda={"cudnn_conv_algo_search": "EXHAUSTIVE" if value else "HEURISTIC"}),
        "single_stream": SessionPlan({"execution_mode": mode}),
        "threads": SessionPlan({"intra_op_num_threads": repr(value)}),
        "matmul_precision": SessionPlan(cuda={"use_tf32": str(int(tf32))}),
        "conv_precision": SessionPlan(cuda={"use_tf32": str(int(tf32))}),
        "fast_math": SessionPlan(entries={ENABLING_ENTRIES["GeluApproximation"]: flag}),
        "flush_denormals": SessionPlan(entries={"session.set_denormal_as_zero": flag}),
        "buffer_reuse": SessionPlan({"enable_mem_pattern": repr(value), "enable_mem_reuse": repr(value)}),
    }.get(key, SessionPlan())


def session_source(settings: Settings) -> list[str]:
    """The source of `onnx_session(path)`, which makes a session with these settings."""
    plans = [session_plan(key, settings) for key in settings]
    body = ["options = ort.SessionOptions()"]
    for plan in plans:
        body += [f"options.{name} = {source}" for name, source in plan.attributes.items()]
        body += [f"options.add_session_config_entry({name!r}, {text!r})" for name, text in plan.entries.items()]
    body = list(dict.fromkeys(body))
    if cuda := {name: text for plan in plans for name, text in plan.cuda.items()}:
        body.append(f"cuda = {cuda!r}")
        body.append("providers = [(name, cuda if name == 'CUDAExecutionProvider' else {}) for name in providers]")
    arguments = "path, options, list(providers)"
    if disabled := list(dict.fromkeys(name for plan in plans for name in plan.disabled)):
        body += textwrap.wrap(f"disabled = {disabled!r}", 114, subsequent_indent="    ")
        arguments += ", disabled_optimizers=disabled"
    body.append(f"return ort.InferenceSession({arguments})")
    return ["def onnx_session(path, providers=('CPUExecutionProvider',)):", *(f"    {line}" for line in body)]


def _optimisers(settings: Settings) -> SessionPlan:
    states = pass_states(settings, PASSES)
    for transformer, rules in RULES.items():
        if any(map(states.get, rules)) and f"passes.{transformer}" not in settings:
            states[transformer] = True
    on = tuple(name for name, state in states.items() if state)
    off = tuple(name for name, state in states.items() if not state)
    if not on and "fusion" not in settings:
        return SessionPlan(disabled=off)
    level = f"ort.GraphOptimizationLevel.ORT_{'ENABLE' if on else 'DISABLE'}_ALL"
    return SessionPlan({"graph_optimization_level": level}, disabled=off if on else (), enabled=on)
