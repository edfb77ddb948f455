"""Settings as NEC SOL's `Determinism` flags and its `autotune` option."""

from repro_audit.errors import AuditError
from repro_audit.profiles.export.comments import header, joined
from repro_audit.profiles.settings import Settings, setting_for
from repro_audit.protocol.manifest import Value
from repro_audit.registry import FRAMEWORKS

# Each flag relaxes the arithmetic. This is the value of the key that asks for it.
FLAGS: dict[str, tuple[Value, str]] = {
    "matmul_precision": ("tf32", "GEMM_TF32"),
    "fp16_accumulate": (True, "GEMM_FP16"),
    "bf16_accumulate": (True, "GEMM_BF16"),
    "conv_precision": ("tf32", "Conv_TF32"),
    "autotune": (True, "Conv_Benchmark"),
    "deterministic": (False, "Conv_Nondeterministic"),
}


def sol_export(settings: Settings, source: str, framework: str) -> str:
    spec = FRAMEWORKS[framework]
    if not spec.sol_member:
        supported = ", ".join(name for name, other in FRAMEWORKS.items() if other.sol_member)
        raise AuditError(f"SOL does not support {framework}. Pass one of these as --framework: {supported}.")
    members = [spec.sol_member]
    members += [flag for key, (value, flag) in FLAGS.items() if settings.get(key) == value]
    left_out = {
        key: "no counterpart in SOL"
        for key, value in settings.items()
        if key not in FLAGS or value not in (FLAGS[key][0], setting_for(key).strict)
    }
    notes = [f"--to {framework} prints the settings of the framework itself."] if left_out else []
    if undecided := [flag for key, (_, flag) in FLAGS.items() if key not in settings]:
        notes.append(f"The profile does not decide {', '.join(undecided)}. A flag that is not in the set is off.")
    uses = ["# model = sol.optimize(model, determinism=determinism)", *(f"# or: {use}" for use in spec.sol_usage)]
    return joined(
        header(
            "For SOL 0.6 or later. It follows SOL's documentation, and was not run on SOL.",
            source,
            settings,
            left_out,
            notes,
        ),
        ["import sol"],
        [f'sol.config["autotune"] = {settings["autotune"]}'] if "autotune" in settings else [],
        ["determinism = {", *(f"    sol.hlir.Determinism.{member}," for member in members), "}", *uses],
    )
