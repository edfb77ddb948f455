"""The environment variables behind each setting. Libraries read them once, so they are set before a process starts."""

from collections.abc import Callable, Mapping

from repro_audit.profiles.passes import XLA, pass_states
from repro_audit.profiles.settings import Settings, named
from repro_audit.protocol.manifest import Value

# None removes the variable.
Variables = dict[str, str | None]

# Variables that hold a list of flags, with their separators. Ours are added to the user's.
FLAG_LISTS = {"XLA_FLAGS": " ", "GLIBC_TUNABLES": ":"}

# NumPy ignores names that it does not know, so these hold the names from before 2.4 and from after.
_NUMPY_AVX512 = "X86_V4 AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL AVX512_SPR"
NUMPY_DISABLED = {"avx2": _NUMPY_AVX512, "baseline": f"X86_V3 AVX F16C FMA3 AVX2 {_NUMPY_AVX512}"}


def _level(variable: str, avx2: str, baseline: str, *rivals: str) -> Callable[[Value], Variables]:
    levels = {"avx2": avx2, "baseline": baseline, "compatible": "COMPATIBLE"}
    return lambda value: {variable: levels.get(str(value)), **dict.fromkeys(rivals)}


def _xla_isa(value: Value) -> Variables:
    if value == "native":
        return {}
    isa = "AVX2" if value == "avx2" else "SSE4_2"
    return {"XLA_FLAGS": f"--xla_cpu_max_isa={isa} --xla_cpu_enable_platform_dependent_math=false"}


def _libm_isa(value: Value) -> Variables:
    hidden = {"avx2": "-AVX512F", "baseline": "-AVX512F,-AVX2,-FMA,-FMA4,-AVX"}.get(str(value))
    return {"GLIBC_TUNABLES": f"glibc.cpu.hwcaps={hidden}"} if hidden else {}


def _precision(level: Value, *tf32_overrides: str) -> Variables:
    """These win over the frameworks' switches, which still read back as they were set."""
    onednn = "ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE", "TF_SET_ONEDNN_FPMATH_MODE"
    return dict.fromkeys((*onednn, *(["NVIDIA_TF32_OVERRIDE"] if level == "tf32" else tf32_overrides)))


_THREAD_POOLS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")

_BY_KEY: dict[str, Callable[[Value], Variables]] = {
    "seed": lambda seed: {"PYTHONHASHSEED": str(seed)},
    "deterministic": lambda on: {
        "TF_DETERMINISTIC_OPS": "1" if on else None,
        **({"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if on else {}),
    },
    "autotune": lambda on: {
        "TF_CUDNN_USE_AUTOTUNE": "1" if on else "0",
        "XLA_FLAGS": f"--xla_gpu_autotune_level={4 if on else 0}",
    },
    "single_stream": lambda on: {"TF_NUM_INTEROP_THREADS": "1" if on else None},
    "threads": lambda count: {
        **dict.fromkeys(_THREAD_POOLS, str(count)),
        "MKL_DYNAMIC": "FALSE",
        # With these, a pool has fewer threads than it says.
        **dict.fromkeys(("OMP_DYNAMIC", "OMP_THREAD_LIMIT", "MKL_DOMAIN_NUM_THREADS")),
    },
    "isa_aten": _level("ATEN_CPU_CAPABILITY", "avx2", "default"),
    "isa_mkl": _level("MKL_CBWR", "AVX2", "SSE4_2", "MKL_ENABLE_INSTRUCTIONS"),
    "isa_onednn": _level("ONEDNN_MAX_CPU_ISA", "AVX2", "SSE41", "DNNL_MAX_CPU_ISA"),
    "isa_numpy": _level("NPY_DISABLE_CPU_FEATURES", *NUMPY_DISABLED.values(), "NPY_ENABLE_CPU_FEATURES"),
    "isa_openblas": _level("OPENBLAS_CORETYPE", "Haswell", "Nehalem"),
    "isa_libm": _libm_isa,
    "isa_xla": _xla_isa,
    "onednn": lambda on: {"TF_ENABLE_ONEDNN_OPTS": "1" if on else "0"},
    "matmul_precision": lambda level: _precision(level, "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
    "conv_precision": _precision,
    "fast_math": lambda on: {"XLA_FLAGS": f"--xla_cpu_enable_fast_math={'true' if on else 'false'}"},
    "compile": lambda on: {"TORCHDYNAMO_DISABLE": None if on else "1", "TORCH_COMPILE_DISABLE": None},
}


def variables_of(key: str, settings: Settings) -> Variables:
    """The variables that one of the settings stands for."""
    if key.startswith("env."):
        return {key.removeprefix("env."): str(settings[key])}
    if key == "fusion" or key.removeprefix("passes.") in XLA:
        off = [name for name, on in pass_states(settings, XLA).items() if not on]
        return {"XLA_FLAGS": f"--xla_disable_hlo_passes={','.join(off)}"} if off else {}
    return _BY_KEY[key](settings[key]) if key in _BY_KEY else {}


def environment_for(settings: Settings, inherited: Mapping[str, str]) -> Variables:
    """The changes to make to `inherited`. A variable given as `env.NAME` wins, or starts its list of flags."""
    given: Variables = {name: str(value) for name, value in named(settings, "env").items()}
    changes = dict(given)
    for key in settings:
        for name, value in ({} if key.startswith("env.") else variables_of(key, settings)).items():
            if name in FLAG_LISTS:
                flags = changes.get(name, inherited.get(name)) or ""
                changes[name] = flags if str(value) in flags else FLAG_LISTS[name].join(filter(None, (flags, value)))
            elif name not in given:
                changes[name] = value
    return changes


def variables_hold(key: str, settings: Settings, environment: Mapping[str, str]) -> bool:
    """Whether `environment` still has what the setting put there."""
    return all(
        str(value) in environment.get(name, "") if name in FLAG_LISTS else environment.get(name) == value
        for name, value in variables_of(key, settings).items()
    )
