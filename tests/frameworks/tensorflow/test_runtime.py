import numpy as np
import pytest

from tests.support import CPU, capture, function, same

pytest.importorskip("tensorflow")


@pytest.mark.slow
def test_without_fusion_no_xla_kernel_holds_two_ops(tmp_path):
    source = """
        import re, tensorflow as tf
        def main():
            f, x = tf.function(lambda x: tf.reduce_sum(x * x, 1), jit_compile=True), tf.random.normal((128, 128), seed=0)
            kernels = f.experimental_get_compiler_ir(x)(stage="optimized_hlo").split("\\n\\n")
            return {"sum": f(x), "fused": any(" multiply(" in each and re.search(r" reduce(-window)?\\(", each) for each in kernels)}
    """
    target = function(tmp_path, source)
    assert capture(tmp_path, target)["fused"] and not capture(tmp_path, target, "fusion=false")["fused"]


@pytest.mark.slow
def test_a_switch_that_is_changed_and_restored_is_overridden(tmp_path):
    source = """
        import tensorflow as tf
        def main():
            tf.config.run_functions_eagerly(False), tf.config.run_functions_eagerly(True)
            return tf.ones(1)
    """
    got = capture(tmp_path, function(tmp_path, source), "compile=false", "threads=1")
    assert (got.status("compile", "tensorflow"), got.status("threads", "tensorflow")) == ("overridden", "applied")


GRAPHS = """
    import numpy as np, tensorflow as tf
    def formulas(x):
        return {"log1p": tf.math.log(1 + x), "third": x / 3, "fma": x * x + 0.1, "log": tf.math.log(x)}
    def main():
        x = tf.constant(np.random.default_rng(1).random(4001, "f4"))
        return {"eager": formulas(x), "graph": tf.function(formulas)(x), "xla": tf.function(formulas, jit_compile=True)(x)}
"""


@pytest.mark.skipif("avx2" not in CPU, reason="needs AVX2")
@pytest.mark.slow
@pytest.mark.long
def test_grappler_and_xla(tmp_path):
    target = function(tmp_path, GRAPHS)

    def like_eager(got, group):
        return {name for name in ("log1p", "third", "fma") if same(got[f"{group}.{name}"], got[f"eager.{name}"])}

    default = capture(tmp_path, target)
    assert like_eager(default, "graph") == {"fma"} and not like_eager(default, "xla")
    unfused = capture(tmp_path, target, "fusion=false")
    assert len(like_eager(unfused, "graph")) == 3 and like_eager(unfused, "xla") >= {"third", "fma"}
    one_on = capture(tmp_path, target, "fusion=false", "passes.arithmetic_optimization=true")
    assert like_eager(one_on, "graph") == {"third", "fma"}
    one_off = capture(tmp_path, target, "passes.arithmetic_optimization=false", "isa_xla=baseline")
    assert like_eager(one_off, "graph") == {"log1p", "fma"} and "fma" in like_eager(one_off, "xla")
    assert len(like_eager(capture(tmp_path, target, "compile=false"), "xla")) == 3
    compiled = capture(tmp_path, target, "compile=true", "fast_math=true")
    assert same(compiled["graph.fma"], default["xla.fma"]) and not same(compiled["xla.log"], default["xla.log"])
    assert compiled.status("fast_math", "tensorflow") == "applied"


@pytest.mark.slow
@pytest.mark.long
def test_a_recurrent_keras_model_is_fitted_under_xla(tmp_path):
    source = """
        import keras, numpy as np
        def main():
            x = np.random.rand(4, 3, 2)
            model = keras.Sequential([keras.Input((3, 2)), keras.layers.GRU(2)])
            model.compile("adam", "mse")
            model.fit(x, x[:, 0], verbose=0)
            return model.predict(x, verbose=0)
    """
    flags = function(tmp_path, source), "-p", "deterministic"
    compiled = capture(tmp_path, *flags, "compile=true")
    assert compiled.status("compile", "tensorflow") == "applied"
    assert np.allclose(compiled["output"], capture(tmp_path, *flags)["output"], atol=1e-5)
