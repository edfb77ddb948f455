"""TensorFlow's run-time switches for each setting, as source. Importing this does not import TensorFlow."""

from repro_audit.interface.setting import CUDA, Choice, Switch, allows_tf32, pass_states

GRAPPLER_PASSES = (
    *("remapping", "arithmetic_optimization", "constant_folding", "layout_optimizer", "shape_optimization"),
    *("dependency_optimization", "loop_optimization", "function_optimization", "implementation_selector"),
)


def _config(setter: str, argument: object, read: str, expected: object, needs: str = "") -> Switch:
    write = f"tf.config.{setter}({argument!r})"
    return Switch("tf", write, f"tf.config.{read}", expected, needs, setters=(f"tensorflow:config.{setter}",))


def _pool(kind: str, count: object) -> Switch:
    name = f"{kind}_op_parallelism_threads"
    return _config(f"threading.set_{name}", count, f"threading.get_{name}()", count)


def _grappler(option: str, on: object) -> Switch:
    read = f"optimizer.get_experimental_options().get({option!r})"
    return _config("optimizer.set_experimental_options", {option: on}, read, on, "grappler")


def seed(choice: Choice) -> list[Switch]:
    write = f"tf.random.set_seed({choice.value})"
    return [Switch("tf", write, "tf.compat.v1.get_seed(1)[0]", int(choice.value) % (2**31 - 1))]


def deterministic(choice: Choice) -> list[Switch]:
    write = "tf.config.experimental.enable_op_determinism()" if choice.value else ""
    read = "__import__('tensorflow.python.framework.config', fromlist=['_']).is_op_determinism_enabled()"
    setter = "tensorflow.python.framework.config:disable_op_determinism"
    return [Switch("tf", write, read, choice.value, setters=(setter,))]


def single_stream(choice: Choice) -> list[Switch]:
    return [_pool("inter", 1)] if choice.value else []


def threads(choice: Choice) -> list[Switch]:
    return [_pool("intra", choice.value)]


def precision(choice: Choice) -> list[Switch]:
    on, name = allows_tf32(choice.settings), "tensor_float_32_execution"
    return [_config(f"experimental.enable_{name}", on, f"experimental.{name}_enabled()", on, CUDA)]


def compile_(choice: Choice) -> list[Switch]:
    return [_config("run_functions_eagerly", not choice.value, "functions_run_eagerly()", not choice.value)]


def passes(choice: Choice) -> list[Switch]:
    states = pass_states(choice.settings, GRAPPLER_PASSES)
    if choice.key == "fusion" and (choice.value or not any(states.values())):
        return [_grappler("disable_meta_optimizer", not choice.value)]
    return [_grappler(name, on) for name, on in states.items() if choice.key in ("fusion", f"passes.{name}")]


def buffer_reuse(choice: Choice) -> list[Switch]:
    return [_grappler("scoped_allocator_optimization", choice.value)]
