"""The settings table: one row for each key. What a key means in a framework is in that framework's spec."""

from repro_audit.floats.formats import DTYPES
from repro_audit.interface.setting import (
    ISA_LEVELS,
    Choice,
    Setting,
    Variables,
    isa_setting,
    observed_count,
    observed_flag,
)
from repro_audit.registry import FRAMEWORKS

_BOTH = (False, True)
_PRECISIONS = ("ieee", "tf32", "bf16")
_AUTOCAST = ("off", "float16", "bfloat16")
_LAYOUTS = ("contiguous", "channels_last", "fortran")


def _thread_variables(choice: Choice) -> Variables:
    return {
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(choice.value)),
        "MKL_DYNAMIC": "FALSE",
        # With these, a pool has fewer threads than it says.
        **dict.fromkeys(("OMP_DYNAMIC", "OMP_THREAD_LIMIT", "MKL_DOMAIN_NUM_THREADS")),
    }


def _libm_variables(choice: Choice) -> Variables:
    hidden = {"avx2": "-AVX512F", "baseline": "-AVX512F,-AVX2,-FMA,-FMA4,-AVX"}.get(str(choice.value))
    return {"GLIBC_TUNABLES": f"glibc.cpu.hwcaps={hidden}"} if hidden else {}


def _precision(key: str, ops: str, *overrides: str) -> Setting:
    """The variables that it removes would win over a framework's switches, which would still read back as set."""

    def variables(choice: Choice) -> Variables:
        return dict.fromkeys((*overrides, *["NVIDIA_TF32_OVERRIDE"] * (choice.value == "tf32")))

    summary = f"Operand precision of float32 {ops}"
    return Setting(key, _PRECISIONS, summary, "ieee", "ieee", sweep=_PRECISIONS, variables=variables)


def _flag(key: str, summary: str, strict: bool, sweep: tuple[bool, ...] = ()) -> Setting:
    return Setting(key, bool, summary, neutral=False, strict=strict, sweep=sweep)


_GENERAL = (
    Setting(
        "seed",
        range(2**32),
        "Seeds everything, including generators created without a seed",
        strict=0,
        variables=lambda choice: {"PYTHONHASHSEED": str(choice.value)},
        process="`PYTHONHASHSEED`, `random`",
    ),
    Setting(
        "directory_order",
        ("native", "sorted", "reversed"),
        "The order of the names in a listing of a folder",
        neutral="native",
        strict="sorted",
        sweep=("sorted", "reversed"),
        process="`os.listdir` and `os.scandir`, and so `glob`, `os.walk` and `pathlib`",
        wrapper="repro-audit reorders the listings itself",
        probed=False,
    ),
    _flag("deterministic", "Only algorithms that give the same bits each run", True, _BOTH)._replace(
        variables=lambda choice: {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if choice.value else {}
    ),
    _flag("autotune", "Choose kernels by timing them", False),
    _flag("single_stream", "One op at a time", True),
    Setting(
        "threads",
        range(1, 4097),
        "Size of every intra-op thread pool",
        variables=_thread_variables,
        observed=observed_count("cpu.count"),
    ),
    Setting("isa", ISA_LEVELS, "Shorthand for all the `isa_*` keys", "native"),
    isa_setting("libm", "glibc's math library")._replace(variables=_libm_variables, process="`GLIBC_TUNABLES`"),
)

_ARITHMETIC = (
    Setting(
        "arithmetic",
        ("native", "exact"),
        "`exact`: each op's exact result, rounded once, which is the same on every machine",
        neutral="native",
        strict="exact",
        conflicts={"exact": {"flush_denormals": True, "compile": True}},
        probed=False,
        binding=True,
        wrapper="repro-audit computes the ops itself",
    ),
    _precision("matmul_precision", "matmuls", "CUBLAS_EMULATE_SINGLE_PRECISION"),
    _precision("conv_precision", "convolutions"),
    _flag("fp16_accumulate", "Partial sums of fp16 matmuls in fp16", False),
    _flag("bf16_accumulate", "Partial sums of bf16 matmuls in bf16", False),
    Setting(
        "attention",
        ("auto", "math", "flash", "efficient", "cudnn"),
        "The only kernel that scaled dot-product attention may use",
        neutral="auto",
        strict="math",
        sweep=("auto", "math"),
        probed=False,
    ),
    Setting(
        "autocast",
        _AUTOCAST,
        "Mixed precision",
        neutral="off",
        strict="off",
        sweep=_AUTOCAST,
        aliases={"false": "off", "fp16": "float16", "bf16": "bfloat16"},
    ),
    Setting(
        "output_dtype",
        tuple(name for name, dtype in DTYPES.items() if dtype.kind != "complex"),
        "Cast outputs before capture",
        process="one correct rounding",
        wrapper="repro-audit casts the outputs itself",
        probed=False,
    ),
    _flag("approx_sqrt", "Roots from the CPU's estimate and one Newton step", False, _BOTH)._replace(
        conflicts={True: {"exact_sqrt": True}}
    ),
    _flag("exact_sqrt", "Correctly rounded sqrt, and true division", False, _BOTH)._replace(
        conflicts={True: {"approx_sqrt": True}}
    ),
    _flag(
        "avoid_estimates",
        "Replace other math kernels that start from an estimate instruction, which each CPU vendor defines its own way",
        True,
    ),
    _flag("fixed_blocking", "Cut long sums for the same cache sizes on every CPU", True),
    _flag("fast_math", "Let compilers reorder, contract and approximate", False, _BOTH),
    Setting(
        "flush_denormals",
        bool,
        "Subnormals become zero, on every thread",
        strict=False,
        sweep=_BOTH,
        observed=observed_flag("float.flush_to_zero"),
    ),
    Setting(
        "overflow",
        ("inf-nan", "saturate"),
        "What an overflowing result becomes: Inf, or the largest finite value",
        neutral="inf-nan",
        strict="inf-nan",
        probed=False,
    ),
    _flag("compile", "Compile the model; `false` forces eager execution", False, _BOTH)._replace(probed=False),
    Setting("fusion", bool, "All graph rewrites", strict=False, usual=True, sweep=_BOTH),
    Setting("passes.NAME", bool, "One graph rewrite; it wins over `fusion`", strict=False, probed=False),
    Setting("buffer_reuse", bool, "Memory planning and reuse", strict=False),
)

_AROUND_THE_WORKLOAD = (
    Setting(
        "batch_split",
        range(1, 2**63),
        "Feed the inputs this many rows at a time",
        sweep=(1,),
        process="outputs are joined again",
        wrapper="repro-audit splits the inputs itself",
        needs_inputs=True,
        probed=False,
    ),
    Setting(
        "layout",
        _LAYOUTS,
        "Memory order of the inputs",
        neutral="contiguous",
        strict="contiguous",
        sweep=_LAYOUTS,
        process="same values and shapes, other strides",
        wrapper="repro-audit lays the inputs out itself",
        needs_inputs=True,
        probed=False,
    ),
    Setting(
        "env.NAME",
        str,
        "Any environment variable",
        variables=lambda choice: {choice.key.removeprefix("env."): str(choice.value)},
        process="set before the worker starts",
    ),
    Setting(
        "ascend.NAME", str, "An Ascend option that only `profile export` uses", process="passed through", probed=False
    ),
)


def _with_frameworks() -> dict[str, Setting]:
    """The rows above, with the rows and the values that the frameworks add."""
    added = [row for spec in FRAMEWORKS.values() for row in spec.settings]
    isa = [row for row in added if row.key.startswith("isa_")]
    table = {row.key: row for row in (*_GENERAL, *isa, *_ARITHMETIC, *added, *_AROUND_THE_WORKLOAD)}
    for spec in FRAMEWORKS.values():
        for key, meaning in spec.meanings.items():
            if isinstance(values := table[key].values, tuple):
                table[key] = table[key]._replace(values=tuple(dict.fromkeys(values + meaning.own_values)))
    return table


TABLE = _with_frameworks()
