"""More everyday refactors, in which the rewrite has few ops in common with the original."""

import numpy as np
import torch
import torch.nn.functional as F


def draw(*shapes):
    torch.manual_seed(1)
    return [torch.randn(shape) for shape in shapes]


def contrastive_by_torch():
    images, texts = draw((8, 16), (8, 16))
    logits = F.normalize(images, dim=-1) @ F.normalize(texts, dim=-1).T / 0.07
    return (F.cross_entropy(logits, torch.arange(8)) + F.cross_entropy(logits.T, torch.arange(8))) / 2


def contrastive_by_hand():
    images, texts = draw((8, 16), (8, 16))
    images = images / images.norm(dim=1, keepdim=True)
    texts = texts / texts.norm(dim=1, keepdim=True)
    logits = images @ texts.T / 0.07
    return ((logits.logsumexp(0) + logits.logsumexp(1)) / 2 - logits.diag()).mean()


def contrastive_wrong_axis():
    images, texts = draw((8, 16), (8, 16))
    images = images / images.norm(dim=1, keepdim=True)
    texts = texts / texts.norm(dim=0, keepdim=True)  # planted: contrastive_wrong_axis
    logits = images @ texts.T / 0.07
    return ((logits.logsumexp(0) + logits.logsumexp(1)) / 2 - logits.diag()).mean()


def patches_by_convolution():
    image, weight = draw((2, 3, 8, 8), (10, 3, 4, 4))
    return F.gelu(F.conv2d(image, weight, stride=4).flatten(2).transpose(1, 2))


def patches_by_reshape():
    image, weight = draw((2, 3, 8, 8), (10, 3, 4, 4))
    patches = image.view(2, 3, 2, 4, 2, 4).permute(0, 2, 4, 1, 3, 5)
    return F.gelu(patches.reshape(2, 4, 48) @ weight.flatten(1).T)


def patches_channels_last():
    image, weight = draw((2, 3, 8, 8), (10, 3, 4, 4))
    patches = image.view(2, 3, 2, 4, 2, 4).permute(0, 2, 4, 3, 5, 1)  # planted: patches_channels_last
    return F.gelu(patches.reshape(2, 4, 48) @ weight.flatten(1).T)


def denoise(update):
    x, weight = draw((4, 16), (16, 16))
    levels = (1 - torch.linspace(0.01, 0.2, 6)).cumprod(0)
    for t in range(5, 0, -1):
        x = update(x, (x @ weight / 4).tanh(), levels[t], levels[t - 1])
    return x


def denoise_in_two_parts():
    def update(x, noise, now, before):
        clean = (x - (1 - now).sqrt() * noise) / now.sqrt()
        return before.sqrt() * clean + (1 - before).sqrt() * noise

    return denoise(update)


def denoise_at_once():
    def update(x, noise, now, before):
        gain = (before / now).sqrt()
        mix = (1 - before).sqrt() - gain * (1 - now).sqrt()
        return gain * x + mix * noise

    return denoise(update)


def denoise_without_gain():
    def update(x, noise, now, before):
        gain = (before / now).sqrt()
        mix = (1 - before).sqrt() - (1 - now).sqrt()  # planted: denoise_without_gain
        return gain * x + mix * noise

    return denoise(update)


def gated_apart():
    x, gate, up, down = (each.bfloat16() for each in draw((6, 16), (16, 24), (16, 24), (24, 16)))
    return (F.silu(x @ gate) * (x @ up)) @ down


def gated_fused():
    x, gate, up, down = (each.bfloat16() for each in draw((6, 16), (16, 24), (16, 24), (24, 16)))
    both = x @ torch.cat([gate, up], 1)
    first, second = both.chunk(2, -1)
    return (first * first.sigmoid() * second) @ down


def gated_swapped():
    x, gate, up, down = (each.bfloat16() for each in draw((6, 16), (16, 24), (16, 24), (24, 16)))
    both = x @ torch.cat([up, gate], 1)  # planted: gated_swapped
    first, second = both.chunk(2, -1)
    return (first * first.sigmoid() * second) @ down


def readings():
    return np.random.default_rng(1).normal(5, 2, (90, 4)).astype(np.float32)


def deviation_at_once():
    x = readings()
    return (x - x.mean(0)) / x.std(0)


def deviation_by_batch():
    batches = np.split(readings(), 3)
    means = np.stack([batch.mean(0) for batch in batches])
    variance = np.mean([batch.var(0) for batch in batches], 0) + means.var(0)
    return (np.concatenate(batches) - means.mean(0)) / np.sqrt(variance)


def deviation_within_batches():
    batches = np.split(readings(), 3)
    means = np.stack([batch.mean(0) for batch in batches])
    variance = np.mean([batch.var(0) for batch in batches], 0)  # planted: deviation_within_batches
    return (np.concatenate(batches) - means.mean(0)) / np.sqrt(variance)


def kernel_by_differences():
    x = readings().astype(float)
    return np.exp(-np.square(x[:20, None] - x[20:50]).sum(-1) / 18).mean(1)


def kernel_by_products():
    x = readings().astype(float)
    first, second = x[:20], x[20:50]
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1)
    distances = squares - 2 * first @ second.T
    return np.exp(-distances / 18).mean(1)


def kernel_of_roots():
    x = readings().astype(float)
    first, second = x[:20], x[20:50]
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1)
    distances = np.sqrt(squares - 2 * first @ second.T)  # planted: kernel_of_roots
    return np.exp(-distances / 18).mean(1)


def filter_in_a_loop():
    level, levels = 0.0, []
    for value in readings()[:40, 0]:
        level = 0.8 * level + 0.2 * value
        levels.append(level)
    return np.array(levels, np.float32)


def filter_by_convolution():
    signal = readings()[:40, 0]
    taps = 0.2 * 0.8 ** np.arange(40, dtype=np.float32)
    return np.convolve(signal, taps)[:40]


def filter_one_step_late():
    signal = readings()[:40, 0]
    taps = 0.2 * 0.8 ** np.arange(1, 41, dtype=np.float32)  # planted: filter_one_step_late
    return np.convolve(signal, taps)[:40]


def spectrum_by_frame():
    signal, window = readings().ravel(), np.hanning(32)
    return np.log1p([np.abs(np.fft.rfft(signal[at : at + 32] * window)) ** 2 for at in range(0, 329, 16)])


def spectrum_by_strides():
    frames = np.lib.stride_tricks.sliding_window_view(readings().ravel(), 32)[::16]
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(32) / 31)
    bins = np.fft.rfft(frames * window)
    return np.log1p(bins.real**2 + bins.imag**2)


def spectrum_periodic_window():
    frames = np.lib.stride_tricks.sliding_window_view(readings().ravel(), 32)[::16]
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(32) / 32)  # planted: spectrum_periodic_window
    bins = np.fft.rfft(frames * window)
    return np.log1p(bins.real**2 + bins.imag**2)


CASES = [
    {"name": b, "kind": kind, "a": a, "b": b, "frameworks": [framework]}
    for framework, a, *others in (
        ("torch", "contrastive_by_torch", "contrastive_by_hand", "contrastive_wrong_axis"),
        ("torch", "patches_by_convolution", "patches_by_reshape", "patches_channels_last"),
        ("torch", "denoise_in_two_parts", "denoise_at_once", "denoise_without_gain"),
        ("torch", "gated_apart", "gated_fused", "gated_swapped"),
        ("numpy", "deviation_at_once", "deviation_by_batch", "deviation_within_batches"),
        ("numpy", "kernel_by_differences", "kernel_by_products", "kernel_of_roots"),
        ("numpy", "filter_in_a_loop", "filter_by_convolution", "filter_one_step_late"),
        ("numpy", "spectrum_by_frame", "spectrum_by_strides", "spectrum_periodic_window"),
    )
    for kind, b in zip(("rewrite", "bug"), others, strict=True)
]
