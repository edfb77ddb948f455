"""Everyday refactors of torch code. Each original has a correct rewrite, and one with a usual mistake."""

import torch
import torch.nn.functional as F
from torch import nn


def draw(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape) for shape in shapes]


def attend(rotate):
    x, weight = draw((2, 10, 32), (32, 96))
    q, k, v = (part.view(2, 10, 4, 8).transpose(1, 2) for part in (x @ weight / 6).chunk(3, -1))
    angles = torch.outer(torch.arange(10.0), 10000 ** -(torch.arange(0, 8, 2) / 8))
    return F.scaled_dot_product_attention(rotate(q, angles), rotate(k, angles), v, is_causal=True)


def rope_complex():
    def rotate(x, angles):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2).contiguous())
        return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)

    return attend(rotate)


def rope_real():
    def rotate(x, angles):
        even, odd = x[..., 0::2], x[..., 1::2]
        cos, sin = angles.cos(), angles.sin()
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

    return attend(rotate)


def rope_halves():
    def rotate(x, angles):
        even, odd = x.chunk(2, -1)  # planted: rope_halves
        cos, sin = angles.cos(), angles.sin()
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

    return attend(rotate)


def tokens():
    hidden, head = draw((48, 16), (50, 16))
    labels = torch.randint(50, (48,))
    labels[:7] = labels[40:43] = -100
    return hidden, head.requires_grad_(), labels


def loss_whole():
    hidden, head, labels = tokens()
    loss = F.cross_entropy(hidden @ head.T, labels)
    loss.backward()
    return {"loss": loss, "gradient": head.grad}


def loss_in_chunks():
    hidden, head, labels = tokens()
    total = 0
    for rows, wanted in zip(hidden.chunk(4), labels.chunk(4), strict=True):
        total = total + F.cross_entropy(rows @ head.T, wanted, reduction="sum")
    loss = total / (labels != -100).sum()
    loss.backward()
    return {"loss": loss, "gradient": head.grad}


def loss_counts_padding():
    hidden, head, labels = tokens()
    total = 0
    for rows, wanted in zip(hidden.chunk(4), labels.chunk(4), strict=True):
        total = total + F.cross_entropy(rows @ head.T, wanted, reduction="sum")
    loss = total / labels.numel()  # planted: loss_counts_padding
    loss.backward()
    return {"loss": loss, "gradient": head.grad}


def experts():
    x, router, up, down = draw((24, 16), (16, 4), (4, 16, 32), (4, 32, 16))
    return x.bfloat16(), (router / 4).bfloat16(), (up / 4).bfloat16(), (down / 6).bfloat16()


def experts_dense():
    x, router, up, down = experts()
    best, chosen = (x @ router).topk(2)
    gates = torch.zeros(24, 4, dtype=x.dtype).scatter(1, chosen, best.softmax(-1))
    return x + torch.einsum("te,etd->td", gates, F.silu(x @ up) @ down)


def routed(x, weights, chosen, up, down):
    out = torch.zeros_like(x)
    for expert in range(4):
        rows, slot = torch.where(chosen == expert)
        y = F.silu(x[rows] @ up[expert]) @ down[expert]
        out.index_add_(0, rows, y * weights[rows, slot, None])
    return x + out


def experts_routed():
    x, router, up, down = experts()
    weights, chosen = (x @ router).softmax(-1).topk(2)
    return routed(x, weights / weights.sum(-1, keepdim=True), chosen, up, down)


def experts_unnormalised():
    x, router, up, down = experts()
    weights, chosen = (x @ router).softmax(-1).topk(2)  # planted: experts_unnormalised
    return routed(x, weights, chosen, up, down)


def train(clip):
    x, y = draw((4, 16, 8), (4, 16, 2))
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for inputs, targets in zip(x, y, strict=True):
        optimiser.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        clip(list(model.parameters()))
        optimiser.step()
    return model.state_dict()


def clip_by_torch():
    return train(lambda parameters: nn.utils.clip_grad_norm_(parameters, 0.1))


def clip_by_hand():
    def clip(parameters):
        norm = sum(p.grad.square().sum() for p in parameters).sqrt()
        for p in parameters:
            p.grad *= (0.1 / (norm + 1e-6)).clamp(max=1)

    return train(clip)


def clip_sum_of_norms():
    def clip(parameters):
        norm = sum(p.grad.norm() for p in parameters)  # planted: clip_sum_of_norms
        for p in parameters:
            p.grad *= (0.1 / (norm + 1e-6)).clamp(max=1)

    return train(clip)


def sequence():
    (x,) = draw((6, 3, 8))
    return x, nn.LSTMCell(8, 12).requires_grad_(False), torch.zeros(3, 12), torch.zeros(3, 12)


def lstm_cell():
    x, cell, h, c = sequence()
    for step in x:
        h, c = cell(step, (h, c))
    return h


def lstm_joined():
    x, cell, h, c = sequence()
    weight, bias = torch.cat([cell.weight_ih, cell.weight_hh], 1), cell.bias_ih + cell.bias_hh
    for step in x:
        i, f, g, o = F.linear(torch.cat([step, h], 1), weight, bias).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    return h


def lstm_gate_order():
    x, cell, h, c = sequence()
    weight, bias = torch.cat([cell.weight_ih, cell.weight_hh], 1), cell.bias_ih + cell.bias_hh
    for step in x:
        i, g, f, o = F.linear(torch.cat([step, h], 1), weight, bias).chunk(4, 1)  # planted: lstm_gate_order
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()  # planted: lstm_gate_order
        h = o.sigmoid() * c.tanh()
    return h


def distil_by_torch():
    student, teacher = draw((16, 10), (16, 10))
    return F.kl_div((student / 2).log_softmax(-1), (teacher / 2).softmax(-1), reduction="batchmean") * 4


def distil_by_hand():
    student, teacher = draw((16, 10), (16, 10))
    log_q = F.log_softmax(student * 0.5, -1)
    log_p = F.log_softmax(teacher * 0.5, -1)
    return 4 * (log_p.exp() * (log_p - log_q)).sum(-1).mean()


def distil_cold_teacher():
    student, teacher = draw((16, 10), (16, 10))
    log_q = F.log_softmax(student * 0.5, -1)
    log_p = F.log_softmax(teacher, -1)  # planted: distil_cold_teacher
    return 4 * (log_p.exp() * (log_p - log_q)).sum(-1).mean()


CASES = [
    {"name": b, "kind": kind, "a": a, "b": b, "frameworks": ["torch"]}
    for a, *others in (
        ("rope_complex", "rope_real", "rope_halves"),
        ("loss_whole", "loss_in_chunks", "loss_counts_padding"),
        ("experts_dense", "experts_routed", "experts_unnormalised"),
        ("clip_by_torch", "clip_by_hand", "clip_sum_of_norms"),
        ("lstm_cell", "lstm_joined", "lstm_gate_order"),
        ("distil_by_torch", "distil_by_hand", "distil_cold_teacher"),
    )
    for kind, b in zip(("rewrite", "bug"), others, strict=True)
]
