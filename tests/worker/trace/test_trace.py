import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from repro_audit import AuditError, diff
from tests.support import CASES, capture, same, write


def steps_of(got):
    with gzip.open(got.folder / got.manifest["trace"]["file"]) as file:
        return list(map(json.loads, file))


def origins(cli, a, b):
    return cli("diff", a.folder, b.folder, "--json", "-").json["origins"]


TRAINING = """
    import collections, os, torch
    from torch import nn
    def main():
        torch.manual_seed(0)
        model = nn.Sequential(collections.OrderedDict(embed=nn.Linear(8, 8), rnn=nn.LSTM(8, 8)))
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        scratch = torch.empty(4, 8)
        for row in range(4):
            scratch[row] = torch.rand(8)
        loss = model(scratch.view(2, 2, 8))[0].sum()
        loss.backward()
        optimiser.step()
        grown = torch.zeros(2) + 1
        torch.baddbmm(torch.empty(1, 1, 1), torch.ones(1, 1, 2), torch.ones(1, 2, 1), beta=0)
        nn.functional.rrelu(grown, training=True)
        grown.resize_(50).fill_(1)
        return {"loss": loss, "weights": model.state_dict(), "grown": grown}
"""


@pytest.mark.slow
def test_torch_training_step(tmp_path, cli):
    target = write(tmp_path, TRAINING) + ":main"
    first, again = (capture(tmp_path, target, "--trace", f"env.MALLOC_PERTURB_={byte}") for byte in (1, 77))
    seen = {(step["op"], step.get("source"), step.get("module"), step.get("phase")) for step in steps_of(first)}
    assert ("aten.addmm", "work.py:11", "embed", None) in seen
    assert ("aten.mm", "work.py:11", "embed", "backward") in seen
    assert ("aten.add_", "work.py:13", None, "optimizer") in seen
    assert ("aten.view", "work.py:11", None, None) in seen
    assert not first.notes and not any("unwritten" in step for step in steps_of(first))
    # Memory that is written before it is read, and the scratch space of kernels, must not look like differences.
    outputs = [[step.get("outputs") for step in steps_of(got)] for got in (first, again)]
    assert outputs[0] == outputs[1] and origins(cli, first, again) == []


@pytest.mark.slow
def test_origin_against_inherited_with_values(tmp_path, cli):
    source = """
        import numpy as np, torch
        def main():
            buffer = np.ones((200, 200), "f4")
            x = torch.from_numpy(buffer)
            x.sum()
            buffer[:] = np.arange(200, dtype="f4") / 7
            with torch.inference_mode():
                product = torch.nn.functional.linear(x, x)
            scale = product.max().item()
            return (x * scale).numpy() + 1
    """
    target = write(tmp_path, source) + ":main"
    a, b = (capture(tmp_path, target, "--trace-values", "-p", name) for name in ("default", "tf32"))
    (origin,) = origins(cli, a, b)
    assert (origin["op"], origin["source"], origin["mismatches"]) == ("aten.mm", "work.py:9", 40_000)


@pytest.mark.slow
def test_a_trace_that_changes_the_answer_is_replaced_by_a_coarser_one(tmp_path):
    source = """
        import torch
        from torch.utils._python_dispatch import is_in_torch_dispatch_mode
        def main():
            torch.manual_seed(0)
            y = torch.nn.Linear(3, 3).eval()(torch.ones(3))
            return y + is_in_torch_dispatch_mode()
    """
    target = write(tmp_path, source) + ":main"
    traced = capture(tmp_path, target, "--trace")
    assert same(traced["output"], capture(tmp_path, target)["output"]) and "by module and source line" in traced.notes
    assert "Linear" in {step["op"] for step in steps_of(traced)}


def test_a_trace_that_cannot_be_faithful_says_so_and_keeps_the_real_outputs(tmp_path):
    source = "import sys, numpy as np\ndef main(): return np.ones(1) + (sys.monitoring.get_tool(4) is not None)"
    traced = capture(tmp_path, write(tmp_path, source) + ":main", "--trace")
    assert traced["output"] == 1 and "Even a coarse trace changed the outputs" in traced.notes and steps_of(traced)


@pytest.mark.slow
def test_compiled_code_stays_compiled(tmp_path):
    target = f"{CASES}/torch_compile_bf16.py:main"
    traced = capture(tmp_path, target, "--trace")
    assert traced.manifest["environment"]["torch.compiler"] == "inductor" and not traced.notes
    assert [step["op"] for step in steps_of(traced) if step.get("kind") == "fused"] == ["compiled gated_residual"]


@pytest.mark.slow
def test_tensorflow_variables_layers_and_functions(tmp_path, cli):
    source = """
        import keras, tensorflow as tf
        @tf.function
        def head(x): return x * 2 + 1
        def main():
            keras.utils.set_random_seed(0)
            layer, x = keras.layers.Dense(4, name="dense"), tf.random.uniform((3, 8))
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(layer(x) ** 2)
            layer.kernel.assign_sub(tape.gradient(loss, layer.kernel))
            return head(tf.convert_to_tensor(layer.kernel))
    """
    target = write(tmp_path, source) + ":main"
    a, b = (capture(tmp_path, target, "--trace", "-p", name) for name in ("default", "tf32"))
    assert not a.notes and "function head" in {step["op"] for step in steps_of(a)}
    assert [(each["op"], each["source"], each["module"]) for each in origins(cli, a, b)] == [
        ("MatMul", "work.py:9", "dense")
    ]


@pytest.mark.slow
def test_a_keras_training_step_is_the_origin_of_its_weights(tmp_path, cli):
    source = """
        import keras, numpy as np
        def main():
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(4)])
            model.compile("sgd", "mse")
            model.fit(np.random.rand(4, 8), np.ones((4, 4)), verbose=0)
            return model.get_weights()
    """
    found = cli("explain", write(tmp_path, source) + ":main", "-b", "matmul_precision=tf32", "--json", "-").json
    assert [(each["op"].split()[0], each["source"]) for each in found["origins"]] == [("tf.MatMul", "work.py:7")]
    assert found["origins_complete"] and not found["notes"]


@pytest.mark.medium
def test_onnx_nodes_after_fusion(tmp_path):
    target = f"{CASES}/ort_conv_bn_fusion.py:main"
    fused, unfused = (capture(tmp_path, target, "--trace", f"fusion={on}") for on in ("true", "false"))
    assert [step["op"] for step in steps_of(unfused) if step.get("module") in ("conv", "bn")] == [
        "Conv",
        "BatchNormalization",
    ]
    assert "BatchNormalization" not in {step["op"] for step in steps_of(fused)} and not fused.notes


@pytest.mark.medium
def test_numpy_lines(tmp_path, cli):
    source = """
        import os, numpy as np
        class Model:
            def __init__(self, x): self.w = x * 3
            def __call__(self, x):
                out = np.empty_like(x)
                for i in range(2):
                    out[i] = np.sqrt(
                        self.w[i] + x[i]
                    )
                return out
        def main():
            x = np.arange(200, dtype="f4").reshape(2, 100)
            y = Model(x)(x)
            y.sort()
            huge = np.exp(y * 9)
            return huge - huge, y
    """
    target = write(tmp_path, source) + ":main"
    a, b = (capture(tmp_path, target, "--trace", f"approx_sqrt={on}") for on in ("false", "true"))
    found = cli("diff", a.folder, b.folder, "--json", "-").json
    assert [(each["source"], each["module"]) for each in found["origins"]] == [("work.py:8", "Model.__call__")]
    assert (found["first_inf"][0]["source"], found["first_nan"][0]["source"]) == ("work.py:16", "work.py:17")


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    return capture(tmp_path_factory.mktemp("traced"), f"{CASES}/numpy_simd_math.py:main", "--trace-values")


JSON = st.recursive(st.none() | st.integers(-2, 2**70) | st.text(max_size=3), st.lists, max_leaves=4)


@settings(deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.data())
@pytest.mark.medium
def test_a_damaged_trace_is_an_error_or_is_read(traced, tmp_path, data):
    steps = steps_of(traced)
    step = data.draw(st.sampled_from(steps))
    step["outputs"][0]["digest"] = "other"
    record = data.draw(st.sampled_from([step, step["outputs"][0]]))
    record[data.draw(st.sampled_from([*record, "kind", "parents", "gap", "unwritten", "rank"]))] = data.draw(JSON)
    packed = gzip.compress("\n".join(map(json.dumps, steps)).encode())
    packed = packed[: data.draw(st.just(len(packed)) | st.integers(0, len(packed)))]
    for path in traced.folder.rglob("*.raw"):
        copy = tmp_path / path.relative_to(traced.folder)
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(path.read_bytes())
    (tmp_path / "trace.jsonl.gz").write_bytes(packed)
    entry = traced.manifest["trace"] | {"shape": [len(packed)], "digest": xxh3_128_hexdigest(packed)}
    (tmp_path / "manifest.json").write_text(json.dumps(traced.manifest | {"trace": entry}))
    try:
        assert str(diff(traced.folder, tmp_path)).startswith("IDENTICAL")
    except AuditError as error:
        assert "trace" in str(error)


def test_only_fresh_memory_is_filled(tmp_path):
    source = """
        import numpy as np
        class Pool:
            def empty(self): return np.zeros(2)
        def main():
            view = np.ndarray((4,), "f4", buffer=np.memmap("data.bin", "f4", "r+"))
            cache, pool = {"old": np.ones(3)}, Pool()
            cache["new"] = np.empty(3)
            cache["new"][:] = 2
            zeros = pool.empty()
            return cache, view * 2, zeros
    """
    (tmp_path / "data.bin").write_bytes(data := bytes(range(16)))
    traced = capture(tmp_path, write(tmp_path, source) + ":main", "--trace")
    assert not traced.notes and (tmp_path / "data.bin").read_bytes() == data
    assert [step["source"] for step in steps_of(traced) if step.get("kind") == "empty"] == ["work.py:8"]


def test_a_forked_child_leaves_the_trace_alone(tmp_path):
    source = """
        import os, sys, numpy as np
        def main():
            x = np.ones(2) * 3
            if not (child := os.fork()):
                for i in range(9000):
                    x = x + i
                sys.stdout.flush(), os._exit(0)
            os.waitpid(child, 0)
            return x * 2
    """
    traced = capture(tmp_path, write(tmp_path, source) + ":main", "--trace-values")
    assert [step["source"] for step in steps_of(traced)] == ["work.py:4", "work.py:10"]
    assert (traced.folder / "trace-values.raw").read_bytes() == (traced["output"] / 2).tobytes() + traced[
        "output"
    ].tobytes()


@pytest.mark.medium
def test_running_statistics_and_padded_batches_are_seen(tmp_path):
    source = """
        import torch
        from torch import nn
        def main():
            torch.manual_seed(0)
            norm, x = nn.BatchNorm1d(3), torch.randn(2, 3, 8)
            encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
            with torch.no_grad():
                y = encoder(norm(x), src_key_padding_mask=torch.tensor([[0, 0, 0], [0, 0, 1]]).bool())
            return {"y": y, "mean": norm.running_mean}
    """
    traced = capture(tmp_path, write(tmp_path, source) + ":main", "--trace")
    made = {step["op"]: [out["digest"] for out in step.get("outputs", ())] for step in steps_of(traced)}
    assert xxh3_64_hexdigest(traced["mean"].tobytes()) in made["aten.native_batch_norm"]
    assert made["aten._transformer_encoder_layer_fwd"] == [xxh3_64_hexdigest(traced["y"].reshape(6, 8)[:5].tobytes())]


def test_a_mask_does_not_hide_an_overflow(tmp_path, cli):
    source = """
        import os, numpy as np
        def main():
            x = np.arange(4, dtype=os.environ["DTYPE"])
            mask = np.log(x)
            scores = np.exp(x * 9)
            return scores + mask
    """
    target = write(tmp_path, source) + ":main"
    a, b = (capture(tmp_path, target, "--trace", f"env.DTYPE={dtype}") for dtype in ("f4", "f2"))
    found = cli("diff", a.folder, b.folder, "--json", "-").json
    assert [(each["side"], each["source"]) for each in found["first_inf"]] == [("b", "work.py:6")]
