"""torch's run-time switches for each setting, as source. Importing this does not import torch."""

from repro_audit.interface.setting import CUDA, Choice, Switch, attribute, pass_states

# Inductor's option for each rewrite, and its values for on and off.
PASSES: dict[str, tuple[str, object, object]] = {
    "elide_precision_casts": ("emulate_precision_casts", False, True),
    "kernel_fusion": ("max_fusion_size", 64, 1),
    "pattern_matcher": ("pattern_matcher", True, False),
    "epilogue_fusion": ("epilogue_fusion", True, False),
    "prologue_fusion": ("prologue_fusion", True, False),
    "split_reductions": ("split_reductions", True, False),
}
# Each of these makes Inductor time kernels, even when `max_autotune` is off.
TUNING_OPTIONS = (
    *("max_autotune_gemm", "max_autotune_pointwise", "max_autotune_reduction", "incremental_autotune"),
    *("coordinate_descent_tuning", "benchmark_fusion"),
)
_ATTENTION_KERNELS = {"math": "math", "flash": "flash", "efficient": "mem_efficient", "cudnn": "cudnn"}

_BACKEND_SETTERS = (
    *("torch.backends:ContextProp.__set__", "torch.backends:_FP32Precision.__setattr__"),
    # These two modules are proxies, and `m` is the real one, in which `flags()` finds its setter.
    *("torch.backends.cudnn:m.set_flags", "torch.backends.mkldnn:m.set_flags"),
    *("torch.backends.cuda:cuBLASModule.__setattr__", "torch:set_float32_matmul_precision"),
)


def backend(path: str, value: object, needs: str = "") -> Switch:
    return attribute(f"torch.backends.{path}", value, needs, _BACKEND_SETTERS)


def inductor(option: str, value: object, needs: str = "inductor", if_absent: object = ...) -> Switch:
    """`if_absent` is how a release without the option behaves, where that is known."""
    # An assignment holds for one thread. The default holds for all, and still gives way to the workload's assignments.
    everywhere = f"inductor.{option} = inductor._config[{option!r}].default = {value!r}"
    if if_absent is ... and needs == "inductor":
        return attribute(f"inductor.{option}", value, needs)._replace(in_worker=everywhere)
    guard = f"if hasattr(inductor, {option!r}): "
    read = f"inductor.{option}" if if_absent is ... else f"getattr(inductor, {option!r}, {if_absent!r})"
    return Switch("inductor", f"{guard}inductor.{option} = {value!r}", read, value, needs, in_worker=guard + everywhere)


def seed(choice: Choice) -> list[Switch]:
    return [Switch("torch", f"torch.manual_seed({choice.value})", "torch.initial_seed()", choice.value)]


def deterministic(choice: Choice) -> list[Switch]:
    on = choice.value
    return [
        Switch(
            "torch",
            f"torch.use_deterministic_algorithms({on})",
            # With `warn_only`, an op that has no deterministic form runs anyway.
            "('off', 'warn_only', 'on')[torch.get_deterministic_debug_mode()]",
            "on" if on else "off",
            # The public function imports Inductor, which takes a second, to set the option that is set below.
            in_worker=f"torch._C._set_deterministic_algorithms({on})",
            setters=("torch:use_deterministic_algorithms", "torch:set_deterministic_debug_mode"),
        ),
        backend("cudnn.deterministic", on, CUDA),
        backend("mkldnn.deterministic", on),
        inductor("deterministic", on, if_absent=on)._replace(write=""),
    ]


def autotune(choice: Choice) -> list[Switch]:
    others = [] if choice.value else [inductor(option, False, if_absent=False) for option in TUNING_OPTIONS]
    return [backend("cudnn.benchmark", choice.value, CUDA), inductor("max_autotune", choice.value), *others]


def threads(choice: Choice) -> list[Switch]:
    setters = "torch:set_num_threads", "threadpoolctl:OpenMPController.set_num_threads"
    write = f"torch.set_num_threads({choice.value})"
    return [Switch("torch", write, "torch.get_num_threads()", choice.value, setters=setters)]


def single_stream(choice: Choice) -> list[Switch]:
    switch = Switch("torch", "torch.set_num_interop_threads(1)", "torch.get_num_interop_threads()", 1)
    return [switch] if choice.value else []


def _precision(path: str, level: str, needs: str = "") -> Switch:
    """An op's own value is set, because one that is left at "none" follows `torch.backends.fp32_precision`."""
    switch = backend(f"{path}.fp32_precision", level, needs)
    return switch._replace(read=f"{switch.read}.replace('none', 'ieee')")


def matmul_precision(choice: Choice) -> list[Switch]:
    # The old setters go first, in this order, to keep the old getters from raising in the workload.
    tf32 = choice.value == "tf32"
    old = f"torch.backends.cuda.matmul.allow_tf32 = {tf32}\n"
    old += f"torch.set_float32_matmul_precision({'high' if tf32 else 'highest'!r})"
    level = "tf32" if tf32 else "ieee"
    on_gpu = "bfx9" if choice.value == "bfx9" else level
    return [Switch("torch", old), _precision("cuda.matmul", on_gpu), _precision("mkldnn.matmul", level)]


def conv_precision(choice: Choice) -> list[Switch]:
    level = "tf32" if choice.value == "tf32" else "ieee"
    return [
        Switch("torch", f"torch.backends.cudnn.allow_tf32 = {level == 'tf32'}", needs=CUDA),
        *(_precision(f"cudnn.{op}", level, CUDA) for op in ("conv", "rnn")),
        # On a CPU, repro-audit rounds the operands itself, so oneDNN must not.
        *(_precision(f"mkldnn.{op}", "ieee") for op in ("conv", "rnn")),
    ]


def accumulate(choice: Choice) -> list[Switch]:
    name = choice.key.removesuffix("_accumulate")
    reduction = backend(f"cuda.matmul.allow_{name}_reduced_precision_reduction", choice.value, CUDA)
    if choice.settings.get("split_k") is False:
        # Assigning a plain value would turn split-K back on.
        reduction = reduction._replace(write="")
    return [reduction, *([backend("cuda.matmul.allow_fp16_accumulation", choice.value, CUDA)] * (name == "fp16"))]


def split_k(choice: Choice) -> list[Switch]:
    """torch has it on by default. It can turn it off only in cuBLASLt, and only with full-precision sums."""
    switches = []
    for name in ("fp16", "bf16"):
        path = f"cuda.matmul.allow_{name}_reduced_precision_reduction"
        write = "" if choice.value else f"torch.backends.{path} = (False, False)"
        switches.append(backend(f"{path}_split_k", choice.value, CUDA)._replace(write=write))
    prefer = "if torch.backends.cuda.is_built(): torch.backends.cuda.preferred_blas_library('cublaslt')"
    library = Switch("torch", prefer, "torch.backends.cuda.preferred_blas_library().name", "Cublaslt", CUDA)
    return switches if choice.value else [*switches, library]


def attention(choice: Choice) -> list[Switch]:
    if choice.value == "auto":
        return []
    # The fast path of MultiheadAttention has kernels of its own.
    fast_path = "torch.backends.mha.%s_fastpath_enabled(%s)"
    switches = [Switch("torch", fast_path % ("set", False), fast_path % ("get", ""), False)]
    for name, kernel in _ATTENTION_KERNELS.items():
        on, setter = name == choice.value, f"enable_{kernel}_sdp"
        write, read = f"torch.backends.cuda.{setter}({on})", f"torch.backends.cuda.{kernel}_sdp_enabled()"
        setters = f"torch.backends.cuda:{setter}", "torch.nn.attention:_sdpa_kernel"
        switches.append(Switch("torch", write, read, on, setters=setters))
    return switches


def autocast(choice: Choice) -> list[Switch]:
    devices = ("cpu", "cuda")
    read = f"[str(torch.get_autocast_dtype(d)) if torch.is_autocast_enabled(d) else 'off' for d in {devices}]"
    if choice.value == "off":
        reads = (f"torch.is_autocast_enabled({device!r})" for device in devices)
        return [Switch("torch", "", " or ".join(reads), False, setters=("torch:set_autocast_enabled",))]
    # Autocast's cache of weights is emptied when a `with` block ends. This one never ends, so it has no cache.
    lines = ["torch.set_autocast_cache_enabled(False)"]
    for device in devices:
        lines.append(f"torch.set_autocast_dtype({device!r}, torch.{choice.value})")
        lines.append(f"torch.set_autocast_enabled({device!r}, True)")
    return [Switch("torch", "\n".join(lines), read, [f"torch.{choice.value}"] * 2, per_thread=True)]


def fast_math(choice: Choice) -> list[Switch]:
    on = choice.value
    contraction = inductor("triton.enable_fp_fusion", on, "triton", True if on else ...)
    switches = [
        inductor("cpp.enable_unsafe_math_opt_flag", on),
        inductor("cpp.enable_floating_point_contract_flag", "fast" if on else "off"),
        inductor("use_fast_math", on),
    ]
    if on:
        return [*switches, contraction]
    # Triton does not contract while casts are emulated, which is the only way to stop it in older releases.
    contraction = contraction._replace(read=f"not inductor.emulate_precision_casts and {contraction.read}")
    return [*switches, contraction, inductor("eager_numerics.division_rounding", True, "triton")]


def flush_denormals(choice: Choice) -> list[Switch]:
    write = "torch.set_flush_denormal(True)" if choice.value else ""
    flag = Switch("torch", write, "float('2.3e-308') / 2 == 0", choice.value, setters=("torch:set_flush_denormal",))
    return [flag] if choice.value else [flag, inductor("eager_numerics.disable_ftz", True, "triton")]


def passes(choice: Choice) -> list[Switch]:
    states = pass_states(choice.settings, PASSES)
    return [
        inductor(option, on if states[name] else off)
        for name, (option, on, off) in PASSES.items()
        if choice.key in ("fusion", f"passes.{name}")
    ]


def buffer_reuse(choice: Choice) -> list[Switch]:
    return [inductor(option, choice.value) for option in ("allow_buffer_reuse", "inplace_buffers")]
