"""Each emulation on the real frameworks, against a calculation that shares no code with it."""

import math
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

from tests.support import CPU, EXAMPLES, capture, same, write

FRAMEWORKS = ["torch", "tensorflow", "jax"]
RNG = np.random.default_rng(5)
# One term in each sum, so that the result is one exact product rounded once, whatever the kernel.
COLUMN, ROW = RNG.uniform(-2, 2, (37, 1)).astype("f4"), RNG.uniform(-2, 2, (1, 29)).astype("f4")
PICK = np.zeros((37, 29), "f4")
PICK[np.arange(29), np.arange(29)] = RNG.uniform(1, 2, 29)
POSITIVE = np.exp(RNG.uniform(-85, 88, 5003)).astype("f4")


def rounded(x, level):
    if level != "tf32":
        return x.astype({"bf16": ml_dtypes.bfloat16, "float16": np.float16}[level]).astype("f4")
    fraction, exponent = np.frexp(x.astype("f8"))
    return np.ldexp(np.rint(fraction * 2**11), exponent - 11).astype("f4")


@pytest.fixture
def inputs(tmp_path):
    np.savez(tmp_path / "in.npz", column=COLUMN, row=ROW, pick=PICK, positive=POSITIVE)
    return "--input", "in.npz"


PRODUCTS = {
    "jax": """
        import jax, jax.numpy as jnp

        def products(a, b, pick):
            conv = lambda b: jax.lax.conv(a[:, None, None], b.T[:, None, None], (1, 1), "VALID").reshape(37, 29)
            (matmul, matmul_back), (conv, conv_back) = jax.vjp(lambda b: a @ b, b), jax.vjp(conv, b)
            return {"matmul": matmul, "conv": conv, "matmul_grad": matmul_back(pick)[0], "conv_grad": conv_back(pick)[0]}

        def main(column, row, pick, positive):
            a, b, pick = map(jnp.asarray, (column, row, pick))
            with jax.enable_x64(True):
                double = a.astype("float64") @ b.astype("float64")
            return products(a, b, pick) | {"graph": jax.jit(products)(a, b, pick), "double": double}
    """,
    "torch": """
        import threading, torch

        def products(column, row, pick):
            a, b = torch.tensor(column), torch.tensor(row, requires_grad=True)
            (a @ b).backward(torch.tensor(pick))
            w = torch.tensor(row.reshape(29, 1, 1, 1), requires_grad=True)
            conv = torch.nn.functional.conv2d(a.reshape(37, 1, 1, 1), w).reshape(37, 29)
            conv.backward(torch.tensor(pick))
            return {"matmul": a @ b, "matmul_grad": b.grad, "conv": conv, "conv_grad": w.grad.reshape(1, 29)}

        def main(column, row, pick, positive):
            out, a, b = products(column, row, pick), torch.tensor(column), torch.tensor(row)
            with torch.inference_mode():
                out["inference"] = torch.nn.functional.linear(a, b.T)
            thread = threading.Thread(target=lambda: out.update(thread=a @ b))
            thread.start(), thread.join()
            return out | {"double": a.double() @ b.double()}
    """,
    "tensorflow": """
        import tensorflow as tf

        def products(a, b, pick):
            with tf.GradientTape(persistent=True) as tape:
                tape.watch(b)
                matmul = a @ b
                conv = tf.reshape(tf.nn.conv2d(a[:, None, None], b[None, None], 1, "VALID"), (37, 29))
            grads = {name + "_grad": tape.gradient(y, b, pick) for name, y in (("matmul", matmul), ("conv", conv))}
            return {"matmul": matmul, "conv": conv, **grads}

        def main(column, row, pick, positive):
            a, b, pick = map(tf.constant, (column, row, pick))
            with tf.GradientTape() as tape:
                tape.watch(b)
                called = tf.function(lambda a, b: a @ b)(a, b)
            return products(a, b, pick) | {
                "graph": tf.function(products)(a, b, pick),
                "xla": tf.function(products, jit_compile=True)(a, b, pick),
                "called_grad": tape.gradient(called, b, pick),
                "double": tf.cast(a, "float64") @ tf.cast(b, "float64"),
            }
    """,
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_operands_are_rounded_forward_and_backward(tmp_path, inputs, framework):
    target = write(tmp_path, PRODUCTS[framework]) + ":main"
    got = capture(tmp_path, target, *inputs, "matmul_precision=tf32", "conv_precision=bf16")
    assert same(got.pop("double"), COLUMN.astype("f8") @ ROW.astype("f8"))
    assert len(got) >= 6
    for name, values in got.items():
        level = "bf16" if "conv" in name else "tf32"
        column = rounded(COLUMN, level)
        expected = column.T @ rounded(PICK, level) if name.endswith("grad") else column * rounded(ROW, level)
        assert same(values, expected), name
    assert not same(got["matmul"], COLUMN * ROW)
    assert got.status("matmul_precision", framework) == got.status("conv_precision", framework) == "emulated"


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_autocast(tmp_path, inputs, framework):
    got = capture(tmp_path, write(tmp_path, PRODUCTS[framework]) + ":main", *inputs, "-p", "fp16")
    expected = rounded(rounded(COLUMN, "float16") * rounded(ROW, "float16"), "float16")
    for name in ("matmul", "conv", "thread" if framework == "torch" else "graph.matmul"):
        assert same(got[name].astype("f4"), expected), name
    assert got.status("autocast", framework) == ("applied" if framework == "torch" else "emulated")


@pytest.mark.medium
def test_autocast_sees_updated_weights(tmp_path):
    source = """
        import torch
        def main():
            layer, x = torch.nn.Linear(1, 1, bias=False), torch.ones(1, 1)
            torch.nn.init.ones_(layer.weight)
            before = layer(x)
            with torch.no_grad():
                layer.weight += 1
            return [before, layer(x)]
    """
    got = capture(tmp_path, write(tmp_path, source) + ":main", "-p", "bf16")
    assert (got["0"].item(), got["1"].item(), got["1"].dtype) == (1, 2, ml_dtypes.bfloat16)


@pytest.fixture(scope="module")
def newton(tmp_path_factory):
    """sqrt and rsqrt from the instruction itself, through a C compiler."""
    if not shutil.which("cc") or "sse2" not in CPU:
        pytest.skip("needs a C compiler on x86")
    folder = tmp_path_factory.mktemp("newton")
    (folder / "n.c").write_text("""
        #include <stdio.h>
        #include <xmmintrin.h>
        int main(void) {
            for (float a; fread(&a, 4, 1, stdin);) {
                float x = a == 0 ? 0 : _mm_cvtss_f32(_mm_rsqrt_ss(_mm_set_ss(a)));
                float r[2] = {0, x * (1.5f - (0.5f * a) * (x * x))};
                r[0] = a * r[1];
                fwrite(r, 4, 2, stdout);
            }
        }""")
    subprocess.run(["cc", "-O0", "-ffp-contract=off", "n.c", "-o", "n"], cwd=folder, check=True)
    return lambda x: np.frombuffer(subprocess.check_output(folder / "n", input=x.tobytes()), "f4").reshape(-1, 2).T


ROOTS = {
    "jax": """
        import jax, jax.numpy as jnp
        def main(positive, **_):
            x = jnp.asarray(positive)
            with jax.enable_x64(True):
                double = jnp.sqrt(x.astype("float64"))
            return {
                "table": jnp.sqrt(jnp.arange(100.0)), "special": jnp.sqrt(jnp.array([0.0, -0.0, jnp.inf, -1])),
                "sqrt": jnp.sqrt(x), "jit.sqrt": jax.jit(jnp.sqrt)(x), "rsqrt": jax.lax.rsqrt(x),
                "reciprocal": jnp.reciprocal(x), "double": double,
            }
    """,
    "numpy": """
        import numpy as np
        def main(positive, **_):
            special = np.array([0.0, -0.0, np.inf, -1], "f4")
            assert np.sqrt(np.ma.masked_less(special, 0)).mask[3] and abs(np.sqrt(np.longdouble(2)) - 2**0.5) < 1e-15
            return {"table": np.sqrt(np.arange(100, dtype="f4")), "sqrt": np.sqrt(positive), "special": np.sqrt(special)}
    """,
    "torch": """
        import torch
        def main(positive, **_):
            x = torch.tensor(positive)
            return {
                "table": torch.arange(100.0).sqrt(), "special": torch.tensor([0.0, -0.0, torch.inf, -1]).sqrt(),
                "sqrt": x.sqrt(), "in_place.sqrt": x.clone().sqrt_(), "power.sqrt": x**0.5,
                "list.sqrt": torch._foreach_sqrt([x])[0], "rsqrt": x.rsqrt(),
                "reciprocal": x.reciprocal(), "double": x.double().sqrt(),
            }
    """,
    "tensorflow": """
        import tensorflow as tf
        def main(positive, **_):
            x = tf.constant(positive)
            return {
                "table": tf.sqrt(tf.range(100.0)), "special": tf.sqrt([0.0, -0.0, float("inf"), -1]),
                "sqrt": tf.sqrt(x), "graph.sqrt": tf.function(tf.sqrt)(x), "rsqrt": tf.math.rsqrt(x),
                "reciprocal": tf.math.reciprocal(x), "double": tf.sqrt(tf.cast(x, "float64")),
            }
    """,
}


@pytest.mark.parametrize("framework", ROOTS)
@pytest.mark.slow
def test_fast_math_uses_this_cpus_estimate(tmp_path, inputs, newton, framework):
    got = capture(tmp_path, write(tmp_path, ROOTS[framework]) + ":main", *inputs, "-p", "fast-math")
    table = np.arange(100, dtype="f4")
    assert same(got["table"], newton(table)[0])
    assert 0 < np.abs(got["table"].view("i4") - np.sqrt(table).view("i4")).max() <= 3
    if "GenuineIntel" in CPU:
        assert got["table"].tobytes() == (EXAMPLES / "intel.raw").read_bytes()
    # The plain formula underflows at the top of the range.
    safe = POSITIVE < 1e37
    for name in got.keys() & {"sqrt", "rsqrt"} | {name for name in got if name.endswith(".sqrt")}:
        assert same(got[name][safe], newton(POSITIVE[safe])[int(name == "rsqrt")]), name
    assert np.abs(got["sqrt"].view("i4") - np.sqrt(POSITIVE).view("i4")).max() <= 4
    assert same(got["special"][:3], np.array([0.0, -0.0, np.inf], "f4")) and np.isnan(got["special"][3])
    assert got.status("approx_sqrt", framework) == "emulated"


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_exact_sqrt(tmp_path, inputs, framework):
    got = capture(tmp_path, write(tmp_path, ROOTS[framework]) + ":main", *inputs, "exact_sqrt=true")
    for name in (name for name in got if name.split(".")[-1] == "sqrt"):
        assert same(got[name], np.sqrt(POSITIVE)), name
    assert same(got["double"], np.sqrt(POSITIVE.astype("f8")))
    assert same(got["rsqrt"], 1 / np.sqrt(POSITIVE))
    # TensorFlow and JAX flush the subnormal ones.
    assert same(got["reciprocal"][POSITIVE < 1e37], 1 / POSITIVE[POSITIVE < 1e37])


@pytest.mark.parametrize(
    ("framework", "source"),
    [
        ("torch", "import torch\ndef main(positive, **rest): return torch.tensor(positive).log2().atan()"),
        (
            "tensorflow",
            "import tensorflow as tf, numpy as np\ndef main(positive, **rest): return tf.atan(np.log2(positive.astype('f8')).astype('f4'))",
        ),
    ],
)
@pytest.mark.slow
def test_avoid_estimates_rounds_the_float64_result(tmp_path, inputs, framework, source):
    got = capture(tmp_path, write(tmp_path, source) + ":main", *inputs, "avoid_estimates=true")
    logarithms = np.array([math.log2(x) for x in POSITIVE.tolist()], "f4")
    assert same(got["output"], np.array([math.atan(x) for x in logarithms.tolist()], "f4"))
    assert got.status("avoid_estimates", framework) == "emulated"


OVERFLOWS = {
    "jax": """
        import jax, jax.numpy as jnp
        def main():
            big, inf = jnp.array([3e38, -3e38, 1.0]), jnp.inf
            return {
                "mul": big * 2, "in_place": jax.jit(lambda x: x * 2)(big), "half": (big / 1e30).astype("float16"),
                "matmul": big[:, None] @ jnp.array([[2.0]]), "mask": big * 2 + jnp.array([3e38, 0, -inf]),
                "filled": jnp.where(big < 0, -inf, big), "nan": jnp.array([jnp.nan]) * 2,
                "sum": jnp.array([inf, 1]).sum(), "int": jnp.array([2]) * 2,
            }
    """,
    "torch": """
        import torch
        def main():
            big, inf = torch.tensor([3e38, -3e38, 1.0]), torch.inf
            return {
                "mul": big * 2, "in_place": big.clone().mul_(2), "half": (big / 1e30).half(),
                "matmul": big[:, None] @ torch.tensor([[2.0]]), "mask": big * 2 + torch.tensor([3e38, 0, -inf]),
                "filled": big.masked_fill(big < 0, -inf), "nan": torch.tensor([torch.nan]) * 2,
                "sum": torch.tensor([inf, 1]).sum(), "int": torch.tensor([2]) * 2,
            }
    """,
    "tensorflow": """
        import tensorflow as tf
        def main():
            big, inf = tf.constant([3e38, -3e38, 1.0]), float("inf")
            return {
                "mul": big * 2, "in_place": tf.function(lambda x: x * 2)(big), "half": tf.cast(big / 1e30, "float16"),
                "matmul": big[:, None] @ [[2.0]], "mask": big * 2 + [3e38, 0, -inf],
                "filled": tf.where(big < 0, -inf, big), "nan": tf.constant([float("nan")]) * 2,
                "sum": tf.reduce_sum([inf, 1]), "int": tf.constant([2]) * 2,
            }
    """,
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_saturation_clamps_overflow_and_keeps_given_infs(tmp_path, framework):
    got = capture(tmp_path, write(tmp_path, OVERFLOWS[framework]) + ":main", "-p", "saturate")
    top = np.finfo("f4").max
    for name in ("mul", "in_place", "matmul"):
        assert got[name].ravel().tolist() == [top, -top, 2], name
    assert got["half"].tolist() == [65504, -65504, 0]
    assert got["mask"].tolist() == [top, -top, -np.inf]
    assert (got["filled"][1], got["sum"], got["int"]) == (-np.inf, np.inf, 4)
    assert np.isnan(got["nan"]).all()


@pytest.mark.slow
def test_emulations_reach_into_compiled_code(tmp_path, inputs, newton):
    source = """
        import torch
        @torch.compile
        def model(a, b, x):
            one = torch.nn.functional.scaled_dot_product_attention(*[b.view(1, 1, 1, 29)] * 3)
            return a @ b, x.sqrt(), x * 3e38, [a @ b[0, :1], (a[None] @ b[None])[0, :, 0]], one
        def main(column, row, pick, positive):
            b = torch.tensor(row, requires_grad=True)
            product, root, big, thin, one = model(torch.tensor(column), b, torch.arange(100.0))
            product.backward(torch.tensor(pick))
            return {"product": product, "root": root, "big": big, "grad": b.grad, "thin": thin, "one": one}
    """
    settings = "matmul_precision=tf32", "approx_sqrt=true", "overflow=saturate", "env.CI=true"
    got = capture(tmp_path, write(tmp_path, source) + ":main", *inputs, *settings)
    assert got.manifest["environment"]["torch.compiler"] == "inductor"
    assert same(got["product"], rounded(COLUMN, "tf32") * rounded(ROW, "tf32"))
    assert same(got["grad"], rounded(COLUMN, "tf32").T @ rounded(PICK, "tf32"))
    assert same(got["thin.0"], got["product"][:, 0]) and same(got["thin.1"], got["product"][:, 0])
    assert same(got["one"].reshape(1, 29), rounded(ROW, "tf32"))
    assert same(got["root"], newton(np.arange(100, dtype="f4"))[0])
    assert got["big"].max() == np.finfo("f4").max


@pytest.mark.medium
def test_the_suites_numpy_ops_are_emulated(tmp_path, newton):
    suite = "--framework", "numpy", "--ops", "*.float32"
    plain = capture(tmp_path, *suite)
    got = capture(tmp_path, *suite, "-p", "saturate", "-p", "tf32", "approx_sqrt=true")
    assert same(got["numpy.sqrt_table.float32"], newton(np.arange(100, dtype="f4"))[0])
    assert not same(got["numpy.matmul_odd.float32"], plain["numpy.matmul_odd.float32"])
    cast = plain["numpy.cast_float16.float32"]
    assert np.isinf(cast).any()
    assert same(got["numpy.cast_float16.float32"], np.clip(cast, -65504, 65504).astype("f2"))


def test_what_cannot_be_emulated_is_refused(tmp_path, cli):
    target = write(tmp_path, "import numpy as np\ndef main(): return np.eye(2) @ np.eye(2)") + ":main"
    cli("run", target, "-p", "tf32").refused("matmul_precision=tf32 is unsupported in numpy")
    assert not (tmp_path / "captures").exists()
