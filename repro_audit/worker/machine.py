"""Describes the machine and the process that a workload runs in."""

import ctypes
import functools
import os
import platform
import re
import sys
from pathlib import Path

from repro_audit.floats.fpu import flushing
from repro_audit.registry import FRAMEWORKS

# By whole name, because a prefix such as TF_ would also let in tokens and cluster addresses.
_SHARED_VARIABLES = """
    CUBLAS_EMULATE_DOUBLE_PRECISION CUBLAS_EMULATE_SINGLE_PRECISION CUBLAS_EMULATION_STRATEGY CUBLAS_WORKSPACE_CONFIG
    CUDA_LAUNCH_BLOCKING CUDA_VISIBLE_DEVICES GLIBC_TUNABLES MKL_CBWR MKL_DYNAMIC MKL_ENABLE_INSTRUCTIONS
    MKL_NUM_THREADS MKL_THREADING_LAYER NCCL_ALGO NCCL_PROTO NVIDIA_TF32_OVERRIDE OMP_DYNAMIC OMP_NUM_THREADS
    OMP_SCHEDULE OMP_THREAD_LIMIT PYTHONHASHSEED
""".split()  # noqa: SIM905
RECORDED_VARIABLES = sorted({*_SHARED_VARIABLES, *(name for f in FRAMEWORKS.values() for name in f.recorded_variables)})

# Libraries, other than the frameworks, whose version can move a workload's numbers.
_RECORDED_MODULES = (
    *("scipy", "transformers", "ml_dtypes", "sklearn", "pandas", "polars", "numba", "xgboost", "lightgbm"),
    *(module for spec in FRAMEWORKS.values() for module in spec.companions),
)

# Where glibc keeps each feature: its own index for the CPUID leaf, the register (EAX is 0), and the bit.
_FEATURES = {
    "sse4_2": (0, 2, 20),
    "avx": (0, 2, 28),
    "fma": (0, 2, 12),
    "avx2": (1, 1, 5),
    "avx512f": (1, 1, 16),
    "avx512_vnni": (1, 2, 11),
    "avx512_bf16": (6, 0, 5),
    "avx512_fp16": (1, 3, 23),
    "amx_bf16": (1, 3, 22),
}
_ROUNDING = {0: "nearest", 0x400: "down", 0x800: "up", 0xC00: "toward zero"}


def describe_machine() -> dict[str, str]:
    facts = {
        "cpu.model": _cpuinfo("model name") or platform.processor(),
        "cpu.vendor": _cpuinfo("vendor_id") or _cpuinfo("CPU implementer"),
        "cpu.arch": platform.machine(),
        "cpu.features": " ".join(cpu_features()),
        "cpu.count": str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()),
        "os": platform.system(),
        "version.libc": " ".join(platform.libc_ver()),
        "version.python": platform.python_version(),
        "float.flush_to_zero": str(flushing()).lower(),
        "float.rounding": _ROUNDING.get(ctypes.CDLL(None).fegetround(), "other"),
    }
    facts |= {f"version.{name}": str(getattr(sys.modules.get(name), "__version__", "")) for name in _RECORDED_MODULES}
    facts |= {f"env.{name}": os.environ[name] for name in RECORDED_VARIABLES if name in os.environ}
    return {key: value for key, value in facts.items() if value.strip() or key.startswith("env.")}


def cpu_features() -> list[str]:
    """The vector features of the CPU that this process sees. Under QEMU, /proc/cpuinfo describes the host."""
    if (features := glibc_features(active=False)) is not None:
        return features
    listed = (_cpuinfo("flags") or _cpuinfo("Features")).split()
    return [name for name in (*_FEATURES, "asimd", "sve", "sve2", "bf16") if name in listed]


def glibc_features(active: bool) -> list[str] | None:
    """The features that the CPU has, or that glibc lets itself use. None without glibc 2.33 on x86."""
    leaf = getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)
    if leaf is None:
        return None
    leaf.restype = ctypes.POINTER(ctypes.c_uint)
    return [name for name, (index, register, bit) in _FEATURES.items() if leaf(index)[4 * active + register] >> bit & 1]


@functools.cache
def _cpuinfo(field: str) -> str:
    path = Path("/proc/cpuinfo")
    match = re.search(rf"^{field}\s*: (.*)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return match[1] if match else ""
