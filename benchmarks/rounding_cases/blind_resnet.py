"""A small ResNet-D in torch, prepared for deployment in several ways."""

import torch
import torch.nn.functional as F
from torch import nn


def conv_bn(cin, cout, size, stride=1):
    return nn.Sequential(nn.Conv2d(cin, cout, size, stride, size // 2, bias=False), nn.BatchNorm2d(cout))


class BasicBlock(nn.Module):
    def __init__(self, cin, cout, stride):
        super().__init__()
        self.first, self.second = conv_bn(cin, cout, 3, stride), conv_bn(cout, cout, 3)
        self.pool, self.project = nn.Identity(), nn.Identity()
        if stride > 1:
            self.pool = nn.AvgPool2d(3, stride, 1, count_include_pad=False)
            self.project = conv_bn(cin, cout, 1)

    def shortcut(self, x):
        return self.project(self.pool(x))

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class FunctionalPoolBlock(BasicBlock):
    def shortcut(self, x):
        if isinstance(self.pool, nn.AvgPool2d):
            x = F.avg_pool2d(x, 3, stride=2, padding=1)  # planted: resnet_pool_padding
        return self.project(x)


class InPlaceBlock(BasicBlock):
    def forward(self, x):
        out = self.second(self.first(x).relu_())
        out = out.relu_().add_(self.shortcut(x))  # planted: resnet_relu_before_add
        return out.relu_()


class ResNet(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.stem = conv_bn(3, 16, 3)
        self.stages = nn.Sequential(block(16, 16, 1), block(16, 32, 2), block(32, 32, 1), block(32, 64, 2))
        self.fc = nn.Linear(64, 20)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.stem(x)), 3, 2, 1)
        return self.fc(self.stages(x).mean((2, 3)))


class UnfoldConv(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x):
        conv = self.conv
        patches = F.unfold(x, conv.kernel_size, padding=conv.padding, stride=conv.stride)
        out = conv.weight.flatten(1) @ patches
        return out.unflatten(2, (x.size(2) // conv.stride[0], -1))


def setup(dtype, block=BasicBlock):
    gen = torch.Generator().manual_seed(2)
    model = ResNet(block).eval().requires_grad_(False)
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, generator=gen)
        if isinstance(module, nn.BatchNorm2d | nn.Linear):
            module.bias.normal_(0, 0.1, generator=gen)
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.2, generator=gen)
            module.running_mean.normal_(0, 0.2, generator=gen)
            module.running_var.uniform_(0.5, 2.0, generator=gen)
    images = torch.randn(4, 3, 24, 24, generator=gen)
    return model.to(getattr(torch, dtype)), images.to(getattr(torch, dtype))


def conv_bn_pairs(model):
    return [m for m in model.modules() if isinstance(m, nn.Sequential) and isinstance(m[0], nn.Conv2d)]


def absorb(pair, scale):
    conv, bn = pair
    conv.weight.mul_(scale[:, None, None, None])
    conv.bias = nn.Parameter(bn.bias - bn.running_mean * scale, requires_grad=False)
    pair[1] = nn.Identity()


def resnet(dtype="float32"):
    model, images = setup(dtype)
    return model(images)


def resnet_folded(dtype="float32"):
    model, images = setup(dtype)
    for pair in conv_bn_pairs(model):
        bn = pair[1]
        absorb(pair, bn.weight * torch.rsqrt(bn.running_var + bn.eps))
    return model(images)


def resnet_fused(dtype="float32"):
    model, images = setup(dtype)
    for pair in conv_bn_pairs(model):
        bn = pair[1]
        std = bn.running_var.sqrt() + bn.eps  # planted: resnet_fold_epsilon, resnet_fold_epsilon_bf16
        absorb(pair, bn.weight / std)
    return model(images)


def resnet_channels_last(dtype="float32"):
    model, images = setup(dtype)
    model = model.to(memory_format=torch.channels_last)
    return model(images.contiguous(memory_format=torch.channels_last))


def resnet_unfolded(dtype="float32"):
    model, images = setup(dtype)
    for pair in conv_bn_pairs(model):
        pair[0] = UnfoldConv(pair[0])
    return torch.cat([model(chunk) for chunk in images.split(2)])


def resnet_functional_pool(dtype="float32"):
    model, images = setup(dtype, FunctionalPoolBlock)
    return model(images)


def resnet_in_place(dtype="float32"):
    model, images = setup(dtype, InPlaceBlock)
    return model(images)


CASES = [
    {
        "name": "resnet_fold_batch_norm",
        "a": "resnet",
        "b": "resnet_folded",
        "kind": "rewrite",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "resnet_channels_last",
        "a": "resnet",
        "b": "resnet_channels_last",
        "kind": "rewrite",
        "frameworks": ["torch"],
    },
    {"name": "resnet_im2col", "a": "resnet", "b": "resnet_unfolded", "kind": "rewrite", "frameworks": ["torch"]},
    {"name": "resnet_fold_epsilon", "a": "resnet", "b": "resnet_fused", "kind": "bug", "frameworks": ["torch"]},
    {
        "name": "resnet_fold_epsilon_bf16",
        "a": "resnet",
        "b": "resnet_fused",
        "kind": "bug",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {
        "name": "resnet_pool_padding",
        "a": "resnet",
        "b": "resnet_functional_pool",
        "kind": "bug",
        "frameworks": ["torch"],
        "kwargs": {"dtype": "bfloat16"},
    },
    {"name": "resnet_relu_before_add", "a": "resnet", "b": "resnet_in_place", "kind": "bug", "frameworks": ["torch"]},
]
