"""Settings that belong to the whole process, and not to one framework."""

import os
import sys

from repro_audit.errors import AuditError
from repro_audit.floats import fpu
from repro_audit.profiles.settings import ISA_KEYS, Settings
from repro_audit.profiles.variables import variables_hold, variables_of
from repro_audit.worker.machine import cpu_features, glibc_features
from repro_audit.worker.setting_status import APPLIED, VARIABLE_CHANGED, SettingStatus, read_as


def prepare_process(settings: Settings) -> None:
    """Call this before anything starts a thread, since threads inherit the floating-point mode."""
    if "flush_denormals" in settings and fpu.can_set_flushing():
        fpu.set_flushing(bool(settings["flush_denormals"]))
    for key in ISA_KEYS:
        needed = {"avx2": "avx2", "baseline": "sse4_2"}.get(str(settings.get(key)))
        if needed and needed not in cpu_features():
            raise AuditError(f"{key}={settings[key]} needs an x86-64 CPU with {needed}, and this is not one.")


def die_with_parent() -> None:
    """A launcher may put workers in sessions of their own, out of reach if it is killed."""
    if sys.platform == "linux":
        import ctypes
        import signal

        # 1 is PR_SET_PDEATHSIG.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)


def read_back_process(key: str, settings: Settings) -> SettingStatus:
    if key.startswith("ascend."):
        return SettingStatus("not-applicable", "for Ascend hardware")
    if key == "isa_libm" and settings[key] != "native":
        active = glibc_features(active=True)
        if active is None:
            return SettingStatus("not-applicable", "the C library is not glibc 2.33 or later on x86")
        hidden = "avx512f" if settings[key] == "avx2" else "fma"
        return read_as(hidden not in active, " ".join(active), "unsupported")
    return APPLIED if variables_hold(key, settings, os.environ) else VARIABLE_CHANGED


def read_back_program(key: str, settings: Settings, neutral: bool) -> SettingStatus:
    """Another program gets the environment variables and nothing else, and cannot be asked what it did with them."""
    if names := [name for name, value in variables_of(key, settings).items() if value is not None]:
        return SettingStatus("applied", f"through {', '.join(names)}")
    return SettingStatus("not-applicable" if neutral else "unsupported", "a program takes only environment variables")
