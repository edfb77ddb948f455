"""Programs with a switch that changes one thing. A comment names each line that a test expects as an origin."""

import math

import torch
from torch import nn
from torch.nn import functional as F

import repro_audit


def start(dtype="float32"):
    torch.manual_seed(0)
    return (torch.randn(shape).to(getattr(torch, dtype)) for shape in ((24, 32), (32, 32), (32, 32)))


def product(x, weight, split):
    return x[:, :16] @ weight[:16] + x[:, 16:] @ weight[16:] if split else x @ weight


def layers(dtype="float32", split=False, eps=1e-5, slope=0.1, late_eps=1e-5, activation="tanh"):
    x, first, second = start(dtype)
    left = F.layer_norm(product(x, first, split), [32], eps=eps)  # line: eps
    right = F.leaky_relu(x @ second, slope)  # line: slope
    mixed = getattr(torch, activation)((left + right) @ first / 16)  # line: activation
    return F.layer_norm(mixed @ second, [32], eps=late_eps)  # line: late_eps


def pooled(ceil_mode=False):
    x, weight, _ = start()
    y = F.avg_pool2d(x.tanh()[None], 3, 2, ceil_mode=ceil_mode)  # line: ceil_mode
    return F.conv2d(y.sin(), weight[None, None, :3, :3]).mean()


def jittered(size=0.0):
    x, weight, _ = start()
    y = x @ weight
    if size:
        y = y + size * torch.randn(24, 32)  # line: jitter
    return y.tanh() @ weight


def normalised(split=False, scale=0.5):
    x, weight, _ = start()
    y = (product(x, weight, split) * scale).tanh()  # line: before_norm
    return F.layer_norm(y, [32], eps=1e-14) @ weight


def long_sum(chunks=1):
    torch.manual_seed(0)
    return sum(part.sum() for part in torch.randn(100_000).chunk(chunks))


def beside_a_mask(scale=0.5):
    x, weight, _ = start()
    return (x @ weight * scale).masked_fill(torch.ones(24, 32, dtype=torch.bool).triu(1), -1e9)  # line: scale


def tail(dtype="float32", split=False, floor=0.0, sharpness=1.0, rounded=False):
    """Beside ordinary values, and others that are only noise, a row of values near 1e-26."""
    x, weight, _ = start(dtype)
    y = product(x, weight, split) * (torch.tensor(0.1) if rounded else 0.1)
    noise = (y - y.mean(0)).sum(0)
    exponents = torch.cat([y[1:], y[:1] - 60])
    exponents[-1] *= sharpness  # line: sharpness
    return torch.cat([exponents.exp().clamp(min=floor), noise[None]])  # line: floor


def seeded(seed=0, rows=(0, 1, 2), shift=0):
    x, weight, _ = start()
    table = torch.tensor([[math.sin(row * column + shift) for column in range(32)] for row in range(3)])  # line: table
    batch = torch.stack([x[row] for row in rows])  # line: rows
    torch.manual_seed(seed)
    return F.dropout((batch + table) @ weight, 0.5) @ weight  # line: dropout


def shuffled(seed=0):
    x, weight, _ = start()
    loader = torch.utils.data.DataLoader(x, 8, shuffle=True, generator=torch.Generator().manual_seed(seed))
    return torch.stack([(batch @ weight).tanh().mean(0) for batch in loader])  # line: loader


def tokens(shift=0):
    _, table, weight = start()
    ids = torch.tensor([3, 9, 4 + shift, 7])  # line: ids
    return (table[ids] + table[:4]) @ weight


def near_tie(split=False, in_python=True):
    """In exact arithmetic the second score is the larger, by less than float32 can hold."""
    _, table, weight = start()
    small = torch.zeros(32)
    small[1] = 4e-8
    base = torch.cat([torch.ones(2), torch.zeros(30)])
    scores = base + (small + small) if split else base + small + small
    token = scores.argmax()  # line: tie
    return {"token": token, "next": table[token.item() if in_python else token[None]] @ weight}


def experts(routed=False, scale=1.0):
    """The first token's two best scores are a near tie, so it goes to another expert in the shadow."""
    x, weight, _ = start()
    small = torch.zeros(24, 2)
    small[0, 1] = 4e-8
    base = torch.cat([torch.ones(1, 2), x[1:, :2]])
    chosen = (base + small + small if routed else base + (small + small)).argmax(1)  # line: router
    if not routed:
        return torch.where(chosen[:, None] == 0, x @ weight, x @ weight.T).tanh()
    y = torch.zeros(24, 32)
    for expert, matrix in enumerate((weight, weight.T)):
        (rows,) = torch.where(chosen == expert)
        y.index_add_(0, rows, x[rows] @ (matrix / 3) * (3 * scale))
    return y.tanh()


def branch(split=False, eps=1e-5):
    x, weight, _ = start()
    one, small = torch.ones(()), torch.full((), 4e-8)
    total = one + (small + small) if split else one + small + small
    if total > 1:  # line: branch
        x = x.tanh()
    return F.layer_norm((x @ weight).sin() @ weight, [32], eps=eps)


def converged(split=False, limit=1.0):
    x, weight, _ = start()
    one, small = torch.ones(()), torch.full((), 4e-8)
    error = (one + (small + small) if split else one + small + small).item()
    if error > limit:  # line: converged
        x = x.tanh()
    return x @ weight


def one_element(change=0.0):
    values = [math.sin(index) for index in range(20_000)]
    values[777] += change
    return torch.tensor(values).square().mean()  # line: element


def tie_then_bug(split=False, scale=0.5):
    x, weight, _ = start("bfloat16")
    y = product(x, weight, split)
    print((y[:, :, None] > y[:, None]).sum().item())
    return y.tanh() * scale  # line: after_count


def python_arithmetic(split=False, as_text=False):
    x, weight, _ = start("bfloat16")
    size = product(x, weight, split).float().norm().item()
    return x.float() / math.log(float(f"{size:.12g}") if as_text else size)


@torch.library.custom_op("pairs::narrow", mutates_args=())
def narrow(x: torch.Tensor) -> torch.Tensor:
    if x.dtype != torch.float32:
        raise TypeError("float32 only")
    return x.sin()


def without_float64(split=False, scale=0.5):
    x, weight, _ = start()
    return narrow(product(x * scale, weight, split)) @ weight  # line: narrow


def written_by_numpy(value=0.0):
    x, weight, _ = start()
    y = x @ weight
    y.numpy()[11, 5] *= 1 + value
    return y @ weight


def exported(rounded=False, eps=1e-5, cubic=0.044715):
    """An exporter folds the scale into the weights, and keeps every constant as a float32 tensor."""
    x, weight, second = start()
    gain = second[0].abs()
    if not rounded:
        return F.layer_norm(F.gelu(x @ weight * gain, approximate="tanh") @ second, [32], eps=eps)
    y = x @ torch.frombuffer(bytearray(bytes((weight * gain).untyped_storage())), dtype=torch.float32).view(32, 32)
    inner = y + torch.tensor(cubic) * y**3  # line: cubic
    y = 0.5 * y * (1 + (torch.tensor(math.sqrt(2 / math.pi)) * inner).tanh())
    return F.layer_norm(y @ second, [32], eps=torch.tensor(eps).item())  # line: exported_eps


def chaos(split=False, dtype="float32", steps=120, late_scale=None):
    x, *_ = start(dtype)
    x = x[0].sigmoid()
    for _ in range(steps):
        x = 3.9 * x - 3.9 * x * x if split else 3.9 * x * (1 - x)
    return x if late_scale is None else x * late_scale


def variance(naive=False, dtype="float32"):
    x, *_ = start(dtype)
    x = x + (300 if dtype == "float32" else 1e5)
    if not naive:
        return (x - x.mean(0)).square().mean(0)
    squares, mean = x.square().mean(0), x.mean(0).square()
    return squares - mean  # line: cancellation


def overflow(dtype="float32"):
    x, weight, _ = start(dtype)
    energy = (x @ weight).exp()  # line: overflow
    return energy / energy.sum(1, keepdim=True)


def components(by_svd=True):
    x, *_ = start()
    x = x[:, :6]
    vectors = torch.linalg.svd(x).Vh.T if by_svd else torch.linalg.eigh(x.T @ x).eigenvectors
    return x @ vectors


def negated_column(negated=False):
    x, weight, _ = start()
    y = x @ weight
    return torch.cat([y[:, :3], -y[:, 3:4] if negated else y[:, 3:4]], 1)  # line: negated


def training(steps=8, slower_from=None, checkpoint=None, resume=False, forget_momentum=False, split=False):
    x, weight, target = start()
    weight = nn.Parameter(weight / 8)
    optimiser, first = torch.optim.SGD([weight], 0.05, momentum=0.9), 0
    if resume:
        weight.data, state, first = torch.load(checkpoint)
        if not forget_momentum:
            optimiser.load_state_dict(state)
    for step in range(first, steps):
        if step == slower_from:
            optimiser.param_groups[0]["lr"] = 0.0499
        if checkpoint and not resume and step == 3:
            torch.save((weight.data, optimiser.state_dict(), step), checkpoint)
        loss = F.mse_loss(product(x, weight, split).tanh(), target[:24])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()  # line: step
        repro_audit.record("loss", loss.item())
    return {"weight": weight}


def decayed(rate=0.01):
    weight = nn.Parameter(next(start()))
    weight.grad = weight.detach().sin()
    torch.optim.AdamW([weight], rate).step()
    return weight


def short_graph(limit, scale=0.5, **options):
    from repro_audit.worker.shadow import recorder

    recorder.MAX_NODES = limit
    return training(**options)["weight"].tanh() * scale  # line: afterwards


def epoch_means(split=False, scale=1.0, count=4):
    x, weight, _ = start()
    means = []
    for epoch in range(3):
        total = 0.0
        for batch in x.chunk(4):
            total += (product(batch + epoch, weight, split) * scale).square().mean().item()  # line: epoch
        means.append(total / count)
    return {"means": means}


def adapter(merge=None):
    x, weight, _ = start("bfloat16")
    down, up = (0.02 * torch.randn(4, 32)).bfloat16(), (0.02 * torch.randn(32, 4)).bfloat16()
    if merge is None:
        return x @ weight.T + (x @ down.T @ up.T) * 2
    update = (up @ down) * merge  # line: unscaled
    merged = weight + update  # line: merge
    return x @ merged.T


def residual(rows=24):
    x, weight, _ = start("bfloat16")
    return (x[:rows] + product(x[:rows], weight, rows > 1) / 2000)[0] + product(x, weight, rows > 1)[0]


def frequencies(cast=False):
    module = nn.Module()
    module.register_buffer("rates", 5000.0 ** -torch.linspace(0, 1, 16))
    if cast:
        module.to(torch.bfloat16)  # line: cast
    return (torch.arange(900)[:, None] * module.rates.float()).sin().bfloat16()
