"""A small image classifier in torch, against its ONNX export and its Keras port."""

import io

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.batch_norm = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8)
        self.qkv, self.norm, self.head = nn.Linear(8, 24), nn.LayerNorm(8), nn.Linear(8, 5)
        generator = np.random.default_rng(0)
        for name, tensor in self.state_dict().items():
            if tensor.dim():
                values = torch.from_numpy(generator.standard_normal(tensor.shape, np.float32))
                tensor.copy_(values.abs() + 0.5 if name.endswith("var") else values / 2)

    def activate(self, x):
        return F.gelu(x)

    def scores(self, query, key):
        return query @ key.transpose(1, 2) / 8**0.5

    def normalise(self, x):
        return self.norm(x)

    def forward(self, x):
        x = self.activate(self.batch_norm(self.convolution(x))).flatten(2).transpose(1, 2)
        query, key, value = self.qkv(x).chunk(3, -1)
        x = self.normalise(x + self.scores(query, key).softmax(-1) @ value)
        return self.head(x.mean(1))


def images():
    return np.random.default_rng(1).standard_normal((2, 3, 8, 8), np.float32)


@torch.no_grad()
def reference(dtype="float32"):
    return Net().eval().to(getattr(torch, dtype))(torch.from_numpy(images()).to(getattr(torch, dtype))).float()


def exported(kind=Net, dtype="float32"):
    import onnxruntime

    x, file = torch.from_numpy(images()).to(getattr(torch, dtype)), io.BytesIO()
    torch.onnx.export(kind().eval().to(x.dtype), (x,), file, input_names=["x"], dynamo=False, verbose=True)
    return onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})[0]


def onnx_tanh_gelu(dtype="float32"):
    class Changed(Net):
        def activate(self, x):
            return F.gelu(x, approximate="tanh")  # planted: onnx_tanh_gelu

    return exported(Changed)


def onnx_other_scale(dtype="float32"):
    class Changed(Net):
        def scores(self, query, key):
            return query @ key.transpose(1, 2) / 2.83  # planted: onnx_other_scale

    return exported(Changed)


def onnx_other_epsilon(dtype="float32"):
    class Changed(Net):
        def normalise(self, x):
            return F.layer_norm(x, [8], self.norm.weight, self.norm.bias, 1e-6)  # planted: onnx_other_epsilon

    return exported(Changed)


def ported(dtype="float32", **changed):
    import keras
    from keras import layers, ops

    keras.config.set_dtype_policy("mixed_bfloat16" if dtype == "bfloat16" else dtype)
    parts = {
        "pad": layers.ZeroPadding2D(1),
        "convolution": layers.Conv2D(8, 3, 2),
        "batch_norm": layers.BatchNormalization(epsilon=1e-5),
        "activate": layers.Activation("gelu"),
        "qkv": layers.Dense(24),
        "norm": layers.LayerNormalization(epsilon=1e-5),
        "head": layers.Dense(5),
    } | {name: make(layers) for name, make in changed.items()}
    x = given = keras.Input((8, 8, 3))
    for name in ("pad", "convolution", "batch_norm", "activate"):
        x = parts[name](x)
    x = layers.Reshape((16, 8))(x)
    query, key, value = ops.split(parts["qkv"](x), 3, -1)
    x = parts["norm"](x + ops.softmax(query @ ops.swapaxes(key, 1, 2) * 8**-0.5) @ value)
    model = keras.Model(given, parts["head"](ops.mean(x, 1)))
    for name, module in Net().named_children():
        weights = [tensor.numpy() for tensor in module.state_dict().values() if tensor.dim()]
        parts[name].set_weights([each.transpose(2, 3, 1, 0) if each.ndim == 4 else each.T for each in weights])
    return ops.cast(model(images().transpose(0, 2, 3, 1)), "float32")


def keras_default_epsilon(dtype="float32"):
    return ported(dtype, norm=lambda layers: layers.LayerNormalization())  # planted: keras_default_epsilon


def keras_batch_norm(dtype="float32"):
    return ported(dtype, batch_norm=lambda layers: layers.BatchNormalization())  # planted: keras_batch_norm


def keras_same_padding(dtype="float32"):
    def convolution(layers):
        return layers.Conv2D(8, 3, 2, "same")  # planted: keras_same_padding

    return ported(dtype, pad=lambda layers: layers.Identity(), convolution=convolution)


def keras_other_activation(dtype="float32"):
    return ported(dtype, activate=lambda layers: layers.Activation("silu"))  # planted: keras_other_activation


def _case(function, kind, framework, dtype):
    names = {"name": function.__name__, "a": "reference", "b": function.__name__}
    return {**names, "kind": kind, "frameworks": ["torch", framework], "kwargs": {"dtype": dtype}}


CASES = [
    _case(exported, "rewrite", "onnx", "float32"),
    _case(ported, "rewrite", "tensorflow", "bfloat16"),
    _case(onnx_tanh_gelu, "bug", "onnx", "float32"),
    _case(onnx_other_scale, "bug", "onnx", "float32"),
    _case(onnx_other_epsilon, "bug", "onnx", "float32"),
    _case(keras_default_epsilon, "bug", "tensorflow", "bfloat16"),
    _case(keras_batch_norm, "bug", "tensorflow", "float32"),
    _case(keras_same_padding, "bug", "tensorflow", "float32"),
    _case(keras_other_activation, "bug", "tensorflow", "bfloat16"),
]
