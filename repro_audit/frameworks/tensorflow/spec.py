"""What is known of TensorFlow, and of Keras on it, without importing them."""

from repro_audit.frameworks import onednn, xla
from repro_audit.frameworks.tensorflow import switches
from repro_audit.interface.setting import CUDA, Meaning, Variables, Way, allows_tf32, observed_count, observed_flag
from repro_audit.interface.spec import FrameworkSpec, Launch


def _launch_variables(launch: Launch) -> Variables:
    variables: Variables = {}
    if launch.target.path.lower().endswith(".keras"):
        variables["KERAS_BACKEND"] = "tensorflow"
    if launch.target.is_suite and CUDA in launch.device:
        # TensorFlow would take all of the GPU's memory, and other frameworks run after it.
        variables["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    return variables


_PRECISION = Meaning(
    "TensorFloat-32 execution on a GPU; else operands rounded, backward too",
    switches.precision,
    lambda choice: dict.fromkeys((*onednn.PRECISION_VARIABLES, "TF_SET_ONEDNN_FPMATH_MODE")),
    Way.EMULATED,
)
_PASSES = Meaning("Grappler, XLA", switches.passes, xla.pass_flags, needs=("xla", "grappler"))

SPEC = FrameworkSpec(
    name="tensorflow",
    title="TensorFlow",
    module="tensorflow",
    package="tensorflow",
    aliases=("tf",),
    companions=("keras",),
    generated_paths=("/__autograph_generated_",),
    model_suffixes=(".keras",),
    model_markers=("saved_model.pb",),
    switch_modules={"tf": "tensorflow"},
    passes=tuple(dict.fromkeys(switches.GRAPPLER_PASSES + xla.PASSES)),
    needs={"grappler": "no tf.function ran", **xla.NEEDS},
    native_tf32=allows_tf32,
    settings=(*onednn.SETTINGS, *xla.SETTINGS),
    meanings={
        **xla.MEANINGS,
        "seed": Meaning("`set_seed`, unseeded `Generator`", switches.seed),
        "arithmetic": Meaning("the op suite only"),
        "deterministic": Meaning(
            "op determinism",
            switches.deterministic,
            lambda choice: {"TF_DETERMINISTIC_OPS": "1" if choice.value else None},
            variables_suffice=True,
        ),
        "autotune": Meaning(
            "cuDNN and XLA autotuning, on a GPU only",
            variables=lambda choice: {"TF_CUDNN_USE_AUTOTUNE": str(int(choice.value)), **xla.autotune_flags(choice)},
            needs=(CUDA,),
        ),
        "single_stream": Meaning(
            "one inter-op thread",
            switches.single_stream,
            lambda choice: {"TF_NUM_INTEROP_THREADS": "1" if choice.value else None},
            variables_suffice=True,
        ),
        "threads": Meaning(
            "intra-op pool",
            switches.threads,
            lambda choice: {"TF_NUM_INTRAOP_THREADS": str(choice.value)},
            variables_suffice=True,
            observed=observed_count("env.TF_NUM_INTRAOP_THREADS"),
        ),
        "isa_onednn": onednn.ISA,
        "onednn": Meaning(
            "`TF_ENABLE_ONEDNN_OPTS`",
            variables=lambda choice: {"TF_ENABLE_ONEDNN_OPTS": str(int(choice.value))},
            observed=observed_flag("tensorflow.onednn"),
        ),
        "matmul_precision": _PRECISION,
        "conv_precision": _PRECISION,
        "autocast": Meaning("operands and results of matmuls and convolutions rounded", way=Way.EMULATED),
        "approx_sqrt": Meaning("sqrt and rsqrt replaced", way=Way.EMULATED),
        "exact_sqrt": Meaning("sqrt, rsqrt and reciprocal replaced", way=Way.EMULATED),
        "avoid_estimates": Meaning(
            "atan, atan2, erfc (so GELU), ndtri, erfinv and the Bessel functions run in float64", way=Way.EMULATED
        ),
        "fixed_blocking": Meaning(
            "Eigen's cache sizes, which float64 matmuls, convolutions and solvers follow", way=Way.EMULATED
        ),
        "flush_denormals": Meaning(
            "always on in CPU ops, so `false` is unsupported", limits={False: "TensorFlow's CPU ops always flush"}
        ),
        "overflow": Meaning("each op clamped", way=Way.EMULATED),
        "compile": Meaning(
            "XLA", switches.compile_, observed=lambda facts: "xla" in facts.get("tensorflow.compiler", "") or None
        ),
        "fusion": _PASSES,
        "passes.NAME": _PASSES,
        "buffer_reuse": Meaning("Grappler scoped allocator", switches.buffer_reuse),
    },
    recorded_variables=(
        *("KERAS_BACKEND", "TF_CUDNN_DETERMINISTIC", "TF_CUDNN_USE_AUTOTUNE", "TF_DETERMINISTIC_OPS", "TF_XLA_FLAGS"),
        *("TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTEROP_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_SET_ONEDNN_FPMATH_MODE"),
        *xla.FLAG_LISTS,
        *onednn.RECORDED_VARIABLES,
    ),
    flag_lists={"TF_XLA_FLAGS": " ", **xla.FLAG_LISTS},
    launch_variables=_launch_variables,
    crash_hint=xla.crash_hint,
    emulator_defects={"": "Unlike a real CPU, QEMU flushes float16 subnormals in TensorFlow."},
    compile_advice="wrap your model in tf.function(model, jit_compile=True)",
    sol_member="Framework_TensorFlow",
    default_for=("ascend",),
)
