"""How far the emulations reach in ordinary workloads, and that they say where they stop."""

import numpy as np
import pytest

from tests.arithmetic.test_emulation import rounded
from tests.support import capture, same, write

X = np.random.default_rng(2).uniform(1, 2, (30, 1)).astype("f4")
HEAD = """
import numpy as np, torch, torch.nn.functional as F
torch.manual_seed(0)
X = torch.from_numpy(np.random.default_rng(2).uniform(1, 2, (30, 1)).astype("f4"))
"""


def torch_run(folder, source, *settings):
    write(folder, source)
    (folder / "work.py").write_text(HEAD + (folder / "work.py").read_text())
    return capture(folder, "work.py:main", *settings)


@pytest.mark.medium
def test_products_are_rounded_wherever_they_run(tmp_path):
    source = """
        import multiprocessing
        from torch.nn.attention import SDPBackend, sdpa_kernel
        def outer(): return (X @ X.T).numpy()
        def attention():
            # One key takes all the weight, so the result is the value, times one.
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
                return F.scaled_dot_product_attention(*[X.view(1, 1, 1, 30)] * 3)
        def main():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                spawned = pool.apply(outer)
            return {
                "outer.spawned": spawned,
                "outer.nested": F.linear(torch.nested.nested_tensor([X[:7], X[7:]], layout=torch.jagged), X).values(),
                "outer.cond": torch.ops.higher_order.cond(torch.tensor(True), lambda x: x @ x.T, lambda x: x @ -x.T, (X,)),
                "outer.tbc": torch.conv_tbc(X[:, None], X.T[None].contiguous(), torch.zeros(30))[:, 0],
                "value.forced": attention(), "value.inference": torch.inference_mode()(attention)(),
            }
    """
    got, x = torch_run(tmp_path, source, "matmul_precision=bf16"), rounded(X, "bf16")
    assert len(got) == 6 and not got.notes
    for name, values in got.items():
        assert same(values, x * x.T if name.startswith("outer") else x.reshape(1, 1, 1, 30)), name


LAYERS = """
    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(1, 8)
        def forward(self, x): return self.lstm(x[:, None])[0]
    def main():
        model, wide = Recurrent(), torch.rand(1, 2, 80, 16, dtype=torch.float64)
        # An exported program calls the op itself, as this does.
        op = torch.ops.aten.lstm.input(X[:, None], [torch.zeros(1, 1, 8)] * 2, list(model.parameters()), True, 1, 0, True, False, False)
        return {"eager": model(X).detach().numpy(), "op": op[0],
                "double": F.scaled_dot_product_attention(wide, wide, wide)}
"""


@pytest.mark.medium
def test_only_float32_layers_are_unfused(tmp_path):
    plain, got = torch_run(tmp_path, LAYERS), torch_run(tmp_path, LAYERS, "matmul_precision=bf16")
    assert same(got["double"], plain["double"]) and same(got["op"], got["eager"])
    assert 1e-5 < np.abs(got["eager"] - plain["eager"]).max() < 1e-1


@pytest.mark.medium
def test_autocast_runs_a_float32_workload_on_a_cpu_without_bfloat16(tmp_path):
    got = torch_run(tmp_path, LAYERS, "-p", "bf16", "env.ONEDNN_MAX_CPU_ISA=AVX2")
    assert got["eager"].dtype == "f4" and 1e-5 < np.abs(got["eager"] - torch_run(tmp_path, LAYERS)["eager"]).max() < 0.1


@pytest.mark.medium
def test_norms_take_the_approximate_root(tmp_path):
    source = """
        def main():
            # The mean of each row is 0, and its variance is one square, so only the root is inexact.
            x = torch.rand(999, 1).mul(4096).floor().add(1) * torch.tensor([1.0, -1.0])
            square, batch = x[:, :1] * x[:, :1], torch.nn.BatchNorm1d(999, eps=1e-30)
            return {
                "rsqrt": x * square.rsqrt(), "sqrt": (2 * square).sqrt()[:, 0], "exact": (2 * square.double()).sqrt()[:, 0],
                "rsqrt.layer": F.layer_norm(x, (2,), eps=0), "rsqrt.group": F.group_norm(x, 1, eps=0),
                "rsqrt.batch": batch(x.T).T, "sqrt.norm": x.norm(dim=1), "sqrt.std": x.std(1),
                "sqrt.list": torch._foreach_pow([2 * square[:, 0]], 0.5)[0],
                "variance": batch.running_var / (0.9 + 0.2 * square[:, 0]),
            }
    """
    got = torch_run(tmp_path, source, "approx_sqrt=true")
    assert not same(got["sqrt"], got["exact"].astype("f4")) and (np.abs(got["rsqrt"]) != 1).any()
    for name in (name for name in got if "." in name):
        assert same(got[name], got[name.partition(".")[0]]), name
    assert np.allclose(got["variance"], 1)


@pytest.mark.medium
def test_portable_reaches_the_logs_and_roots_that_other_ops_call(tmp_path):
    source = """
        def main():
            x = torch.rand(20_000, 1) * 99 + 1
            pairs = torch.cat([torch.zeros_like(x), -x / 50], 1)
            return {"x": x, "sums": pairs.exp().sum(1), "logsumexp": pairs.logsumexp(1),
                    "log": torch._foreach_log([x])[0], "root": torch._foreach_pow([x], 0.5)[0]}
    """
    got = torch_run(tmp_path, source, "exact_sqrt=true", "avoid_estimates=true", "env.MKL_CBWR=COMPATIBLE")
    assert same(got["root"], np.sqrt(got["x"]))
    for name, operand in (("log", "x"), ("logsumexp", "sums")):
        assert same(got[name], np.log(got[operand].astype("f8")).astype("f4")), name


@pytest.mark.slow
def test_a_kernel_that_cannot_be_opened_is_named(tmp_path, cli):
    source = """
        def sealed():
            X.grad = X + 1
            torch.optim.Adam([X], fused=True).step()
            return [X, X.cfloat() @ X.T.cfloat()]
        def main(): return [*sealed(), X.sqrt(), X @ X.T]
    """
    got = torch_run(tmp_path, source, "approx_sqrt=true", "matmul_precision=tf32")
    assert "approx_sqrt=true held only in part in torch: it cannot reach inside aten._fused_adam_." in got.notes
    assert "matmul_precision=tf32 held only in part in torch: it cannot reach inside complex products." in got.notes
    cli("run", "work.py:sealed", "--set", "approx_sqrt=true").refused("unsupported in torch", "aten._fused_adam_")


@pytest.mark.parametrize(
    "source",
    [
        """
        import torch
        def main(): return torch.func.hessian(lambda x: (x * x * 3e38).sum())(torch.ones(1))
        """,
        """
        import tensorflow as tf
        def main():
            return tf.function(lambda x: tf.cond(x > 0, lambda: x * 3e38, lambda: x), autograph=False)(tf.constant(2.0))
        """,
    ],
    ids=["forward-mode", "branch"],
)
@pytest.mark.slow
def test_saturation_under_transforms(tmp_path, source):
    assert capture(tmp_path, write(tmp_path, source) + ":main", "-p", "saturate")["output"] == np.finfo("f4").max


@pytest.mark.medium
def test_custom_ops_and_solvers_are_named(tmp_path):
    source = """
        @torch.library.custom_op("own::outer", mutates_args=())
        def outer(x: torch.Tensor) -> torch.Tensor: return x @ x.T
        @torch.library.custom_op("own::count", mutates_args=())
        def count(x: torch.Tensor) -> torch.Tensor: return x + 1
        def main(): return [outer(X), count(torch.arange(3)), torch.linalg.cholesky(X[:1] @ X[:1])]
    """
    got = torch_run(tmp_path, source, "-p", "saturate", "matmul_precision=bf16", "conv_precision=bf16")
    assert sorted(got.manifest["notes"]) == [
        "conv_precision=bf16 changed nothing in torch: it cannot reach inside own.outer.",
        "matmul_precision=bf16 held only in part in torch: it cannot reach inside aten.linalg_cholesky_ex, own.outer.",
        "overflow=saturate held only in part in torch: it cannot reach inside own.outer.",
    ]


@pytest.mark.parametrize(
    ("library", "source", "expected"),
    [
        (
            "tensorflow",
            """
            import tensorflow as tf
            def main():
                x, v = tf.eye(2) * 2, tf.Variable(tf.eye(2))
                tf.function(lambda: v.assign_add(x @ x))()
                return [v, x**0.5, x**2, tf.sqrt(x), tf.linalg.inv(x), tf.function(lambda: tf.numpy_function(abs, [x], tf.float32))()]
            """,
            {"approx_sqrt": "MatrixInverse, Pow, PyFunc", "overflow": "AssignAddVariableOp, PyFunc"},
        ),
        (
            "jax",
            """
            import jax, jax.numpy as jnp
            def main():
                x = jnp.eye(2) * 2
                return [jnp.sqrt(x), jnp.linalg.cholesky(x), jax.pure_callback(abs, x, x)]
            """,
            {"approx_sqrt": "cholesky, pure_callback", "overflow": "pure_callback"},
        ),
    ],
    ids=["tensorflow", "jax"],
)
@pytest.mark.slow
def test_the_other_frameworks_name_theirs_too(tmp_path, library, source, expected):
    pytest.importorskip(library)
    notes = capture(tmp_path, write(tmp_path, source) + ":main", "-p", "saturate", "approx_sqrt=true").manifest["notes"]
    assert {note.partition("=")[0]: note.partition("cannot reach inside ")[2][:-1] for note in notes} == expected
