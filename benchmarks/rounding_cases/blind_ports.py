"""Ports and exports of a ConvNet, a transformer block and a GRU between frameworks."""

import numpy as np

WIDTH, HEADS, LENGTH = 32, 4, 10
HEAD_DIM = WIDTH // HEADS


def draw(seed, **shapes):
    rng = np.random.default_rng(seed)
    weights = {}
    for name, shape in shapes.items():
        std = 1.0 if name == "x" else 0.1 if len(shape) == 1 else np.prod(shape[:-1]) ** -0.5
        weights[name] = rng.normal(0, std, shape).astype(np.float32)
    return weights


def to_torch(weights, dtype):
    import torch

    return {name: torch.tensor(w, dtype=getattr(torch, dtype)) for name, w in weights.items()}


def to_tensorflow(weights, dtype):
    import tensorflow as tf

    return {name: tf.cast(w, dtype) for name, w in weights.items()}


def convnet_weights():
    w = draw(
        8,
        x=(2, 12, 12, 3),
        stem=(3, 3, 3, 16),
        body=(3, 3, 16, 16),
        head=(16, 10),
        gamma=(16,),
        beta=(16,),
        mean=(16,),
        var=(16,),
    )
    return w | {"gamma": 1 + w["gamma"], "var": 1 + w["var"]}


def convnet_torch(dtype="float32"):
    import torch.nn.functional as F

    w = to_torch(convnet_weights(), dtype)
    x = F.conv2d(w["x"].permute(0, 3, 1, 2), w["stem"].permute(3, 2, 0, 1), stride=2, padding=1)
    x = F.relu(F.batch_norm(x, w["mean"], w["var"], w["gamma"], w["beta"]))
    x = F.relu(x + F.conv2d(x, w["body"].permute(3, 2, 0, 1), padding=1))
    return x.mean((2, 3)) @ w["head"]


def padded_stem(w):
    import tensorflow as tf

    return tf.nn.conv2d(tf.pad(w["x"], [[0, 0], [1, 1], [1, 1], [0, 0]]), w["stem"], 2, "VALID")


def convnet_top(w, x):
    import tensorflow as tf

    x = tf.nn.relu(x)
    x = tf.nn.relu(x + tf.nn.conv2d(x, w["body"], 1, "SAME"))
    return tf.reduce_mean(x, (1, 2)) @ w["head"]


def convnet_tf(dtype="float32"):
    import tensorflow as tf

    w = to_tensorflow(convnet_weights(), dtype)
    x = tf.nn.batch_normalization(padded_stem(w), w["mean"], w["var"], w["beta"], w["gamma"], 1e-5)
    return convnet_top(w, x)


def convnet_tf_same(dtype="float32"):
    import tensorflow as tf

    w = to_tensorflow(convnet_weights(), dtype)
    x = tf.nn.conv2d(w["x"], w["stem"], 2, "SAME")  # planted: port_same_padding
    x = tf.nn.batch_normalization(x, w["mean"], w["var"], w["beta"], w["gamma"], 1e-5)
    return convnet_top(w, x)


def convnet_keras(dtype="float32"):
    import keras

    w = to_tensorflow(convnet_weights(), dtype)
    x = padded_stem(w)
    norm = keras.layers.BatchNormalization(dtype=dtype)  # planted: port_keras_epsilon
    norm.build(x.shape)
    norm.set_weights([w[name].numpy() for name in ("gamma", "beta", "mean", "var")])
    x = norm(x, training=False)
    return convnet_top(w, x)


def block_weights():
    square = dict.fromkeys("qkvo", (WIDTH, WIDTH))
    w = draw(9, x=(2, LENGTH, WIDTH), up=(WIDTH, 96), down=(96, WIDTH), gamma=(WIDTH,), beta=(WIDTH,), **square)
    return w | {"gamma": 1 + w["gamma"]}


def block_torch(dtype="float32"):
    import torch.nn.functional as F

    w = to_torch(block_weights(), dtype)
    x = w["x"]
    q, k, v = ((x @ w[name]).unflatten(-1, (HEADS, HEAD_DIM)).transpose(1, 2) for name in "qkv")
    x = x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2) @ w["o"]
    h = F.layer_norm(x, (WIDTH,), w["gamma"], w["beta"])
    return x + F.gelu(h @ w["up"]) @ w["down"]


class Graph:
    def __init__(self, weights):
        self.weights, self.nodes = dict(weights), []

    def constant(self, value):
        name = f"constant_{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name

    def op(self, kind, *inputs, **attributes):
        from onnx import helper

        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name=name, **attributes))
        return name

    def run(self, output):
        import onnxruntime as ort
        from onnx import TensorProto, helper, numpy_helper

        x = self.weights["x"]
        graph = helper.make_graph(
            self.nodes,
            "block",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, x.shape)],
            [numpy_helper.from_array(w, name) for name, w in self.weights.items() if name != "x"],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        runtime = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return runtime.run(None, {"x": x})[0]


def emit_softmax(g, scores):
    return g.op("Softmax", scores, axis=-1)


def emit_legacy_softmax(g, scores):
    return g.op("Softmax", scores, axis=1)  # planted: export_softmax_axis


def emit_norm(g, x):
    return g.op("LayerNormalization", x, "gamma", "beta", epsilon=1e-5)


def emit_decomposed_norm(g, x):
    axes = g.constant([-1])
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes))
    var = g.op("ReduceMean", g.op("Mul", centred, centred), axes)
    std = g.op("Sqrt", g.op("Add", var, g.constant(np.float32(1e-5))))
    return g.op("Add", g.op("Mul", centred, g.op("Div", "gamma", std)), "beta")


def emit_bert_norm(g, x):
    return g.op("LayerNormalization", x, "gamma", "beta", epsilon=1e-12)  # planted: export_norm_epsilon


def emit_gelu(g, x):
    return g.op("Gelu", x)


def emit_quick_gelu(g, x):
    gate = g.op("Sigmoid", g.op("Mul", x, g.constant(np.float32(1.702))))  # planted: export_quick_gelu
    return g.op("Mul", x, gate)


def export_block(softmax=emit_softmax, norm=emit_norm, gelu=emit_gelu):
    g = Graph(block_weights())
    shape = g.constant([0, 0, HEADS, HEAD_DIM])
    q, k, v = (g.op("Reshape", g.op("MatMul", "x", name), shape) for name in "qkv")
    q, v = (g.op("Transpose", t, perm=[0, 2, 1, 3]) for t in (q, v))
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 2, 3, 1]))
    scores = g.op("Mul", scores, g.constant(np.float32(HEAD_DIM**-0.5)))
    mixed = g.op("Transpose", g.op("MatMul", softmax(g, scores), v), perm=[0, 2, 1, 3])
    mixed = g.op("Reshape", mixed, g.constant([0, 0, WIDTH]))
    x = g.op("Add", "x", g.op("MatMul", mixed, "o"))
    hidden = gelu(g, g.op("MatMul", norm(g, x), "up"))
    return g.run(g.op("Add", x, g.op("MatMul", hidden, "down")))


def block_onnx():
    return export_block()


def block_onnx_decomposed():
    return export_block(norm=emit_decomposed_norm)


def block_onnx_legacy():
    return export_block(softmax=emit_legacy_softmax)


def block_onnx_bert_norm():
    return export_block(norm=emit_bert_norm)


def block_onnx_quick_gelu():
    return export_block(gelu=emit_quick_gelu)


def gru_weights():
    return draw(10, x=(8, 3, 12), wi=(12, 48), wh=(16, 48), bi=(48,), bh=(48,))


def gru_numpy(dtype="float32"):
    w = {name: value.astype(dtype) for name, value in gru_weights().items()}
    h = np.zeros((3, 16), dtype)
    for x in w["x"]:
        xr, xz, xn = np.split(x @ w["wi"] + w["bi"], 3, axis=-1)
        hr, hz, hn = np.split(h @ w["wh"] + w["bh"], 3, axis=-1)
        reset = 1 / (1 + np.exp(-(xr + hr)))
        update = 1 / (1 + np.exp(-(xz + hz)))
        h = (1 - update) * np.tanh(xn + reset * hn) + update * h
    return h


def gru_tf(dtype="float32"):
    import tensorflow as tf

    w = to_tensorflow(gru_weights(), dtype)
    h = tf.zeros((3, 16), dtype)
    for x in tf.unstack(w["x"]):
        xr, xz, xn = tf.split(x @ w["wi"] + w["bi"], 3, axis=-1)
        hr, hz, hn = tf.split(h @ w["wh"] + w["bh"], 3, axis=-1)
        reset, update = tf.sigmoid(xr + hr), tf.sigmoid(xz + hz)
        h = (1 - update) * tf.tanh(xn + reset * hn) + update * h
    return h


def gru_tf_hoisted(dtype="float32"):
    import tensorflow as tf

    w = to_tensorflow(gru_weights(), dtype)
    h = tf.zeros((3, 16), dtype)
    for projected in tf.unstack(tf.einsum("tbi,ig->tbg", w["x"], w["wi"]) + w["bi"]):
        recurrent = h @ w["wh"] + w["bh"]
        reset, update = tf.split(tf.sigmoid(projected[:, :32] + recurrent[:, :32]), 2, axis=-1)
        candidate = tf.tanh(projected[:, 32:] + reset * recurrent[:, 32:])
        h = candidate + update * (h - candidate)
    return h


def gru_jax(dtype="float32"):
    import jax
    import jax.numpy as jnp

    w = {name: jnp.asarray(value, dtype) for name, value in gru_weights().items()}

    def step(h, projected):
        xr, xz, xn = jnp.split(projected, 3, axis=-1)
        hr, hz, hn = jnp.split(h @ w["wh"], 3, axis=-1)
        reset, update = jax.nn.sigmoid(xr + hr), jax.nn.sigmoid(xz + hz)
        return (1 - update) * jnp.tanh(xn + reset * hn) + update * h, None

    projected = w["x"] @ w["wi"] + w["bi"] + w["bh"]  # planted: port_merged_gru_bias
    return jax.lax.scan(step, jnp.zeros((3, 16), dtype), projected)[0]


CASES = [
    {
        "name": "port_convnet",
        "a": "convnet_torch",
        "b": "convnet_tf",
        "kind": "rewrite",
        "frameworks": ["torch", "tensorflow"],
    },
    {
        "name": "port_hoisted_gru",
        "a": "gru_tf",
        "b": "gru_tf_hoisted",
        "kind": "rewrite",
        "frameworks": ["tensorflow"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "export_block",
        "a": "block_torch",
        "b": "block_onnx",
        "kind": "rewrite",
        "frameworks": ["torch", "onnxruntime"],
    },
    {
        "name": "export_decomposed_norm",
        "a": "block_onnx",
        "b": "block_onnx_decomposed",
        "kind": "rewrite",
        "frameworks": ["onnxruntime"],
    },
    {
        "name": "port_same_padding",
        "a": "convnet_torch",
        "b": "convnet_tf_same",
        "kind": "bug",
        "frameworks": ["torch", "tensorflow"],
    },
    {
        "name": "port_keras_epsilon",
        "a": "convnet_tf",
        "b": "convnet_keras",
        "kind": "bug",
        "frameworks": ["tensorflow", "keras"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {"name": "port_merged_gru_bias", "a": "gru_numpy", "b": "gru_jax", "kind": "bug", "frameworks": ["numpy", "jax"]},
    {
        "name": "export_softmax_axis",
        "a": "block_onnx",
        "b": "block_onnx_legacy",
        "kind": "bug",
        "frameworks": ["onnxruntime"],
    },
    {
        "name": "export_norm_epsilon",
        "a": "block_onnx",
        "b": "block_onnx_bert_norm",
        "kind": "bug",
        "frameworks": ["onnxruntime"],
    },
    {
        "name": "export_quick_gelu",
        "a": "block_torch",
        "b": "block_onnx_quick_gelu",
        "kind": "bug",
        "frameworks": ["torch", "onnxruntime"],
    },
]
