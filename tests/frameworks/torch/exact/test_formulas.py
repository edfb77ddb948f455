"""The formulas compute what torch's ops mean. The oracles are torch's float64 kernels, and MPFR."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import repro_audit
from tests.arithmetic.exact.test_functions import truth
from tests.frameworks.torch.exact import workloads
from tests.frameworks.torch.exact.workloads import OPS, tensors_of, with_gradients


def assert_near(got, expected):
    assert len(got) == len(expected)
    for x, y in zip(got, expected, strict=True):
        scale = y.double().nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(x.double(), y.double(), rtol=2e-5, atol=2e-5 * scale, equal_nan=True)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.medium
def test_results_and_gradients_are_near_torchs_in_float64(name):
    function, *shapes = OPS[name]
    torch.manual_seed(1)
    operands = workloads.operands_of(shapes, torch.float32)
    with repro_audit.exact():
        got = with_gradients(function, operands)
    assert_near(got, with_gradients(function, [x.double() for x in operands]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 6, 2, bidirectional=True, proj_size=3),
        lambda: nn.LSTM(4, 6, bias=False, batch_first=True),
        lambda: nn.GRU(4, 6, 2, bidirectional=True),
        lambda: nn.RNN(4, 6, nonlinearity="relu"),
        lambda: nn.LSTMCell(4, 6),
        lambda: nn.GRUCell(4, 6),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.medium
def test_layers_in_training_and_in_inference_mode(make):
    torch.manual_seed(0)
    module, x = make(), torch.randn(5, 3, 4)

    def call(x):
        if isinstance(module, nn.RNNCellBase):
            return module(x[0])
        if not isinstance(module, nn.RNNBase):
            return module(x)
        packed, state = module(nn.utils.rnn.pack_padded_sequence(x, [5, 4, 1]))
        return module(x), packed.data, state

    with repro_audit.exact():
        got = with_gradients(call, [x])
        with torch.inference_mode():
            module.eval()
            assert all(map(torch.equal, tensors_of(call(x)), got, strict=False))
    module.double().train()
    assert_near(got, with_gradients(call, [x.double()]))


@pytest.mark.parametrize("name", ["atan", "log10", "exp"])
def test_a_float16_function_is_not_rounded_through_float32(name):
    x = torch.arange(0x1000, 0x4800, dtype=torch.int16).view(torch.float16)
    with repro_audit.exact():
        got, twice = getattr(x, name)(), getattr(x.float(), name)().half()
    assert got.tolist() == [truth(name, [each], "float16") for each in x.tolist()] != twice.tolist()


@pytest.mark.parametrize("name", workloads.OPTIMIZERS)
@pytest.mark.medium
def test_an_optimizer_has_one_formula(name):
    weight = torch.linspace(-1, 1, 54).reshape(6, 9)
    options = {
        "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
        "Adam": {"amsgrad": True, "weight_decay": 0.1, "maximize": True},
    }.get(name, {})
    variants = [{"foreach": False}, {"foreach": True}] + [{"fused": True}] * (
        name in ("SGD", "Adam", "AdamW", "Adagrad")
    )
    with repro_audit.exact():
        first, *others = (workloads.optimize(name, weight, **options, **variant) for variant in variants)
    assert all(torch.equal(first[0], other[0]) for other in others)
    assert_near(first, workloads.optimize(name, weight.double(), **options))


def test_in_place_out_and_foreach_variants_equal_the_plain_op():
    a, b = torch.rand(2, 5, 40).bfloat16()
    with repro_audit.exact():
        assert torch.equal(a.clone().lerp_(b, 0.3), a.lerp(b, 0.3))
        assert torch.equal(torch.exp(a, out=a.new_empty(0)), a.exp())
        assert torch.equal(torch._foreach_addcmul([a], [b], [b], [0.3])[0], a.addcmul(b, b, value=0.3))
        assert torch.equal(torch._foreach_norm([a])[0], a.norm())
        torch._foreach_div_(changed := [a.clone()], 3)
        assert torch.equal(changed[0], a / 3)
        with pytest.raises(RuntimeError, match="can't be cast"):
            torch.ones(3, dtype=torch.int64).div_(2)


def test_results_keep_the_memory_order_that_programs_rely_on():
    x, w = torch.rand(2, 4, 6, 6).contiguous(memory_format=torch.channels_last), torch.rand(4, 4, 3, 3)

    def strides():
        results = x.exp(), x / 3, F.conv2d(x, w), F.conv2d(x.contiguous(), w), F.avg_pool2d(x, 2), x.softmax(1)
        return [result.stride() for result in results]

    with repro_audit.exact():
        got = strides()
    assert got == strides()


def test_the_rules_where_devices_disagree():
    with repro_audit.exact():
        infinity = torch.full((40,), torch.inf)
        assert (infinity - infinity).view(torch.int32).unique().tolist() == [0x7FC00000]
        assert (infinity.bfloat16() * 0).view(torch.int16).unique().tolist() == [0x7FC0]
        assert not torch.full((40,), -0.0).relu().signbit().any()
        assert torch.tensor([torch.nan, 1e30, -1e30, -2.5]).long().tolist() == [0, 2**63 - 1, -(2**63), -2]
        assert torch.tensor([1.5, 2.5]).cumsum(0, dtype=torch.int32).tolist() == [1, 3]
        assert torch.tensor([1.0, 2, 2, 0, 2, 2]).topk(3).indices.tolist() == [1, 2, 4]
        slots, values = torch.arange(100_000) % 2, torch.arange(100_000.0)
        assert torch.zeros(2).index_put_((slots,), values).tolist() == [99_998, 99_999]
        assert torch.zeros(2).scatter_(0, slots, values).tolist() == [99_998, 99_999]


def test_random_ops_follow_the_generator_and_not_the_memory_order():
    with repro_audit.exact():
        torch.manual_seed(3)
        state, first, second = torch.get_rng_state(), torch.randn(4, 6), torch.randn(4, 6)
        torch.set_rng_state(state)
        assert torch.equal(torch.empty(6, 4).T.normal_(), first) and not torch.equal(first, second)
        assert torch.equal(torch.randn(4, 6, generator=torch.Generator().manual_seed(3)), first)


def test_samples_have_the_right_distributions():
    weights, count = torch.tensor([0.0, 1, 2, 0, 5]), 40_000
    torch.manual_seed(0)
    with repro_audit.exact():
        drawn = weights.multinomial(count, True), weights.expand(count, 5).multinomial(2)[:, 0]
        kept, truncated = F.dropout(torch.ones(count), 0.3), nn.init.trunc_normal_(torch.empty(count), 1, 2, 1, 5)
        orthogonal = nn.init.orthogonal_(torch.empty(5, 9))
    for each in drawn:
        shares = each.bincount() / count
        assert (shares - weights / 8).abs().max() < 0.01 and shares[[0, 3]].sum() == 0
    assert abs((kept == 0).float().mean() - 0.3) < 0.01 and abs(kept.mean() - 1) < 0.015
    # The mean of a standard normal on [0, 2] is 0.72279.
    assert 1 <= truncated.min() <= truncated.max() <= 5 and abs(truncated.mean() - (1 + 2 * 0.72279)) < 0.02
    torch.testing.assert_close(orthogonal @ orthogonal.T, torch.eye(5))


@pytest.mark.parametrize(
    "kind, parameters",
    [("Gamma", (0.2, 1)), ("Gamma", (3, 1)), ("Gamma", (1e5, 1)), ("Beta", (0.3, 2)), ("Poisson", (0.7,)), ("Poisson", (300,)), ("Binomial", (37, 0.2))],
)  # fmt: skip
@pytest.mark.slow
def test_gamma_and_counting_samples_follow_scipys_distributions(kind, parameters):
    stats, count = pytest.importorskip("scipy.stats"), 8000
    torch.manual_seed(0)
    with repro_audit.exact():
        drawn = getattr(torch.distributions, kind)(*map(float, parameters)).sample([count]).numpy()
    truth = getattr(stats, kind.lower().removesuffix("ial"))(*parameters[: 1 if kind == "Gamma" else 2])
    for point in truth.ppf([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]):
        share = truth.cdf(point)
        assert abs((drawn <= point).mean() - share) < 4 * (share * (1 - share) / count) ** 0.5


def test_the_last_write_stays_under_deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        with repro_audit.exact():
            assert torch.zeros(1, 2).scatter_(1, torch.arange(9)[None] % 2, torch.arange(9.0)[None]).tolist() == [
                [8, 7]
            ]
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_full_contraction_does_not_depend_on_the_memory_order():
    x = torch.tensor([[1 + 2.0**-12, 0], [-1, 0]])[:, 0]
    with repro_audit.exact():
        assert x.inner(x.abs()).item() == x.contiguous().inner(x.abs()).item() == 2.0**-11 + 2.0**-24


def test_a_spectrum_does_not_depend_on_the_batch_and_covers_a_singular_matrix():
    torch.manual_seed(0)
    batch = torch.stack([torch.ones(6, 4), torch.randn(6, 4), torch.zeros(6, 4), torch.eye(6, 4) * 1e-30])
    with repro_audit.exact():
        together, alone = torch.linalg.svd(batch), [torch.linalg.svd(x) for x in batch]
    assert all(torch.equal(parts, torch.stack(each)) for parts, *each in zip(together, *alone, strict=True))
    u, values, vh = together
    torch.testing.assert_close(u[..., :4] * values[:, None] @ vh, batch)
    torch.testing.assert_close(u @ u.mT, torch.eye(6).expand(4, 6, 6))


def test_a_sparse_matrix_gives_the_bits_of_the_dense_one():
    torch.manual_seed(0)
    matrix, x = torch.randn(30, 40) * (torch.rand(30, 40) < 0.3), torch.randn(40, 9)
    with repro_audit.exact():
        assert torch.equal(matrix.to_sparse() @ x, matrix @ x)
        assert torch.equal(x.T @ matrix.T.to_sparse(), (matrix @ x).T)


@pytest.mark.slow
def test_torchvision_resizes_bytes_and_suppresses_boxes():
    vision = pytest.importorskip("torchvision")
    torch.manual_seed(0)
    image, corners, scores = torch.randint(256, (3, 40, 30)).byte(), torch.rand(99, 2), torch.rand(99)

    def work():
        return vision.transforms.v2.Resize(17)(image), vision.ops.nms(
            torch.cat([corners, corners + 0.3], 1), scores, 0.4
        )

    pytest.importorskip("torchvision.transforms.v2")
    with repro_audit.exact():
        resized, kept = work()
    assert (resized.int() - work()[0]).abs().max() <= 1 and torch.equal(kept, work()[1])
