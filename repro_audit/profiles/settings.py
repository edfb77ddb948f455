"""The settings table: each key once, with its values and its meaning in each framework."""

import re
from typing import NamedTuple

from repro_audit.errors import AuditError, suggest
from repro_audit.floats.formats import DTYPES, dtype_named
from repro_audit.protocol.manifest import Settings as Settings
from repro_audit.protocol.manifest import Value

# What is set for the whole worker, or done by repro-audit itself, is reported under this name.
PROCESS = "process"
# A framework that computes what the key is about, and has no way to change it.
CANNOT = "unsupported"


class Setting(NamedTuple):
    key: str
    values: type | tuple[str, ...]
    summary: str
    # The meaning in each framework. One that is left out has nothing for the key to act on.
    meaning: dict[str, str]
    # The value that asks for no change in a framework that cannot make one.
    neutral: Value | None = None
    # The value that takes this source of difference away, whatever the other side chose.
    strict: Value | None = None


ISA_LEVELS = ("baseline", "avx2", "native")


def _isa(library: str, summary: str, meaning: dict[str, str], *extra: str) -> Setting:
    return Setting(f"isa_{library}", (*extra, *ISA_LEVELS), f"Instruction set of {summary}", meaning, "native")


def _precision(key: str, ops: str, torch_switch: str) -> Setting:
    rounding = "operands rounded, backward too"
    meaning = {
        "numpy": "op suite only: operands rounded",
        "torch": f"`{torch_switch}` on CUDA; else {rounding}",
        "tensorflow": f"TensorFloat-32 execution on a GPU; else {rounding}",
        "onnx": "`use_tf32` on CUDA only",
    }
    return Setting(key, ("ieee", "tf32", "bf16"), f"Operand precision of float32 {ops}", meaning, "ieee", "ieee")


def _accumulate(name: str) -> Setting:
    meaning = {"torch": f"`allow_{name}_reduced_precision_reduction`, on CUDA only"}
    return Setting(f"{name}_accumulate", bool, f"Partial sums of {name} matmuls in {name}", meaning, False, False)


def _emulated(key: str, summary: str, ops: str) -> Setting:
    meaning = {"numpy": "`np.sqrt`, and the op suite", "torch": ops, "tensorflow": ops, "onnx": CANNOT}
    return Setting(key, bool, summary, meaning, False, False)


_ROWS = (
    Setting(
        "seed",
        int,
        "Seeds everything, including generators created without a seed",
        {
            PROCESS: "`PYTHONHASHSEED`, `random`",
            "numpy": "`np.random.seed`, unseeded `default_rng()`",
            "torch": "`manual_seed`",
            "tensorflow": "`set_seed`, unseeded `Generator`",
            "onnx": "`set_seed`",
        },
        strict=0,
    ),
    Setting(
        "deterministic",
        bool,
        "Only algorithms that give the same bits each run",
        {
            "torch": "deterministic algorithms, cuDNN, oneDNN, cuBLAS workspace, Inductor",
            "tensorflow": "op determinism",
            "onnx": "`use_deterministic_compute`",
        },
        False,
        True,
    ),
    Setting(
        "autotune",
        bool,
        "Choose kernels by timing them",
        {
            "torch": "`cudnn.benchmark`, Inductor `max_autotune`",
            "tensorflow": "cuDNN and XLA autotuning, on a GPU only",
            "onnx": "`cudnn_conv_algo_search`, on CUDA only",
        },
        False,
        False,
    ),
    Setting(
        "single_stream",
        bool,
        "One op at a time",
        {"torch": "one inter-op thread", "tensorflow": "one inter-op thread", "onnx": "`execution_mode`"},
        False,
        True,
    ),
    Setting(
        "threads",
        int,
        "Size of every intra-op thread pool",
        {
            "numpy": "BLAS pool",
            "torch": "`set_num_threads`, OpenMP, MKL",
            "tensorflow": "intra-op pool",
            "onnx": "`intra_op_num_threads`",
        },
    ),
    Setting("isa", ISA_LEVELS, "Shorthand for all the `isa_*` keys", {}, "native"),
    _isa("aten", "torch's own kernels", {"torch": "`ATEN_CPU_CAPABILITY`"}),
    _isa("mkl", "MKL", {"torch": "`MKL_CBWR`; on other CPUs than Intel's, only `compatible`"}, "compatible"),
    _isa("onednn", "oneDNN", {"torch": "`ONEDNN_MAX_CPU_ISA`", "tensorflow": "`ONEDNN_MAX_CPU_ISA`"}),
    _isa("numpy", "NumPy's own kernels", {"numpy": "`NPY_DISABLE_CPU_FEATURES`"}),
    _isa("openblas", "OpenBLAS", {"numpy": "`OPENBLAS_CORETYPE`"}),
    _isa("libm", "glibc's math library", {PROCESS: "`GLIBC_TUNABLES`"}),
    _isa("xla", "code that XLA generates", {"tensorflow": "`--xla_cpu_max_isa`, no platform-dependent math"}),
    Setting("onednn", bool, "oneDNN kernels", {"torch": "`mkldnn.enabled`", "tensorflow": "`TF_ENABLE_ONEDNN_OPTS`"}),
    _precision("matmul_precision", "matmuls", "cuda.matmul.allow_tf32"),
    _precision("conv_precision", "convolutions", "cudnn.allow_tf32"),
    _accumulate("fp16"),
    _accumulate("bf16"),
    Setting(
        "autocast",
        ("off", "float16", "bfloat16"),
        "Mixed precision",
        {
            "numpy": "op suite only: as TensorFlow",
            "torch": "autocast, in forward passes",
            "tensorflow": "operands and results of matmuls and convolutions rounded",
            "onnx": CANNOT,
        },
        "off",
        "off",
    ),
    Setting(
        "output_dtype",
        tuple(name for name, dtype in DTYPES.items() if dtype.kind != "complex"),
        "Cast outputs before capture",
        {PROCESS: "one correct rounding"},
    ),
    _emulated("approx_sqrt", "Roots from the CPU's estimate and one Newton step", "sqrt and rsqrt replaced"),
    _emulated("exact_sqrt", "Correctly rounded sqrt, and true division", "sqrt, rsqrt and reciprocal replaced"),
    Setting(
        "avoid_estimates",
        bool,
        "Replace other math kernels that start from an estimate instruction, which each CPU vendor defines its own way",
        {
            "torch": "tan, asin, acos, atan, the logarithms and logit come from libm in float64",
            "tensorflow": "atan, atan2, erfc (so GELU), ndtri, erfinv and the Bessel functions run in float64",
            "onnx": CANNOT,
        },
        False,
        True,
    ),
    Setting(
        "fixed_blocking",
        bool,
        "Cut long sums for the same cache sizes on every CPU",
        {"tensorflow": "Eigen's cache sizes, which float64 matmuls, convolutions and solvers follow"},
        False,
        True,
    ),
    Setting(
        "fast_math",
        bool,
        "Let compilers reorder, contract and approximate",
        {
            "torch": "Inductor unsafe math and contraction",
            "tensorflow": "`--xla_cpu_enable_fast_math`",
            "onnx": "GELU approximation",
        },
        False,
        False,
    ),
    Setting(
        "flush_denormals",
        bool,
        "Subnormals become zero, on every thread",
        {
            "numpy": "FTZ and DAZ flags",
            "torch": "FTZ and DAZ flags",
            "tensorflow": "always on in CPU ops, so `false` is unsupported",
            "onnx": "`session.set_denormal_as_zero`",
        },
        strict=False,
    ),
    Setting(
        "overflow",
        ("inf-nan", "saturate"),
        "What an overflowing result becomes: Inf, or the largest finite value",
        {"numpy": "op suite only", "torch": "each op clamped", "tensorflow": "each op clamped", "onnx": CANNOT},
        "inf-nan",
        "inf-nan",
    ),
    Setting(
        "compile",
        bool,
        "Compile the model; `false` forces eager execution",
        {"numpy": CANNOT, "torch": "`torch.compile`", "tensorflow": "XLA"},
        False,
        False,
    ),
    Setting(
        "fusion",
        bool,
        "All graph rewrites",
        {"torch": "Inductor", "tensorflow": "Grappler, XLA", "onnx": "`graph_optimization_level`"},
        strict=False,
    ),
    Setting(
        "passes.NAME",
        bool,
        "One graph rewrite; it wins over `fusion`",
        {"torch": "Inductor", "tensorflow": "Grappler, XLA", "onnx": "`disabled_optimizers`"},
        strict=False,
    ),
    Setting(
        "buffer_reuse",
        bool,
        "Memory planning and reuse",
        {
            "torch": "Inductor buffer reuse",
            "tensorflow": "Grappler scoped allocator",
            "onnx": "memory pattern and reuse",
        },
        strict=False,
    ),
    Setting("batch_split", int, "Feed the inputs this many rows at a time", {PROCESS: "outputs are joined again"}),
    Setting(
        "layout",
        ("contiguous", "channels_last", "fortran"),
        "Memory order of the inputs",
        {PROCESS: "same values and shapes, other strides"},
        "contiguous",
        "contiguous",
    ),
    Setting("env.NAME", str, "Any environment variable", {PROCESS: "set before the worker starts"}),
    Setting("ascend.NAME", str, "An Ascend option that only `profile export` uses", {PROCESS: "passed through"}),
)

_EVERYWHERE = ("matmul_precision", "conv_precision", "overflow", "approx_sqrt")
# The keys that repro-audit carries out itself in each framework, where the device does not.
EMULATED = {
    "numpy": (*_EVERYWHERE, "autocast"),
    "torch": (*_EVERYWHERE, "exact_sqrt", "avoid_estimates"),
    "tensorflow": (*_EVERYWHERE, "autocast", "exact_sqrt", "avoid_estimates", "fixed_blocking"),
    "onnx": (),
}

TABLE = {row.key: row for row in _ROWS}
ISA_KEYS = tuple(key for key in TABLE if key.startswith("isa_"))

_BOOLEANS = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}
_INTEGER_RANGES = {"seed": (0, 2**32 - 1), "threads": (1, 4096), "batch_split": (1, 2**63 - 1)}


def setting_for(key: str) -> Setting:
    family, dot, name = key.partition(".")
    row = TABLE.get(f"{family}.NAME" if dot else key)
    if row is None:
        raise AuditError(f"unknown setting {key!r}. {suggest(key, TABLE)}")
    if dot and not re.fullmatch(r"[^=\s\0]+", name):
        raise AuditError(f"{key!r} needs a name after the dot, with no spaces or '=' in it.")
    return row


def checked(key: str, value: object) -> Value:
    """`value` as the key's own type. Text from a command line and typed values from a file are both taken."""
    values = setting_for(key).values
    text = scalar_text(key, value, describe_values(key))
    if values is str:
        if "\0" in text:
            raise AuditError(f"the value of {key} holds a NUL character.")
        return text
    text = text.strip().lower()
    if values is bool and text in _BOOLEANS:
        return _BOOLEANS[text]
    if values is int and re.fullmatch(r"[0-9]{1,19}", text):
        low, high = _INTEGER_RANGES[key]
        if low <= int(text) <= high:
            return int(text)
    if not isinstance(values, tuple):
        raise AuditError(f"{key} takes {describe_values(key)}, not {value!r}.")
    if key == "output_dtype":
        text = dtype_named(text).name
    if key == "autocast":
        text = {"false": "off", "fp16": "float16", "bf16": "bfloat16"}.get(text, text)
    if text not in values:
        raise AuditError(f"unknown value {value!r} for {key}. {suggest(text, values)}")
    return text


def scalar_text(name: str, value: object, takes: str) -> str:
    """A value from a file as text. What is nested or huge is not quoted, since `repr` can fail on it."""
    if isinstance(value, str) or (isinstance(value, int) and value.bit_length() <= 64):
        return value_text(value)
    kinds = {dict: "a table", list: "a list", int: "a number this large", type(None): "null"}
    hint = " Put it in quotes." if takes == "text" and type(value) not in (dict, list) else ""
    raise AuditError(f"{name} takes {takes}, not {kinds.get(type(value)) or value}.{hint}")


def describe_values(key: str) -> str:
    values = setting_for(key).values
    if isinstance(values, tuple):
        return "a dtype name" if key == "output_dtype" else ", ".join(values)
    if values is int:
        low, high = _INTEGER_RANGES[key]
        return f"an integer from {low}" + (f" to {high}" if high < 2**32 else "")
    return "true or false" if values is bool else "text"


def value_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def settings_text(settings: Settings) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in settings.items())


def named(settings: Settings, family: str) -> Settings:
    """The settings of one family, such as `env`, by the name after the dot."""
    return {key.removeprefix(f"{family}."): value for key, value in settings.items() if key.startswith(f"{family}.")}
