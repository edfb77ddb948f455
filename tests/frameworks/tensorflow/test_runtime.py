import pytest

from tests.support import capture, function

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
