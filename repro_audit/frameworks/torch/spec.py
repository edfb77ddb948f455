"""What is known of PyTorch without importing it."""

from repro_audit.frameworks import onednn
from repro_audit.frameworks.torch import switches
from repro_audit.interface.setting import (
    Choice,
    Meaning,
    Setting,
    Variables,
    Way,
    isa_level,
    isa_setting,
    observed_count,
)
from repro_audit.interface.spec import FrameworkSpec
from repro_audit.protocol.manifest import Settings

_TUNING_VARIABLES = (
    *(f"TORCHINDUCTOR_{option.upper()}" for option in ("max_autotune", *switches.TUNING_OPTIONS)),
    "PYTORCH_TUNABLEOP_ENABLED",
)
_INDUCTOR_VARIABLES = """
    BATCH_INVARIANT CPP_ENABLE_FLOATING_POINT_CONTRACT_FLAG CPP_ENABLE_UNSAFE_MATH_OPT_FLAG DETERMINISTIC
    EMULATE_DIVISION_ROUNDING EMULATE_PRECISION_CASTS ENABLE_FP_FUSION FREEZING NUMERICS SPLIT_REDUCTIONS USE_FAST_MATH
""".split()  # noqa: SIM905


def _precision_overrides(choice: Choice) -> Variables:
    """These win over the switches, which still read back as they were set."""
    forces_tf32 = choice.key == "matmul_precision" and choice.value != "tf32"
    return dict.fromkeys((*onednn.PRECISION_VARIABLES, *["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] * forces_tf32))


def _export_notes(settings: Settings) -> list[str]:
    notes = []
    if settings.get("arithmetic") == "exact":
        notes.append("For arithmetic=exact, run the program inside `with repro_audit.exact():`.")
    if settings.get("autocast", "off") != "off":
        notes.append(
            "autocast holds on this thread only, and in backward passes too. "
            "Call backward() inside `with torch.autocast(device, enabled=False):`."
        )
    if any("inductor" in SPEC.meanings[key].needs for key in settings.keys() & SPEC.meanings.keys()):
        notes.append("Inductor's options hold on this thread only. Set them again on any other thread that compiles.")
    return notes


_ROUNDED = "on CUDA; else operands rounded, backward too"
_COMPILED = ("inductor",)
_PASSES = Meaning("Inductor", switches.passes, needs=_COMPILED)

SPEC = FrameworkSpec(
    name="torch",
    title="PyTorch",
    module="torch",
    package="torch",
    aliases=("pytorch",),
    companions=("triton",),
    generated_paths=("/torchinductor_",),
    op_wrappers=(
        *("torch._", "torch.fx", "torch.jit", "torch.onnx", "torch.export"),
        *("torch.nn.functional", "torch.nn.modules.module"),
    ),
    launchers=dict.fromkeys(("torchrun", "torch.distributed.run"), ("--no-python",)),
    model_suffixes=(".pt2",),
    switch_modules={"torch": "torch", "inductor": "torch._inductor.config"},
    passes=tuple(switches.PASSES),
    needs={"inductor": "nothing was compiled", "triton": "nothing was compiled for a GPU"},
    has_exact_ops=True,
    native_tf32=lambda settings: True,
    settings=(
        isa_setting("aten", "torch's own kernels", "ATEN_CPU_CAPABILITY", avx2="avx2", baseline="default"),
        isa_setting(
            "mkl", "MKL", "MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", compatible="COMPATIBLE", avx2="AVX2", baseline="SSE4_2"
        ),
        *onednn.SETTINGS,
        Setting(
            "split_k",
            bool,
            "Let cuBLAS split the inner dimension of a 16-bit matmul, in a way that depends on the batch size",
            neutral=True,
            strict=False,
            conflicts={False: {"fp16_accumulate": True, "bf16_accumulate": True}},
        ),
        Setting(
            "inductor_numerics",
            ("default", "strict_pointwise", "strict_reduction", "strict"),
            "Where compiled code has to round as eager code does",
            neutral="default",
            strict="strict",
        ),
        Setting("batch_invariant", bool, "Compile the same kernel for a sample at any batch size", False, True),
    ),
    meanings={
        "seed": Meaning("`manual_seed`", switches.seed),
        "deterministic": Meaning(
            "deterministic algorithms, cuDNN, oneDNN, cuBLAS workspace, Inductor", switches.deterministic
        ),
        "autotune": Meaning(
            "`cudnn.benchmark`, Inductor `max_autotune` and its other tuning",
            switches.autotune,
            lambda choice: {} if choice.value else dict.fromkeys(_TUNING_VARIABLES),
        ),
        "single_stream": Meaning("one inter-op thread", switches.single_stream),
        "threads": Meaning(
            "`set_num_threads`, OpenMP, MKL",
            switches.threads,
            variables_suffice=True,
            observed=observed_count("torch.threads"),
        ),
        "isa_aten": Meaning("`ATEN_CPU_CAPABILITY`", observed=lambda facts: isa_level(facts.get("torch.kernels"))),
        "isa_mkl": Meaning("`MKL_CBWR`; on other CPUs than Intel's, only `compatible`"),
        "isa_onednn": onednn.ISA,
        "onednn": Meaning("`mkldnn.enabled`", lambda choice: [switches.backend("mkldnn.enabled", choice.value)]),
        "arithmetic": Meaning("each op replaced, or refused with its line", way=Way.EMULATED),
        "matmul_precision": Meaning(
            f"`cuda.matmul.fp32_precision` {_ROUNDED}. `bfx9` needs a GPU of compute capability 10",
            switches.matmul_precision,
            _precision_overrides,
            Way.EMULATED,
            own_values=("bfx9",),
        ),
        "conv_precision": Meaning(
            f"`cudnn.conv.fp32_precision` {_ROUNDED}", switches.conv_precision, _precision_overrides, Way.EMULATED
        ),
        "fp16_accumulate": Meaning("`allow_fp16_reduced_precision_reduction`, on CUDA only", switches.accumulate),
        "bf16_accumulate": Meaning("`allow_bf16_reduced_precision_reduction`, on CUDA only", switches.accumulate),
        "split_k": Meaning("`allow_splitk`, through cuBLASLt, on CUDA only", switches.split_k),
        "attention": Meaning("the backend of `scaled_dot_product_attention`", switches.attention),
        "autocast": Meaning("autocast, in forward passes", switches.autocast),
        "approx_sqrt": Meaning("sqrt and rsqrt replaced", way=Way.EMULATED),
        "exact_sqrt": Meaning("sqrt, rsqrt and reciprocal replaced", way=Way.EMULATED),
        "avoid_estimates": Meaning(
            "tan, asin, acos, atan, the logarithms and logit come from libm in float64", way=Way.EMULATED
        ),
        "fast_math": Meaning(
            "Inductor: unsafe math, contraction, Triton's division", switches.fast_math, needs=_COMPILED
        ),
        "flush_denormals": Meaning("FTZ and DAZ flags; `false` also reaches Triton", switches.flush_denormals),
        "overflow": Meaning("each op clamped", way=Way.EMULATED),
        "compile": Meaning(
            "`torch.compile`",
            variables=lambda choice: {
                "TORCHDYNAMO_DISABLE": None if choice.value else "1",
                "TORCH_COMPILE_DISABLE": None,
            },
            observed=lambda facts: "torch.compiler" in facts or None,
        ),
        "fusion": _PASSES,
        "passes.NAME": _PASSES,
        "buffer_reuse": Meaning("Inductor buffer reuse", switches.buffer_reuse, needs=_COMPILED),
        "inductor_numerics": Meaning(
            "Inductor `numerics`", lambda choice: [switches.inductor("numerics", choice.value)], needs=_COMPILED
        ),
        "batch_invariant": Meaning(
            "Inductor `batch_invariant`",
            lambda choice: [switches.inductor("batch_invariant", choice.value)],
            needs=_COMPILED,
        ),
    },
    recorded_variables=(
        *("ATEN_CPU_CAPABILITY", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "TORCH_BLAS_PREFER_CUBLASLT"),
        *("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE", "TRITON_DEFAULT_FP_FUSION", "TRITON_F32_DEFAULT"),
        *(f"TORCHINDUCTOR_{name}" for name in _INDUCTOR_VARIABLES),
        *_TUNING_VARIABLES,
        *onednn.RECORDED_VARIABLES,
    ),
    host_variables=("ATEN_CPU_CAPABILITY",),
    export_notes=_export_notes,
    compile_advice="wrap your model in torch.compile(model, dynamic=False)",
    sol_member="Framework_PyTorch",
    sol_usage=('model = torch.compile(model, backend="sol", determinism=determinism)',),
    default_for=("sol",),
)
