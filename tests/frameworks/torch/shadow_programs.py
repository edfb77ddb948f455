"""Small torch programs, each written for any dtype, so that running one in float64 is the oracle of its shadow."""

import copy
import io
import threading

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


class Data:
    """The same numbers in every dtype."""

    def __init__(self, dtype, device):
        self.dtype, self.device, self._generator = dtype, device, np.random.default_rng(0)

    def __call__(self, *shape):
        values = torch.tensor(self._generator.standard_normal(shape, np.float32))
        return values.to(self.device, self.dtype)

    def module(self, module):
        for parameter in module.to(self.device, self.dtype).parameters():
            parameter.data = self(*parameter.shape) / 4
        return module


def gradients(module, loss):
    loss.backward()
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()])


@program
def views_and_writes(data):
    x = data(6, 8) * 1.1
    x[1::2].mul_(0.3).T[2:5] += x[0, :3, None] / 7
    cache = torch.empty(3, 8, dtype=x.dtype, device=x.device)
    for row in range(3):
        cache[row] = x[row].sin()
    x.diagonal().copy_(x[-1, :6].exp())
    x[torch.tensor([0, 2])] = cache[:2]
    return x.t_() @ x.t()


@program
def out_arguments(data):
    out = torch.empty(0, dtype=data.dtype, device=data.device)
    torch.mm(data(4, 5), data(5, 3), out=out)
    torch.add(out, out.cos(), alpha=0.1, out=out)
    return out.resize_(14)[:12] / 3


@program
def integers_become_floats(data):
    torch.set_default_dtype(data.dtype)
    try:
        steps = torch.arange(1, 9, device=data.device)
        return data(8) * (steps / 7).sin() * steps.sqrt() + 0.9**steps * torch.linspace(0, 1, 8, device=data.device)
    finally:
        torch.set_default_dtype(torch.float32)


def trained(data, make, **options):
    net = data.module(
        nn.Sequential(
            nn.Conv2d(2, 4, 3, bias=False),
            nn.BatchNorm2d(4),
            nn.GELU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(16, 3),
        )
    )
    optimiser, x, labels = (
        make(net.parameters(), lr=0.01, **options),
        data(5, 2, 6, 6),
        torch.arange(5, device=data.device) % 3,
    )
    for _ in range(3):
        optimiser.zero_grad()
        F.cross_entropy(net(x), labels).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimiser.step()
    return torch.cat([value.flatten().to(data.dtype) for value in net.state_dict().values()])


@program
def sgd(data):
    return trained(data, torch.optim.SGD, momentum=0.9, nesterov=True)


@program
def adam_for_each(data):
    return trained(data, torch.optim.AdamW, foreach=True)


@program
def adam_fused(data):
    return trained(data, torch.optim.AdamW, fused=True)


@program
def lstm(data):
    net = data.module(nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True))
    states, (last, _) = net(data(3, 6, 4))
    return torch.cat([states.flatten(), gradients(net, states.square().sum() + last.sum())])


@program
def lstm_without_bias(data):
    net = data.module(nn.LSTM(4, 5, bias=False))
    return gradients(net, net(data(6, 3, 4))[0].square().sum())


@program
def attention(data):
    q, k, v, bias = (data(2, 4, 16, 16).requires_grad_() for _ in range(4))
    causal = F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True)
    (causal * F.scaled_dot_product_attention(q, k, v, bias.detach(), scale=0.3)).sum().backward()
    return torch.stack([causal, q.grad, k.grad, v.grad])


@program
def encoder_fast_path(data):
    net = data.module(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.inference_mode():
        return net(data(2, 5, 8), src_key_padding_mask=padding.to(data.device))


@program
def recomputation(data):
    net = data.module(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)))
    return gradients(net, torch.utils.checkpoint.checkpoint(net, data(3, 4), use_reentrant=False).sum())


@program
def complex_numbers(data):
    spectrum = torch.fft.rfft(data(3, 16))
    turned = torch.view_as_complex(torch.view_as_real(spectrum) * 1.1) * torch.polar(data(9).abs(), data(9))
    return torch.fft.irfft(turned.conj() @ spectrum.mH @ spectrum) + turned.imag.sum()


@program
def sparse(data):
    table = data.module(nn.Embedding(6, 3, sparse=True))
    table(torch.tensor([1, 4, 1], device=data.device)).sin().sum().backward()
    return torch.sparse.mm((data(5, 6) * 1.3).relu().to_sparse(), table.weight.grad.to_dense())


@program
def selections(data):
    x = data(40) / 3
    return torch.cat([x[x > 0].cumsum(0), x.sort().values[:5], x[x.topk(3).indices], x.where(x < 0, x.exp())])


@program
def linear_algebra(data):
    x = data(5, 5)
    positive = x @ x.T + torch.eye(5, dtype=x.dtype, device=x.device)
    return (
        torch.linalg.solve(positive, x)
        + torch.linalg.cholesky(positive)
        + torch.linalg.eigvalsh(positive)
        + torch.linalg.svdvals(x)
    )


@program
def function_transforms(data):
    weight = data(4, 4)
    return torch.vmap(torch.func.grad(lambda row: (weight @ row).tanh().sum()))(data(3, 4))


@program
def copies(data):
    x = data(5) / 3
    torch.save(x, io.BytesIO())
    return copy.deepcopy(x).exp() + x.clone().contiguous().data.cos()


@program
def through_python(data):
    x = data(12) / 3
    again = torch.tensor((x.sin()).tolist(), dtype=x.dtype, device=x.device)
    shared = torch.from_numpy(x.exp().cpu().numpy().copy()).to(x.device)
    return again * x.norm().item() + shared / float(x.max())


@program
def in_a_thread(data):
    x, results = data(4, 4), []
    thread = threading.Thread(target=lambda: results.append((x @ x).tanh()))
    thread.start()
    thread.join()
    return results[0] / 3


def everything(dtype, device="cpu", only=None):
    return {name: PROGRAMS[name](Data(getattr(torch, dtype), device)) for name in only or PROGRAMS}


def mixed_precision(dtype, device="cpu"):
    data = Data(getattr(torch, dtype), device)
    net = data.module(nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Softmax(-1)))
    with torch.autocast(device, torch.bfloat16, enabled=dtype != "float64"):
        loss = net(data(4, 8)).square().sum()
    return {"gradients": gradients(net, loss)}


def compiled(dtype, device="cpu"):
    data = Data(getattr(torch, dtype), device)
    net = data.module(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 2)))
    model = net if dtype == "float64" else torch.compile(net)
    outputs = [model(data(4, 8)) for _ in range(2)]
    return {"y": outputs[1], "gradients": gradients(net, sum(outputs).square().sum()), "mean": net[1].running_mean}


def draws():
    torch.manual_seed(0)
    shapes = {"few": (7,), "ragged": (5, 21), "many": (64, 64)}
    drawn = {f"normal_{name}": torch.empty(shape).normal_(0.1, 0.3) for name, shape in shapes.items()}
    drawn |= {f"uniform_{name}": torch.empty(shape).uniform_(-0.3, 0.4) for name, shape in shapes.items()}
    return drawn | {
        "randn": torch.randn(40),
        "transposed": torch.empty(6, 7).T.uniform_(-0.3, 0.4),
        "around": torch.normal(drawn["normal_many"], drawn["uniform_many"].abs()),
        "dropout": F.dropout(drawn["normal_many"], 0.3),
        "choice": torch.multinomial(drawn["normal_many"].softmax(1), 1),
        "next": torch.rand(3),
    }
