"""The run-time switches behind each setting, as Python source.

The worker runs these lines and `profile export` prints them, so an export cannot drift from what was audited.
"""

from collections.abc import Callable
from typing import NamedTuple

from repro_audit.profiles.passes import GRAPPLER, INDUCTOR, pass_states
from repro_audit.profiles.settings import Settings
from repro_audit.protocol.manifest import Value

# The name that the source uses for each module.
MODULES = {"torch": "torch", "inductor": "torch._inductor.config", "tf": "tensorflow", "np": "numpy"}


class Switch(NamedTuple):
    # A key of MODULES. The switch is thrown as soon as that module is imported.
    module: str
    write: str
    # An expression that gives `expected` for as long as the switch holds.
    read: str
    expected: object
    # What has to be in use for the switch to matter: "cuda", "inductor" or "grappler".
    needs: str = ""
    # A new thread starts without it.
    per_thread: bool = False
    # The same effect without a slow import, for the worker.
    quick: str = ""


def _attribute(path: str, value: object, needs: str = "") -> Switch:
    return Switch(path.partition(".")[0], f"{path} = {value!r}", path, value, needs)


def _inductor(option: str, value: object) -> Switch:
    return _attribute(f"inductor.{option}", value, "inductor")


def _torch_deterministic(on: Value) -> list[Switch]:
    return [
        Switch(
            "torch",
            f"torch.use_deterministic_algorithms({on})",
            # With `warn_only`, an op that has no deterministic form runs anyway.
            "('off', 'warn_only', 'on')[torch.get_deterministic_debug_mode()]",
            "on" if on else "off",
            quick=f"torch._C._set_deterministic_algorithms({on})",
        ),
        _attribute("torch.backends.cudnn.deterministic", on, "cuda"),
        _attribute("torch.backends.mkldnn.deterministic", on),
        # torch 2.9 lacks this option. Later, `use_deterministic_algorithms` sets it, and the quick form does not.
        Switch(
            "inductor",
            "",
            f"getattr(inductor, 'deterministic', {on})",
            on,
            "inductor",
            quick=f"if hasattr(inductor, 'deterministic'): inductor.deterministic = {on}",
        ),
    ]


def _torch_matmul(level: Value) -> list[Switch]:
    # The old setters, in this order, keep torch's old getters working. Only the new getters never raise.
    tf32 = level == "tf32"
    write = f"torch.backends.cuda.matmul.allow_tf32 = {tf32}\n"
    write += f"torch.set_float32_matmul_precision({'high' if tf32 else 'highest'!r})"
    wanted = "tf32" if tf32 else "ieee"
    return [
        Switch("torch", write, "torch.backends.cuda.matmul.fp32_precision.replace('none', 'ieee')", wanted),
        Switch("torch", "", "torch.backends.mkldnn.matmul.fp32_precision.replace('none', 'ieee')", wanted),
    ]


def _torch_conv(level: Value) -> list[Switch]:
    write = f"torch.backends.cudnn.allow_tf32 = {level == 'tf32'}"
    return [Switch("torch", write, "torch.backends.cudnn.conv.fp32_precision == 'tf32'", level == "tf32", "cuda")]


def _torch_autocast(dtype: Value) -> list[Switch]:
    # Autocast's cache of weights is emptied when a `with` block ends. This one never ends, so it has no cache.
    lines = ["torch.set_autocast_cache_enabled(False)"]
    for device in ("cpu", "cuda"):
        lines += [
            f"torch.set_autocast_dtype({device!r}, torch.{dtype})",
            f"torch.set_autocast_enabled({device!r}, True)",
        ]
    read = "str(torch.get_autocast_dtype('cpu')) if torch.is_autocast_enabled('cpu') else 'off'"
    if dtype == "off":
        return [Switch("torch", "", read, "off")]
    return [Switch("torch", "\n".join(lines), read, f"torch.{dtype}", per_thread=True)]


def _torch_threads(kind: str, count: Value) -> list[Switch]:
    return [Switch("torch", f"torch.set_num_{kind}({count})", f"torch.get_num_{kind}()", count)]


def _tf_threads(kind: str, count: Value) -> list[Switch]:
    pool = f"tf.config.threading.%s_{kind}_op_parallelism_threads"
    return [Switch("tf", f"{pool % 'set'}({count})", f"{pool % 'get'}()", count)]


def _grappler(option: str, value: object) -> Switch:
    write = f"tf.config.optimizer.set_experimental_options({{{option!r}: {value}}})"
    return Switch("tf", write, f"tf.config.optimizer.get_experimental_options().get({option!r})", value, "grappler")


def _tf_determinism(on: Value) -> list[Switch]:
    read = "__import__('tensorflow.python.framework.config', fromlist=['_']).is_op_determinism_enabled()"
    return [Switch("tf", "tf.config.experimental.enable_op_determinism()" if on else "", read, on)]


_BY_KEY: dict[str, dict[str, Callable[[Value], list[Switch]]]] = {
    "torch": {
        "seed": lambda seed: [Switch("torch", f"torch.manual_seed({seed})", "torch.initial_seed()", seed)],
        "deterministic": _torch_deterministic,
        "autotune": lambda on: [
            _attribute("torch.backends.cudnn.benchmark", on, "cuda"),
            _inductor("max_autotune", on),
        ],
        "single_stream": lambda on: _torch_threads("interop_threads", 1) if on else [],
        "threads": lambda count: _torch_threads("threads", count),
        "onednn": lambda on: [_attribute("torch.backends.mkldnn.enabled", on)],
        "matmul_precision": _torch_matmul,
        "conv_precision": _torch_conv,
        "fp16_accumulate": lambda on: [
            _attribute("torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction", on, "cuda"),
            _attribute("torch.backends.cuda.matmul.allow_fp16_accumulation", on, "cuda"),
        ],
        "bf16_accumulate": lambda on: [
            _attribute("torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction", on, "cuda")
        ],
        "autocast": _torch_autocast,
        "fast_math": lambda on: [
            _inductor("cpp.enable_unsafe_math_opt_flag", on),
            _inductor("cpp.enable_floating_point_contract_flag", "fast" if on else "off"),
            _inductor("use_fast_math", on),
        ],
        "buffer_reuse": lambda on: [_inductor("allow_buffer_reuse", on), _inductor("inplace_buffers", on)],
    },
    "tensorflow": {
        "seed": lambda seed: [
            Switch("tf", f"tf.random.set_seed({seed})", "tf.compat.v1.get_seed(1)[0]", seed % (2**31 - 1))
        ],
        "deterministic": _tf_determinism,
        "single_stream": lambda on: _tf_threads("inter", 1) if on else [],
        "threads": lambda count: _tf_threads("intra", count),
        "compile": lambda on: [
            Switch("tf", f"tf.config.run_functions_eagerly({not on})", "tf.config.functions_run_eagerly()", not on)
        ],
        "buffer_reuse": lambda on: [_grappler("scoped_allocator_optimization", on)],
    },
}


def switches_of(framework: str, key: str, settings: Settings) -> list[Switch]:
    """The switches that one of the settings stands for in a framework."""
    if key == "fusion" or key.startswith("passes."):
        return _pass_switches(framework, key, settings)
    if framework == "tensorflow" and key.endswith("_precision"):
        on = tensorflow_tf32(settings)
        write = f"tf.config.experimental.enable_tensor_float_32_execution({on})"
        return [Switch("tf", write, "tf.config.experimental.tensor_float_32_execution_enabled()", on, "cuda")]
    build = _BY_KEY.get(framework, {}).get(key)
    return build(settings[key]) if build else []


def tensorflow_tf32(settings: Settings) -> bool:
    """TensorFlow has one TF32 switch for matmuls and convolutions. It is on unless either asks for something else."""
    return all(settings.get(key, "tf32") == "tf32" for key in ("matmul_precision", "conv_precision"))


def _pass_switches(framework: str, key: str, settings: Settings) -> list[Switch]:
    known = {"torch": tuple(INDUCTOR), "tensorflow": GRAPPLER}.get(framework, ())
    every = pass_states(settings, known)
    states = {name: on for name, on in every.items() if key in ("fusion", f"passes.{name}")}
    if framework == "torch":
        return [
            _inductor(option, both[not on]) for name, on in states.items() for option, both in INDUCTOR[name].items()
        ]
    if framework == "tensorflow" and key == "fusion" and (settings[key] or not any(every.values())):
        return [_grappler("disable_meta_optimizer", not settings[key])]
    return [_grappler(name, on) for name, on in states.items()]
