import functools
import importlib.util

import ml_dtypes
import numpy as np
import pytest

from repro_audit.floats.convert import decode
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.values import as_tensor
from repro_audit.suite.catalog import OPS, cases
from repro_audit.suite.runner import run_suite
from tests.suite.oracles import VALUES


class Recorder:
    def __init__(self):
        self.inputs, self.outputs, self.skipped, self.started = {}, {}, {}, []

    def input(self, name, tensor):
        assert name not in self.inputs
        self.inputs[name] = tensor

    def output(self, name, value):
        self.outputs[name] = as_tensor(value)

    def skip(self, name, reason):
        self.skipped[name] = reason

    def progress(self, name):
        self.started.append(name)


def record(frameworks=FRAMEWORKS, globs=(), device="cpu", wrap=lambda framework, op, fn: fn):
    recorder = Recorder()
    run_suite(frameworks, globs, device, wrap, recorder)
    return recorder


def wide(tensor):
    values = decode(tensor.load(), tensor.dtype)
    return values.astype({"float": np.float64, "complex": np.complex128}.get(tensor.dtype.kind, np.int64))


# XLA compiles each of JAX's cases, which takes several times as long as all the other frameworks together.
QUICK = [name for name in FRAMEWORKS if name != "jax"]


@pytest.fixture(
    scope="module",
    params=["cpu", pytest.param("jax", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def suite(request):
    if request.param != "cuda":
        return record(QUICK if request.param == "cpu" else ["jax"])
    if not importlib.import_module("torch").cuda.is_available():
        pytest.skip("no CUDA device")
    return record(["torch"], device="cuda")


def results(suite, name):
    """Each case of an op that ran: the case, its inputs and its output."""
    for case in cases(globs=[f"*.{name}.*"]):
        if case.name in suite.started:
            inputs = [wide(suite.inputs[operand.stored_as(case.dtype)]) for operand in case.op.operands]
            yield case, inputs, suite.outputs[case.name]


def named(*families):
    return [op.name for op in OPS.values() if op.family in families]


def test_every_declared_case_runs(suite):
    assert suite.skipped == {}
    assert list(suite.outputs) == suite.started


def test_a_capture_stays_under_30_mb_on_disk(suite):
    tensors = [*suite.inputs.values(), *suite.outputs.values()]
    assert sum(-(-tensor.nbytes // 4096) * 4096 for tensor in tensors) < 29_500_000


def test_every_op_has_an_oracle():
    assert len(OPS) >= 60
    assert set(OPS) == {*VALUES, *named("sort", "cast", "random")}


# In epsilons of the largest value. Long sums that keep a 16-bit accumulator lose most; `solve` loses its condition.
ALLOWANCE = {
    "solve": 2000,
    "index_put": 500,
    "reduction": 500,
    "scatter": 200,
    "matmul": 500,
    "scan": 50,
    "linalg": 200,
}
# These hold their constants as float32, or lose digits near a root.
ONLY_SINGLE_PRECISION = {
    "onnx.gelu_tanh.float64",
    "onnx.layer_norm.float64",
    "onnx.batch_norm.float64",
    "tensorflow.gelu.float64",
    "tensorflow.gelu_tanh.float64",
    "onnx.sin.float64",
    "onnx.cos.float64",
    "jax.attention.float64",
}


@pytest.mark.parametrize("name", VALUES)
def test_op_computes_what_its_name_says(suite, name):
    oracles = {}
    for case, inputs, output in results(suite, name):
        with np.errstate(over="ignore"):
            if case.dtype not in oracles:
                oracles[case.dtype] = np.asarray(VALUES[name](*inputs))
        expected, actual, format = oracles[case.dtype], wide(output), ml_dtypes.finfo(case.dtype)
        assert actual.shape == expected.shape, case.name
        if name not in ("bincount", "fft", "fft_prime", "complex_multiply"):
            assert output.dtype.name == case.dtype, case.name
        epsilon = 2.0**-23 if case.name in ONLY_SINGLE_PRECISION else float(format.eps)
        if name == "overflow_multiply":
            overflows = expected >= float(format.max) * (1 + epsilon / 4)
            assert overflows.any() and np.array_equal(np.isinf(actual), overflows), case.name
            expected, actual = expected[~overflows], actual[~overflows]
        if case.op.family == "range":
            # TensorFlow's and JAX's kernels flush subnormal operands and results.
            kept = (actual != 0) | (case.framework not in ("tensorflow", "jax"))
            expected, actual = expected[kept], actual[kept]
        if case.op.exact and case.op.family in ("elementwise", "arithmetic", "range") and name != "lgamma":
            limit = 8 * epsilon * np.maximum(abs(expected), float(format.smallest_normal))
        else:
            allowance = ALLOWANCE.get(name, ALLOWANCE.get(case.op.family, 16))
            limit = min(allowance * epsilon, 0.2) * abs(expected).max()
        worst = np.max(abs(actual - expected) / limit)
        assert worst <= 1, f"{case.name}: {worst}"


@pytest.mark.parametrize("name", named("sort"))
def test_sorts_order_the_values(suite, name):
    for case, (values,), output in results(suite, name):
        picked, ordered = np.atleast_1d(wide(output)), sorted(values)
        assert len(set(picked)) == len(picked) and len(set(values)) < len(values) / 10
        if name == "argsort_ties":
            assert list(values[picked]) == ordered, case.name
        else:
            assert sorted(values[picked]) == ordered[-100 if name == "topk_ties" else -1 :], case.name


@pytest.mark.parametrize("name", named("cast"))
def test_casts_round_to_their_target(suite, name):
    target = name.removeprefix("cast_")
    for case, (values,), output in results(suite, name):
        assert output.dtype.name == target, case.name
        if target == "int32":
            assert wide(output).tolist() == [int(value) for value in values], case.name
            continue
        format = ml_dtypes.finfo(target)
        fits = values <= float(format.max)
        half_step = np.maximum(values, float(format.smallest_normal)) * float(format.eps) / 2
        assert (abs(wide(output) - values) <= half_step)[fits].all(), case.name


@pytest.mark.parametrize("name", named("random"))
def test_random_ops_have_their_distribution(suite, name):
    for case, (like,), output in results(suite, name):
        values = wide(output)
        assert (output.dtype.name, output.shape) == (case.dtype, like.shape)
        if name == "random_permutation":
            assert sorted(values) == sorted(like) and (values != like).mean() > 0.9, case.name
        else:
            assert abs(values.mean()) < 0.12, case.name
            assert values.var() == pytest.approx(3 if name == "random_uniform" else 1, rel=0.1), case.name


def test_only_races_change_between_runs(suite):
    frameworks = {name.partition(".")[0] for name in suite.outputs}
    if frameworks == {"torch"}:
        pytest.skip("CUDA has more races")
    again = record(frameworks)
    moved = {name for name, tensor in suite.outputs.items() if tensor.digest() != again.outputs[name].digest()}
    assert moved <= {"torch.index_put.float32"}


def test_index_put_races_on_two_threads():
    torch = importlib.import_module("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        runs = [record(["torch"], ["index_put.float32"]).outputs for _ in range(4)]
    finally:
        torch.set_num_threads(threads)
    assert len({run["torch.index_put.float32"].digest() for run in runs}) > 1


def test_sqrt_table_takes_0_to_99():
    assert record(["numpy"], ["sqrt_table.float32"]).inputs["table.float32"].load().tolist() == list(range(100))


def test_wrap_replaces_the_function_and_a_failure_is_a_skip():
    def wrap(framework, op, fn):
        assert framework == "numpy"
        return functools.partial(np.divide, 1) if op.role == "sqrt" else lambda x: fn(x)[len(x)]

    recorder = record(["numpy"], ["numpy.sqrt_table.float32", "numpy.exp.float32"], wrap=wrap)
    assert recorder.outputs["numpy.sqrt_table.float32"].load()[4] == 0.25
    assert recorder.skipped["numpy.exp.float32"].startswith("IndexError: index 3001")
