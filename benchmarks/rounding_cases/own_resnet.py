"""A small ResNet, in inference and for a few steps of training."""

import torch
from torch import nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(8 if i else 3, 8, 3, padding=1, bias=False) for i in range(5))
        self.norms = nn.ModuleList(nn.BatchNorm2d(8) for _ in range(5))
        self.head = nn.Linear(8, 5)
        for norm in self.norms:
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(0.5, 1.5)
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.normal_(norm.bias, 0, 0.1)

    def layer(self, x, number):
        return self.norms[number](self.convolutions[number](x))

    def shrink(self, x):
        return F.avg_pool2d(x, 3, 2, 1)

    def join(self, x, branch):
        return F.relu(x + branch)

    def forward(self, x):
        x = self.shrink(F.relu(self.layer(x, 0)))
        for first in (1, 3):
            x = self.join(x, self.layer(F.relu(self.layer(x, first)), first + 1))
        return self.head(x.mean((2, 3)))


def build(kind, dtype):
    torch.manual_seed(0)
    dtype = getattr(torch, dtype)
    return kind().to(dtype), torch.randn(8, 3, 12, 12).to(dtype), torch.randint(5, (8,))


@torch.no_grad()
def predict(kind, dtype):
    net, images, _ = build(kind, dtype)
    return net.eval()(images)


def reference(dtype="float32"):
    return predict(Net, dtype)


def folded_norms(dtype="float32"):
    class Folded(Net):
        def layer(self, x, number):
            norm = self.norms[number]
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            weight = self.convolutions[number].weight * scale[:, None, None, None]
            return F.conv2d(x, weight, norm.bias - norm.running_mean * scale, padding=1)

    return predict(Folded, dtype)


@torch.no_grad()
def channels_last(dtype="float32"):
    net, images, _ = build(Net, dtype)
    return net.eval().to(memory_format=torch.channels_last)(images.contiguous(memory_format=torch.channels_last))


def folded_with_other_epsilon(dtype="float32"):
    class Folded(Net):
        def layer(self, x, number):
            norm = self.norms[number]
            eps = 1e-3 if number == 3 else norm.eps
            deviation = (norm.running_var + eps).sqrt()  # planted: folded_with_other_epsilon
            weight = self.convolutions[number].weight * (norm.weight / deviation)[:, None, None, None]
            return F.conv2d(x, weight, norm.bias - norm.running_mean * norm.weight / deviation, padding=1)

    return predict(Folded, dtype)


def padding_not_counted(dtype="float32"):
    class Changed(Net):
        def shrink(self, x):
            return F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)  # planted: padding_not_counted

    return predict(Changed, dtype)


def relu_before_join(dtype="float32"):
    class Changed(Net):
        def join(self, x, branch):
            return x + F.relu(branch)  # planted: relu_before_join

    return predict(Changed, dtype)


def leaky_join(dtype="float32"):
    class Changed(Net):
        def join(self, x, branch):
            total = x + branch
            return F.leaky_relu(total, 1e-4)  # planted: leaky_join

    return predict(Changed, dtype)


def trained(dtype, step):
    net, images, labels = build(Net, dtype)
    optimiser = torch.optim.AdamW(net.eval().parameters(), 1e-2)
    for _ in range(3):
        optimiser.zero_grad()
        step(net, images, labels, optimiser)
    return dict(net.named_parameters())


def training(dtype="float32"):
    def step(net, images, labels, optimiser):
        F.cross_entropy(net(images), labels).backward()
        optimiser.step()

    return trained(dtype, step)


def accumulated(dtype="float32"):
    def step(net, images, labels, optimiser):
        for some, theirs in zip(images.chunk(2), labels.chunk(2), strict=True):
            (F.cross_entropy(net(some), theirs) / 2).backward()
        optimiser.step()

    return trained(dtype, step)


def for_each(dtype="float32"):
    def step(net, images, labels, optimiser):
        F.cross_entropy(net(images), labels).backward()
        optimiser.param_groups[0]["foreach"] = True
        optimiser.step()

    return trained(dtype, step)


def accumulated_unscaled(dtype="float32"):
    def step(net, images, labels, optimiser):
        for some, theirs in zip(images.chunk(2), labels.chunk(2), strict=True):
            F.cross_entropy(net(some), theirs).backward()  # planted: accumulated_unscaled
        optimiser.step()

    return trained(dtype, step)


def coupled_decay(dtype="float32"):
    def step(net, images, labels, optimiser):
        F.cross_entropy(net(images), labels).backward()
        optimiser.param_groups[0]["decoupled_weight_decay"] = False
        optimiser.step()  # planted: coupled_decay

    return trained(dtype, step)


def label_smoothing(dtype="float32"):
    def step(net, images, labels, optimiser):
        loss = F.cross_entropy(net(images), labels, label_smoothing=1e-3)  # planted: label_smoothing
        loss.backward()
        optimiser.step()

    return trained(dtype, step)


def _case(original, function, kind, dtype):
    names = {"name": function.__name__, "a": original.__name__, "b": function.__name__}
    return {**names, "kind": kind, "frameworks": ["torch"], "kwargs": {"dtype": dtype}}


CASES = [
    _case(reference, folded_norms, "rewrite", "bfloat16"),
    _case(reference, channels_last, "rewrite", "float32"),
    _case(training, accumulated, "rewrite", "float32"),
    _case(training, for_each, "rewrite", "bfloat16"),
    _case(reference, folded_with_other_epsilon, "bug", "bfloat16"),
    _case(reference, padding_not_counted, "bug", "float32"),
    _case(reference, relu_before_join, "bug", "float32"),
    _case(reference, leaky_join, "bug", "bfloat16"),
    _case(training, accumulated_unscaled, "bug", "float32"),
    _case(training, coupled_decay, "bug", "float32"),
    _case(training, label_smoothing, "bug", "bfloat16"),
]
