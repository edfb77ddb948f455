"""The ops and the programs whose bits are fixed for ever. They need only torch, and run on its default device.

Changing one of them changes its golden digest, so add new ones instead.
"""

import torch
import torch.nn.functional as F
from torch import nn


def layer(module, *inputs):
    """The module's result, with weights that the test has not made in the inputs' dtype."""
    return module.to(next(x for x in inputs if x.is_floating_point()).dtype)(*inputs)


def ids(count, limit):
    return torch.arange(count) ** 2 % limit


def packed_gru(x):
    packed = nn.utils.rnn.pack_padded_sequence(x, torch.tensor([5, 3, 2], device="cpu"))
    output, hidden = nn.GRU(4, 6, bidirectional=True).to(x.dtype)(packed)
    return output.data, hidden


def rotary(x, angle):
    pairs = torch.view_as_complex(x.float())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angle).float(), angle.detach().float()))


def batch_norm(x, weight, bias):
    mean, variance = x.new_zeros(3), x.new_ones(3)
    trained = F.batch_norm(x, mean, variance, weight, bias, True)
    return trained, mean, variance, F.batch_norm(x, mean.clone(), variance.clone(), weight, bias)


def zeros_and_nans(x):
    special = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 1.0, -1.0] * 10).to(x.dtype)
    other = special.roll(1)
    pairs = [special - special, special * other, special / other, special.maximum(other), special.minimum(other)]
    alone = [special.relu(), -special, special.sqrt(), special.log(), special.clamp(0, 1), special.sign()]
    sorts = [special.sort(stable=True)[1], special[:2].amax(), special.argmax(), special.half().float()]
    return *pairs, *alone, *sorts, special[:3].sum(), special[:4].sum()


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def fourier(x):
    fft, x = torch.fft, wide(x)
    spectra = fft.rfft(x), fft.fft(x, dim=1, norm="ortho"), fft.rfft2(x), fft.ifft(fft.rfft(x, 7))
    frames = torch.stft(x.flatten(), 12, window=torch.hann_window(12, dtype=x.dtype), return_complex=True)
    return (
        *map(torch.view_as_real, spectra),
        fft.irfft2(spectra[2] * spectra[2]),
        fft.irfft(spectra[0], 9),
        frames.abs(),
    )


def complex_arithmetic(a, b):
    a, b = torch.view_as_complex(wide(a)), torch.view_as_complex(wide(b))
    results = a @ b, a / (b.T + 2), a.exp(), (a + 2).log(), (a + 2).sqrt(), a**3, a.mean(0), 1 - a.conj() * 2j
    return *(torch.view_as_real(x.resolve_conj()) for x in results), a.abs(), a.angle()


def elimination(a, b):
    a, b = wide(a) + torch.eye(5).flip(0) * 3, wide(b)
    return torch.linalg.solve(a, b), a.det(), a.slogdet()[1], *torch.linalg.lu(a), torch.cholesky_solve(b, torch.linalg.cholesky(a @ a.mT))  # fmt: skip


def spectra(a, b):
    """The sign of a singular vector is free, so the vectors appear in products."""
    a, b = wide(a), wide(b)
    (u, values, vh), (eigenvalues, vectors) = torch.linalg.svd(b, False), torch.linalg.eigh(a + a.mT)
    return values, u @ vh, eigenvalues, vectors.square(), torch.linalg.pinv(b), (a * 2).matrix_exp()


def sparse_products(x, values):
    x, places = wide(x), torch.stack([ids(40, 6), ids(40, 7)])
    matrix = torch.sparse_coo_tensor(places, values.detach().to(x.dtype), (6, 7), check_invariants=True)
    rows = F.embedding(ids(9, 7), x, sparse=True)
    gradient = torch.autograd.grad(rows, x, rows.detach())[0]
    return torch.sparse.mm(matrix, x), matrix @ x, matrix.to_dense(), x.detach().add(gradient, alpha=-0.1)


def gamma_samples(x):
    shapes = wide(x.detach()).mul(4).exp()
    drawn = torch._standard_gamma(shapes), torch._sample_dirichlet(shapes.view(10, 5)), torch.poisson(shapes)
    return *drawn, torch.binomial(shapes.ceil(), shapes / 60)


IMAGES, ROWS, HEADS = (2, 4, 9, 10), (7, 33), (2, 4, 9, 8)
UNARY = "exp expm1 exp2 sin cos tan atan sinh cosh tanh asinh erf erfc sigmoid abs neg frac sinc round".split()  # noqa: SIM905
POSITIVE = "sqrt rsqrt reciprocal log log2 log10 log1p asin acos atanh erfinv logit".split()  # noqa: SIM905
ACTIVATIONS = "relu relu6 gelu silu mish elu selu celu softplus leaky_relu hardswish hardsigmoid logsigmoid glu".split()  # noqa: SIM905
LOSSES = "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy_with_logits".split()  # noqa: SIM905

# Each is a function and the shapes of its operands. Its gradients count too.
OPS = {
    "unary": (lambda x: [getattr(torch, name)(x) for name in UNARY], ROWS),
    "unary on (0, 1)": (lambda x: [getattr(torch, name)(x.abs() * 0.75 + 0.125) for name in POSITIVE], ROWS),
    "activations": (lambda x: [getattr(F, name)(x * 4) for name in ACTIVATIONS] + [F.gelu(x, approximate="tanh")], (7, 32)),
    "scalars": (lambda x: (x / 3, x * 0.1, x + 0.1, 0.1 - x, 3 / (x + 2), x / torch.tensor(3.0, device="cpu")), ROWS),
    "fused": (lambda a, b, c: (a.add(b, alpha=0.3), a.addcmul(b, c, value=0.3), a.addcdiv(b, c + 2), a.lerp(b, c), a.lerp(b, 0.1)), ROWS, ROWS, ROWS),
    "powers": (lambda a, b: ((a + 2) ** b, a**2, a**3, (a + 2) ** -0.3, 10**a, a.atan2(b), a.hypot(b), a.logaddexp(b)), ROWS, ROWS),
    "remainders": (lambda a: ((a * 8) % 3, (a * 8).fmod(3), (a.detach() * 8) // 3), ROWS),
    "sums": (lambda x: (x.sum(), x.sum(0), x.mean(1), x.cumsum(1), x.logsumexp(0), x.logcumsumexp(1)), (40, 300)),
    "moments": (lambda x: (x.var(1), x.std(0), x.norm(), x.norm(1, 1), x.norm(3, 0), F.normalize(x)), ROWS),
    "products": (lambda x: ((x + 2)[:, :7].prod(1), (x + 2).cumprod(0)), ROWS),
    "matmul": (lambda a, b, c: (a @ b, F.linear(a, b.T, c), a[0, 0] @ b, a[0] @ a[0, 0], a @ a.mT), (3, 20, 1100), (1100, 17), (17,)),
    "convolution": (lambda x, w, b: (F.conv2d(x, w, b, 2, 1), F.conv2d(x, w[:, :2], None, 1, 2, 2, 2), F.conv1d(x[:, :, 0], w[:, :, 0])), IMAGES, (6, 4, 3, 3), (6,)),
    "transposed convolution": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1), IMAGES, (4, 3, 3, 3)),
    "softmax": (lambda x: ((x * 9).softmax(1), x.log_softmax(0)), ROWS),
    "attention": (lambda q, k, v: (F.scaled_dot_product_attention(q, k, v, is_causal=True), F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], q[0, 0, :, :1] * k[0, 0, :, 0], enable_gqa=True)), HEADS, HEADS, HEADS),
    "layer norms": (lambda x, w, b: (F.layer_norm(x, [33], w, b), F.rms_norm(x, [33], w, 1e-6)), ROWS, (33,), (33,)),
    "batch norm": (batch_norm, (4, 3, 5, 5), (3,), (3,)),
    "group norm": (lambda x, w, b: (F.group_norm(x, 2, w, b), F.instance_norm(x)), IMAGES, (4,), (4,)),
    "pooling": (lambda x: (F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, True, False), F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_max_pool2d(x, 4)), IMAGES),
    "pooling ties": (lambda x: F.max_pool2d(x.relu().round() + x - x.detach(), 3, 1, 1, return_indices=True), IMAGES),
    "interpolation": (lambda x: [F.interpolate(x, (13, 7), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")] + [F.interpolate(x, (5, 4), mode="bicubic", antialias=True)], IMAGES),
    "grid sample": (lambda x, theta: F.grid_sample(x, F.affine_grid(theta, (2, 4, 3, 3), False), align_corners=False), IMAGES, (2, 2, 3)),
    "padding": (lambda x: (F.pad(x, (2, 1, 3, 0), "reflect"), F.pad(x, (2, 1, 3, 0), "replicate"), F.unfold(x, 3, padding=1), x.unfold(2, 3, 1)), IMAGES),
    "embedding": (lambda w: (F.embedding(ids(50, 7), w), F.embedding_bag(ids(50, 7), w, torch.tensor([0, 9, 30]))), ROWS),
    "scatter": (lambda x, v: (x.index_add(0, ids(90, 7), v), x.scatter_add(0, ids(90 * 33, 7).view(90, 33), v), x.index_put((ids(90, 7),), v, True), x[ids(90, 7)]), ROWS, (90, 33)),
    "sorting": (lambda x: (x.sort(1)[0], x.topk(5)[0], x.median(1)[0], (x * 3).round().sort(dim=1, stable=True)[1]), ROWS),
    "cross entropy": (lambda x, w: (F.cross_entropy(x, ids(7, 33), w.detach().abs(), ignore_index=4), F.cross_entropy(x, ids(7, 33), label_smoothing=0.1)), ROWS, (33,)),
    "losses": (lambda x, y: [getattr(F, name)(x, y.detach()) for name in LOSSES] + [F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid())], ROWS, ROWS),
    "ctc": (lambda x: F.ctc_loss(x.float().log_softmax(2), ids(6, 4).view(2, 3) + 1, [8, 7], [3, 2]), (8, 2, 5)),
    "solvers": (lambda x: (*torch.linalg.qr(x := x.float() + torch.eye(5) * 3), x.inverse(), torch.linalg.cholesky(x @ x.T)), (5, 5)),
    "rotary": (rotary, (5, 8, 2), (5, 8)),
    "ranges": (lambda: (torch.arange(0, 9, 0.1), torch.linspace(-1, 3, 77), torch.logspace(0, 2, 9), torch.hann_window(40)),),
    "zeros and NaNs": (zeros_and_nans, ()),
    "fourier": (fourier, (3, 16, 10)),
    "complex": (complex_arithmetic, (4, 5, 2), (5, 4, 2)),
    "LU": (elimination, (2, 5, 5), (2, 5, 3)),
    "spectra": (spectra, (2, 5, 5), (7, 4)),
    "contractions": (lambda a, b: (torch.tensordot(a, b.mT, 2), torch.tensordot(a, b, ([0], [1])), a[:, 0].inner(b[0])), ROWS, (33, 7)),
    "digamma": (lambda x: ((x := x.float() * 0.4).add(2).lgamma(), (x - 2.5).digamma(), x.logaddexp2(x.flip(0))), ROWS),
    "thresholds": (lambda x: (F.threshold(x - x.detach() + 0.1001, 0.1, 0.3), F.multi_margin_loss(x, ids(7, 33))), ROWS),
    "sparse": (sparse_products, (7, 5), (40,)),
}  # fmt: skip
# The native kernels draw other numbers, or have no one answer.
OWN_RULES = {
    "lstm": (lambda x: layer(nn.LSTM(4, 6, 2, dropout=0.2, bidirectional=True), x), (5, 3, 4)),
    "packed gru": (packed_gru, (5, 3, 4)),
    "transformer layer": (lambda x: layer(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), x), (2, 5, 8)),
    "dropout": (lambda x: (F.dropout(x, 0.3), F.dropout2d(x, 0.3), F.alpha_dropout(x, 0.3, True)), IMAGES),
    "random": (lambda x: (torch.rand_like(x), torch.randn_like(x), torch.randint(-3, 99, [50]), torch.randperm(50), x.detach().abs().bernoulli(), torch.empty_like(x).exponential_()), ROWS),
    "generator": (lambda x: [torch.rand(9, generator=g) for g in [torch.Generator(x.device).manual_seed(5)] * 3], ()),
    "sampling": (lambda x: (x.abs().multinomial(1), x.abs().multinomial(5), x.abs().multinomial(9, True)), ROWS),
    "initialisers": (lambda x: [f(torch.empty_like(x)) for f in (nn.init.trunc_normal_, nn.init.kaiming_uniform_, nn.init.xavier_normal_)] + [nn.init.orthogonal_(torch.empty(6, 9))], ROWS),
    "ties": (lambda x: ((x := (x.detach() * 3).round()).topk(9)[1], x.argsort(descending=True), x.median(1)[1], x.mode()[1], x.argmax(1), x.max(1)[1]), ROWS),
    "conflicting writes": (lambda x, v: ((x := x.detach()).index_put((ids(900, 7),), v := v.detach()), x.scatter(0, ids(900 * 33, 7).view(900, 33), v), x.index_copy(0, ids(900, 7), v)), ROWS, (900, 33)),
    "gamma samples": (gamma_samples, (50,)),
    "bytes": (lambda x: F.interpolate((x.detach().abs() * 255).byte(), (5, 13), mode="bicubic", antialias=True), IMAGES),
    "float64 functions": (lambda x: ((x := x.double() + 2).exp(), x.log(), x.sin(), x.tanh(), x**0.3, x.atan()), ROWS),
    "casts": (lambda x: ((x := x.double() * 1e3 / 7).half(), x.bfloat16(), (x * 1e17).long(), (x / 0).int(), x.byte()), ROWS),
}  # fmt: skip


def tensors_of(value):
    return [value] if torch.is_tensor(value) else [x for member in value for x in tensors_of(member)]


def operands_of(shapes, dtype):
    return [torch.empty(shape, dtype=dtype).uniform_(-1, 1) for shape in shapes]


def with_gradients(function, operands):
    operands = [x.detach().requires_grad_() for x in operands]
    results = tensors_of(function(*operands))
    gradients = []
    for result in (x for x in results if x.requires_grad):
        weights = (ids(result.numel(), 11) - 4).to(result.dtype).reshape(result.shape)
        gradients += torch.autograd.grad(result, operands, weights, retain_graph=True, allow_unused=True)
    return [x.detach() for x in results + gradients if x is not None]


class Llama(nn.Module):
    """One block of it."""

    def __init__(self, width=32):
        super().__init__()
        self.embedding, self.norms = nn.Embedding(50, width), nn.ModuleList(nn.RMSNorm(width, 1e-6) for _ in range(3))
        sizes = [(width, 3 * width), (width, width), (width, 4 * width), (2 * width, width), (width, 50)]
        self.qkv, self.out, self.up, self.down, self.head = (nn.Linear(*size, bias=False) for size in sizes)

    def forward(self, tokens):
        x = self.embedding(tokens)
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        angles = torch.arange(tokens.shape[1])[:, None] / 10000 ** (torch.arange(8) % 4 / 4)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        q, k = (t * cos + torch.cat([-t[..., 4:], t[..., :4]], -1) * sin for t in (q, k))
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 * self.training, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, value = self.up(self.norms[1](x)).chunk(2, -1)
        return self.head(self.norms[2](x + self.down(F.silu(gate) * value)))


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()

        def unit(*args):
            return nn.Sequential(nn.Conv2d(*args, bias=False), nn.BatchNorm2d(args[1]))

        self.stem = nn.Sequential(unit(3, 8, 5, 2, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(unit(8, 16, 3, 2, 1), nn.ReLU(True), unit(16, 16, 3, 1, 1))
        self.shortcut, self.head = unit(8, 16, 1, 2), nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x)
        return self.head(F.adaptive_avg_pool2d((self.block(x) + self.shortcut(x)).relu(), 1).flatten(1))


def train(model, optimizer, loss, steps=20):
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return list(model.state_dict().values())


def llama(dtype):
    model, tokens = Llama().to(dtype), torch.randint(50, (4, 13))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    weights = train(model, optimizer, lambda: F.cross_entropy(model(tokens[:, :-1]).mT.float(), tokens[:, 1:]))
    text = tokens[:1, :3]
    with torch.inference_mode():
        for _ in range(8):
            text = torch.cat([text, model.eval()(text)[:, -1].softmax(-1).multinomial(1)], 1)
    return [*weights, text]


def resnet(dtype):
    model, images, labels = ResNet().to(dtype), torch.randn(4, 3, 20, 20, dtype=dtype), torch.randint(10, [4])
    optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9, weight_decay=1e-4)
    return train(model, optimizer, lambda: F.cross_entropy(model(images), labels))


OPTIMIZERS = "SGD Adam AdamW Adadelta Adafactor Adagrad Adamax ASGD NAdam RAdam RMSprop Rprop".split()  # noqa: SIM905


def optimize(name, weight, **options):
    weight = weight.clone().requires_grad_()
    optimizer = getattr(torch.optim, name)([weight], 0.01, **options)
    for _ in range(7):
        weight.grad = weight.detach() * weight.detach() - 0.3
        optimizer.step()
    return [weight.detach()]


def programs():
    """Each by its name, as a function that returns a list of tensors."""
    found = {}
    for dtype in torch.float32, torch.bfloat16, torch.float16:
        suffix = str(dtype).removeprefix("torch.")
        for name, (function, *shapes) in (OPS | OWN_RULES).items():
            found[f"{name}, {suffix}"] = lambda f=function, s=shapes, d=dtype: with_gradients(f, operands_of(s, d))
        if dtype is not torch.float16:
            found[f"Llama, 20 steps, {suffix}"] = lambda dtype=dtype: llama(dtype)
        found[f"ResNet, 20 steps, {suffix}"] = lambda dtype=dtype: resnet(dtype)
    for name in OPTIMIZERS:
        found[f"{name}, float32"] = lambda name=name: optimize(name, torch.randn(6, 9))
    return found
