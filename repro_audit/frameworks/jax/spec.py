"""What is known of JAX without importing it."""

from collections.abc import Callable

from repro_audit.frameworks import xla
from repro_audit.interface.setting import (
    CUDA,
    Choice,
    Meaning,
    Setting,
    Switch,
    Variables,
    Way,
    allows_tf32,
    observed_count,
    observed_flag,
)
from repro_audit.interface.spec import FrameworkSpec, Launch

_GENERATORS = ("threefry2x32", "rbg", "unsafe_rbg")
_VARIABLES = """
    CPU_FLUSH_SUBNORMALS DEFAULT_MATMUL_PRECISION DEFAULT_PRNG_IMPL DISABLE_JIT DISABLE_MOST_OPTIMIZATIONS ENABLE_X64
    NUM_CPU_DEVICES OPTIMIZATION_LEVEL RANDOM_SEED_OFFSET THREEFRY_PARTITIONABLE
""".split()  # noqa: SIM905


def _option(name: str, value: object, needs: str = "") -> Switch:
    return Switch(
        "jax", f"jax.config.update('jax_{name}', {value!r})", f"jax.config.values['jax_{name}']", value, needs
    )


def _same_value(option: str) -> Callable[[Choice], list[Switch]]:
    return lambda choice: [_option(option, choice.value)]


def _precision(choice: Choice) -> list[Switch]:
    return [_option("default_matmul_precision", "tensorfloat32" if allows_tf32(choice.settings) else "highest", CUDA)]


def _launch_variables(launch: Launch) -> Variables:
    """JAX's CUDA plugin fails where it is installed and no GPU is visible."""
    return {"JAX_PLATFORMS": "cpu"} if launch.hides_gpus else {}


_PRECISION = Meaning(
    "`jax_default_matmul_precision` on a GPU; else operands rounded, backward too", _precision, way=Way.EMULATED
)
_PASSES = Meaning("XLA", variables=xla.pass_flags, needs=("xla",))

SPEC = FrameworkSpec(
    name="jax",
    title="JAX",
    module="jax",
    package="jax",
    companions=("jaxlib", "flax", "optax"),
    switch_modules={"jax": "jax"},
    passes=xla.PASSES,
    needs=xla.NEEDS,
    native_tf32=allows_tf32,
    settings=(
        *xla.SETTINGS,
        Setting("x64", bool, "Allow 64-bit arrays, and make them the default", usual=False),
        Setting("prng", _GENERATORS, "The algorithm of new random keys", usual=_GENERATORS[0]),
        Setting(
            "threefry_partitionable",
            bool,
            "Draw random numbers in the order that can be sharded, which gives other numbers for the same key",
            usual=True,
            sweep=(False, True),
        ),
    ),
    meanings={
        **xla.MEANINGS,
        "arithmetic": Meaning("the op suite only"),
        "deterministic": Meaning(
            "`--xla_gpu_deterministic_ops`, on a GPU only",
            variables=lambda choice: {"XLA_FLAGS": f"--xla_gpu_deterministic_ops={str(choice.value).lower()}"},
            needs=(CUDA,),
        ),
        "autotune": Meaning("XLA autotuning, on a GPU only", variables=xla.autotune_flags, needs=(CUDA,)),
        "single_stream": Meaning(
            "no asynchronous dispatch on the CPU",
            lambda choice: [_option("cpu_enable_async_dispatch", False)] if choice.value else [],
        ),
        "threads": Meaning(
            "XLA's pool, by `PJRT_NPROC`",
            variables=lambda choice: {"PJRT_NPROC": str(choice.value)},
            observed=observed_count("jax.threads"),
        ),
        "matmul_precision": _PRECISION,
        "conv_precision": _PRECISION,
        "autocast": Meaning("operands and results of matmuls and convolutions rounded", way=Way.EMULATED),
        "approx_sqrt": Meaning("sqrt and rsqrt replaced", way=Way.EMULATED),
        "exact_sqrt": Meaning("sqrt and rsqrt replaced", way=Way.EMULATED),
        "flush_denormals": Meaning(
            "`jax_cpu_flush_subnormals`, which is on by default",
            _same_value("cpu_flush_subnormals"),
            observed=observed_flag("jax.flush_subnormals"),
        ),
        "overflow": Meaning("each op clamped", way=Way.EMULATED),
        "compile": Meaning(
            "`jax.jit`; `false` is `jax_disable_jit`",
            lambda choice: [_option("disable_jit", not choice.value)],
            observed=lambda facts: "jit" in facts.get("jax.compiler", "") or None,
        ),
        "fusion": _PASSES,
        "passes.NAME": _PASSES,
        "x64": Meaning("`jax_enable_x64`", _same_value("enable_x64"), observed=observed_flag("jax.x64")),
        "prng": Meaning(
            "`jax_default_prng_impl`", _same_value("default_prng_impl"), observed=lambda facts: facts.get("jax.prng")
        ),
        "threefry_partitionable": Meaning(
            "`jax_threefry_partitionable`",
            _same_value("threefry_partitionable"),
            observed=observed_flag("jax.threefry_partitionable"),
        ),
    },
    recorded_variables=(*(f"JAX_{name}" for name in _VARIABLES), *xla.FLAG_LISTS),
    flag_lists=xla.FLAG_LISTS,
    host_variables=("JAX_COMPILATION_CACHE_DIR",),
    # JAX would take most of a GPU's memory, which other frameworks and other workers need at the same time.
    quiet_variables={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    launch_variables=_launch_variables,
    crash_hint=xla.crash_hint,
    emulator_defects={"": "Unlike a real CPU, QEMU flushes float16 subnormals in JAX."},
    compile_advice="wrap your function in jax.jit",
)
