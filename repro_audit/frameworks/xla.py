"""XLA, the compiler that several frameworks use. All of its settings are flags in one variable."""

import re

from repro_audit.interface.setting import Choice, Meaning, Variables, isa_setting, pass_states
from repro_audit.protocol.manifest import Settings

NEEDS = {"xla": "XLA compiled nothing"}
FLAG_LISTS = {"XLA_FLAGS": " "}
SETTINGS = (isa_setting("xla", "code that XLA generates"),)
# `dot-library-rewriter` fuses sums and elementwise ops too, into calls of a kernel library.
PASSES = ("fusion", "algsimp", "dot-library-rewriter", "constant_folding", "cse", "transpose-folding", "reshape-mover")

_UNKNOWN_ISA_FLAG = r"Unknown flags? in XLA_FLAGS: .*--xla_cpu_(max_isa|enable_platform_dependent_math)"


def autotune_flags(choice: Choice) -> Variables:
    return {"XLA_FLAGS": f"--xla_gpu_autotune_level={4 if choice.value else 0}"}


def pass_flags(choice: Choice) -> Variables:
    """XLA ignores the name of a pass that it lacks, so this is safe in every version."""
    off = [name for name, on in pass_states(choice.settings, PASSES).items() if not on]
    concerned = choice.key == "fusion" or choice.key.removeprefix("passes.") in PASSES
    return {"XLA_FLAGS": f"--xla_disable_hlo_passes={','.join(off)}"} if off and concerned else {}


def crash_hint(settings: Settings, log: str) -> str:
    """XLA aborts on a flag that it does not know, and cannot be asked beforehand."""
    if "isa_xla" not in settings or not re.search(_UNKNOWN_ISA_FLAG, log):
        return ""
    return (
        f"isa_xla={settings['isa_xla']} is unsupported in this version of XLA, which lacks the flags for it.\n"
        "Upgrade the framework, or pass --set isa_xla=native."
    )


def _isa_flags(choice: Choice) -> Variables:
    isa = {"avx2": "AVX2", "baseline": "SSE4_2"}.get(str(choice.value))
    return {"XLA_FLAGS": f"--xla_cpu_max_isa={isa} --xla_cpu_enable_platform_dependent_math=false"} if isa else {}


MEANINGS = {
    "isa_xla": Meaning("`--xla_cpu_max_isa`, no platform-dependent math", variables=_isa_flags, needs=("xla",)),
    "fast_math": Meaning(
        "`--xla_cpu_enable_fast_math`",
        variables=lambda choice: {"XLA_FLAGS": f"--xla_cpu_enable_fast_math={str(choice.value).lower()}"},
        needs=("xla",),
    ),
}
