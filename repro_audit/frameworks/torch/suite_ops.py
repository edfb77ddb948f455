"""Each op of the suite in torch."""

from collections.abc import Callable
from typing import Any

from repro_audit.suite.op_definition import Forms
from repro_audit.suite.ops.edges import FLOAT_CASTS, SEED
from repro_audit.suite.ops.layers import EPSILON
from repro_audit.suite.ops.linear import IMAGES
from repro_audit.suite.ops.reductions import RACE_REPEATS

_SAME_NAME = """
    sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh erf erfc lgamma pow atan2 add multiply divide sigmoid sum mean bincount dot
""".split()  # noqa: SIM905


def _gradient(torch: Any, forward: Callable[[Any], Any], x: Any, upstream: Any) -> Any:
    # Passing `upstream` to autograd instead would import SymPy, which takes longer than all of torch's ops here.
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad((forward(x) * upstream).sum(), x)[0]


def _layer_norm(torch: Any, x: Any, gain: Any, bias: Any) -> Any:
    return torch.nn.functional.layer_norm(x, gain.shape, gain, bias, EPSILON)


def _batch_norm(torch: Any, x: Any, gain: Any, bias: Any, mean: Any, variance: Any) -> Any:
    return torch.nn.functional.batch_norm(x, mean, variance, gain, bias, eps=EPSILON)


def _index_put(torch: Any, slots: Any, index: Any, values: Any) -> Any:
    return slots.clone().index_put_((index.expand(RACE_REPEATS, -1),), values.expand(RACE_REPEATS, -1), accumulate=True)


def _cast(target: str) -> Callable[..., Any]:
    return lambda torch, x: x.to(getattr(torch, target))


def _seeded(torch: Any, like: Any) -> Any:
    return torch.Generator(like.device).manual_seed(SEED)


_OPS = {
    **{name: name for name in _SAME_NAME},
    **{name: f"nn.functional.{name}" for name in ("silu", "gelu", "softplus", "elu", "conv2d")},
    **{f"cast_{target}": _cast(target) for target in (*FLOAT_CASTS, "int32")},
    "multiply_add": lambda torch, a, b, c: a * b + c,
    "divide_by_3": lambda torch, x: x / 3,
    "complex_multiply": lambda torch, a, b: torch.complex(a, b) * torch.complex(b, a),
    "gelu_tanh": lambda torch, x: torch.nn.functional.gelu(x, approximate="tanh"),
    "sum_rows": lambda torch, x: x.sum(1),
    "sum_columns": lambda torch, x: x.sum(0),
    "variance": lambda torch, x: x.var(1, correction=0),
    "l2_norm": "linalg.vector_norm",
    "product": lambda torch, x: x.prod(1),
    "logsumexp": lambda torch, x: x.logsumexp(1),
    "cumsum": lambda torch, x: x.cumsum(0),
    "cumprod": lambda torch, x: x.cumprod(1),
    "argsort_ties": "argsort",
    "topk_ties": lambda torch, x: x.topk(100).indices,
    "argmax_ties": "argmax",
    "scatter_add": lambda torch, slots, index, values: slots.scatter_add(0, index, values),
    "index_add": lambda torch, slots, index, values: slots.index_add(0, index, values),
    "index_put": _index_put,
    "matvec": "matmul",
    "matmul_deep": "matmul",
    "matmul_gradient": lambda torch, a, dy, b: _gradient(torch, lambda b: a @ b, b, dy),
    "conv2d_input_gradient": lambda torch, dy, w: _gradient(
        torch, lambda x: torch.conv2d(x, w), w.new_zeros(IMAGES.shape), dy
    ),
    "conv2d_filter_gradient": lambda torch, x, dy, w: _gradient(torch, lambda w: torch.conv2d(x, w), w, dy),
    "fft": "fft.rfft",
    "fft_prime": "fft.fft",
    "solve": "linalg.solve",
    "singular_values": "linalg.svdvals",
    "layer_norm": _layer_norm,
    "layer_norm_gradient": lambda torch, x, g, b, dy: _gradient(torch, lambda g: _layer_norm(torch, x, g, b), g, dy),
    "batch_norm": _batch_norm,
    "softmax": lambda torch, x: x.softmax(-1),
    "log_softmax": lambda torch, x: x.log_softmax(-1),
    "attention": "nn.functional.scaled_dot_product_attention",
    "average_pool": lambda torch, x: torch.nn.functional.avg_pool2d(x, 3),
    "random_uniform": lambda torch, x: torch.empty_like(x).uniform_(-3, 3, generator=_seeded(torch, x)),
    "random_normal": lambda torch, x: torch.empty_like(x).normal_(generator=_seeded(torch, x)),
    "random_permutation": lambda torch, x: x[torch.randperm(len(x), generator=_seeded(torch, x), device=x.device)],
}

FORMS = Forms(_OPS)
