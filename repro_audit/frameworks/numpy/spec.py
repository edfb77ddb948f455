"""What is known of NumPy, and of the BLAS library under it, without importing them."""

from repro_audit.interface.setting import (
    UNSUPPORTED,
    Choice,
    Facts,
    Meaning,
    Variables,
    Way,
    isa_level,
    isa_setting,
    observed_count,
)
from repro_audit.interface.spec import FrameworkSpec
from repro_audit.protocol.manifest import Settings

# The names of CPU features changed in NumPy 2.4 and vary with the build, so these lists hold them all.
_AVX512 = "X86_V4 AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL AVX512_SPR"
DISABLED_FEATURES = {"avx2": _AVX512, "baseline": f"X86_V3 AVX F16C FMA3 AVX2 {_AVX512}"}
OPENBLAS_CORES = {"avx2": "Haswell", "baseline": "Nehalem"}

_BLAS_THREADS = """\
try:
    import threadpoolctl
except ImportError:
    pass  # OPENBLAS_NUM_THREADS decides, up to the number of cores.
else:
    threadpoolctl.threadpool_limits({}, "blas")"""


def _ignore_unknown_features(choice: Choice) -> Variables:
    """NumPy warns of the features that its build lacks, in every process that imports it."""
    return {} if choice.value == "native" else {"PYTHONWARNINGS": "ignore:During parsing environment variable"}


def _openblas_level(facts: Facts) -> str | None:
    core = facts.get("numpy.blas_kernels")
    return core and {"Haswell": "avx2", "Zen": "avx2", "Nehalem": "baseline"}.get(core, "native")


def _export_lines(settings: Settings) -> list[str]:
    seed = [f"np.random.seed({settings['seed']})"] if "seed" in settings else []
    return seed + ([_BLAS_THREADS.format(settings["threads"])] if "threads" in settings else [])


def _export_notes(settings: Settings) -> list[str]:
    note = "NumPy's BLAS takes more threads than the machine has cores only if threadpoolctl is installed."
    return [note] if int(settings.get("threads", 1)) > 1 else []


_ROUNDED = Meaning("op suite only: operands rounded", way=Way.SUITE_ONLY)

SPEC = FrameworkSpec(
    name="numpy",
    title="NumPy",
    module="numpy",
    package="numpy",
    aliases=("np",),
    always_loaded=True,
    switch_modules={"np": "numpy"},
    settings=(
        isa_setting(
            "numpy", "NumPy's own kernels", "NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES", **DISABLED_FEATURES
        ),
        isa_setting("openblas", "OpenBLAS", "OPENBLAS_CORETYPE", **OPENBLAS_CORES),
    ),
    meanings={
        "seed": Meaning("`np.random.seed`, unseeded `default_rng()`"),
        "threads": Meaning("BLAS pool", variables_suffice=True, observed=observed_count("numpy.threads")),
        "arithmetic": Meaning("the op suite; beside exact ops, functions and `@` in your own code"),
        "isa_numpy": Meaning(
            "`NPY_DISABLE_CPU_FEATURES`",
            variables=_ignore_unknown_features,
            observed=lambda facts: isa_level(facts.get("numpy.kernels")),
        ),
        "isa_openblas": Meaning("`OPENBLAS_CORETYPE`", observed=_openblas_level),
        "matmul_precision": _ROUNDED,
        "conv_precision": _ROUNDED,
        "autocast": Meaning("op suite only: operands and results of products rounded", way=Way.SUITE_ONLY),
        "approx_sqrt": Meaning("`np.sqrt`, and the op suite", way=Way.EMULATED),
        "exact_sqrt": Meaning("exact already"),
        "flush_denormals": Meaning("FTZ and DAZ flags"),
        "overflow": Meaning("op suite only", way=Way.SUITE_ONLY),
        "compile": UNSUPPORTED,
    },
    recorded_variables=(
        *("NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES", "NPY_PROMOTION_STATE", "OPENBLAS_CORETYPE"),
        *("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    ),
    flag_lists={"PYTHONWARNINGS": ","},
    host_variables=("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "NPY_ENABLE_CPU_FEATURES"),
    emulator_defects={
        "version 7.2": "QEMU 7.2 gets some AVX2 gathers wrong, which reorders the ties in NumPy's argsort."
    },
    export_lines=_export_lines,
    export_notes=_export_notes,
    sol_member="Framework_Numpy",
)
