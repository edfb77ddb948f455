"""JAX's settings and outputs, against what plain JAX and NumPy give."""

import numpy as np
import pytest

from tests.support import CPU, capture, function, plain_python, same, write

pytest.importorskip("jax")

PROBES = """
    import jax, jax.numpy as jnp, numpy as np

    def main():
        a, b, c = np.random.default_rng(0).standard_normal((3, 512), np.float32)
        return {
            "fused": jax.jit(lambda a, b, c: a * b + c)(a, b, c),
            "drawn": jax.random.bits(jax.random.key(1), (8,), "uint32"),
            "tiny": jnp.full(8, 1.5e-38, "float32") * 0.5,
            "third": jnp.asarray(1.0) / 3,
        }
"""
A, B, C = np.random.default_rng(0).standard_normal((3, 512), np.float32)


def drawn_with(**variables):
    source = "import jax; print(jax.random.bits(jax.random.key(1), (8,), 'uint32').tolist())"
    return plain_python(source, variables)


@pytest.mark.medium
def test_each_setting_acts_and_is_read_back(tmp_path):
    target = function(tmp_path, PROBES)
    settings = "compile=false", "x64=true", "threefry_partitionable=false", "flush_denormals=false", "threads=3"
    plain, changed = capture(tmp_path, target), capture(tmp_path, target, *settings, "single_stream=true")
    assert same(changed["fused"], A * B + C)
    assert same(plain["fused"], (A.astype("f8") * B + C).astype("f4")) or "fma" not in CPU
    assert (plain["third"].dtype, changed["third"].dtype) == ("f4", "f8")
    assert not plain["tiny"].any() and changed["tiny"].all()
    assert str(changed["drawn"].tolist()) == drawn_with(JAX_THREEFRY_PARTITIONABLE="0") != str(plain["drawn"].tolist())
    assert {changed.status(each.partition("=")[0], "jax") for each in (*settings, "single_stream")} == {"applied"}
    assert changed.manifest["environment"]["jax.threads"] == "3"
    assert plain.manifest["environment"]["jax.compiler"] == "xla jit"


@pytest.mark.slow
@pytest.mark.skipif("fma" not in CPU, reason="needs an x86 CPU with FMA")
@pytest.mark.parametrize("setting", ["isa_xla=baseline", "fusion=false"])
def test_xla_flags_stop_the_fma(tmp_path, setting):
    got = capture(tmp_path, function(tmp_path, PROBES), setting, "prng=rbg")
    assert same(got["fused"], A * B + C) and got.status(setting.partition("=")[0], "jax") == "applied"
    assert str(got["drawn"].tolist()) == drawn_with(JAX_DEFAULT_PRNG_IMPL="rbg")


def test_an_option_that_the_workload_changes_for_a_time_is_overridden(tmp_path):
    source = """
        import jax, jax.numpy as jnp
        def main():
            with jax.enable_x64(True):
                return jnp.arange(3.0)
    """
    got = capture(tmp_path, function(tmp_path, source), "x64=false")
    assert got.status("x64", "jax") == "overridden" and "work.py:5" in got.notes


def test_a_jax_that_is_only_imported_is_no_part_of_the_run(tmp_path):
    """TensorFlow and Keras import JAX wherever it is installed, and their numerical classes must keep their names."""
    got = capture(tmp_path, function(tmp_path, "import jax, numpy\ndef main(): return numpy.ones(2)"), "threads=1")
    assert not [key for key in got.manifest["environment"] if key == "version.jax" or key.startswith("jax.")]
    assert "jax" not in {row["framework"] for row in got.manifest["settings"]}


@pytest.mark.slow
def test_compile_jits_a_function_that_has_no_jit_or_says_why_not(tmp_path, cli):
    source = """
        import jax.numpy as jnp
        def main(a, b, c): return jnp.asarray(a) * b + c
        def branches(a, b, c): return float(jnp.sum(a))
    """
    np.savez(tmp_path / "in.npz", a=A, b=B, c=C)
    got = capture(tmp_path, function(tmp_path, source), "--input", "in.npz", "compile=true")
    assert got.status("compile", "jax") == "applied"
    assert same(got["output"], (A.astype("f8") * B + C).astype("f4")) or "fma" not in CPU
    cli("run", "work.py:branches", "--input", "in.npz", "--set", "compile=true").refused(
        "cannot take the whole function"
    )


def test_pytrees_and_keys_are_outputs():
    import jax
    import jax.numpy as jnp

    from repro_audit.errors import AuditError
    from repro_audit.storage.values import bundle_of

    optax, nnx = pytest.importorskip("optax"), pytest.importorskip("flax.nnx")
    from flax.training.train_state import TrainState

    state = TrainState.create(apply_fn=print, params={"w": jnp.ones(2, "bfloat16")}, tx=optax.adam(0.1))
    layer, key = nnx.Linear(2, 3, rngs=nnx.Rngs(0)), jax.random.key(7)
    bundle = bundle_of({"state": state, "layer": layer, "key": key, "scalar": jnp.bfloat16(1.5)}, "the result")
    assert {"state.step", "state.params.w", "state.opt_state.0.mu.w", "key", "scalar"} <= bundle.tensors.keys()
    assert not [name for name in bundle.others if "apply_fn" in name or "tx" in name]
    assert bundle.tensors["key"].load().tolist() == [0, 7]
    (kernel,) = (tensor for name, tensor in bundle.tensors.items() if name.startswith("layer.kernel"))
    assert same(kernel.load(), layer.kernel[...])

    given = jnp.ones(3)
    jax.jit(lambda x: x + 1, donate_argnums=0)(given)
    with pytest.raises(AuditError, match="donated"):
        bundle_of(given, "the result")


@pytest.fixture
def gpu():
    if plain_python("import jax; print(jax.default_backend())") != "gpu":
        pytest.skip("JAX sees no GPU")


@pytest.mark.gpu
def test_precision_and_roots_on_a_gpu(tmp_path, gpu):
    source = """
        import jax.numpy as jnp, numpy as np
        def main():
            a = np.random.default_rng(0).random((256, 256), np.float32)
            return {"a": a, "product": jnp.asarray(a) @ a, "root": jnp.sqrt(a)}
    """
    target = function(tmp_path, source)
    ieee = capture(tmp_path, target, "--device", "cuda", "-p", "deterministic", "exact_sqrt=true")
    tf32 = capture(tmp_path, target, "--device", "cuda", "-p", "tf32")
    errors = [np.abs(got["product"] - got["a"].astype("f8") @ got["a"]).max() for got in (ieee, tf32)]
    assert errors[1] > 10 * errors[0] and same(ieee["root"], np.sqrt(ieee["a"]))
    assert ieee.status("matmul_precision", "jax") == ieee.status("deterministic", "jax") == "applied"
    assert ieee.manifest["environment"]["device"] == "cuda"


@pytest.mark.gpu
def test_a_racing_scatter_on_a_gpu_is_explained(tmp_path, cli, gpu):
    source = """
        import jax.numpy as jnp, numpy as np
        def main():
            values = jnp.asarray(np.random.default_rng(0).random(1 << 22, np.float32))
            return jnp.zeros(10).at[(values * 1e4).astype(int) % 10].add(values)
    """
    found = cli("explain", write(tmp_path, source) + ":main", "--device", "cuda", "--json", "-").json
    assert found["fix"] == {"deterministic": True} and found["origins"][0]["source"] == "work.py:5"
