"""`with repro_audit.exact():` in the user's own process."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import repro_audit
from repro_audit import AuditError
from tests.frameworks.torch.exact import workloads


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: torch.linalg.eig(x), "aten.linalg_eig at .*test_enable.py:\\d+ has no exact form"),
        (lambda x: x.long().i0(), "aten.i0"),
        (lambda x: torch.linalg.svd(torch.empty(513, 513).zero_()), "may be up to 512"),
        (lambda x: torch.kaiser_window(5), "aten.kaiser_window"),
        (lambda x: x.to(torch.float8_e4m3fn), "it rounds to float8_e4m3fn"),
        (lambda x: torch.complex(x, x).tanh(), "it works on complex64"),
        (lambda x: x.to_sparse().sum(), "sparse"),
        (lambda x: x.requires_grad_().polygamma(1).sum().backward(), "aten.polygamma, in PolygammaBackward0,"),
        (lambda x: torch.set_flush_denormal(True), "set_flush_denormal"),
    ],
)
def test_an_op_with_no_exact_form_is_refused(call, words):
    x = torch.rand(4, 4)
    with pytest.raises(AuditError, match=words), repro_audit.exact():
        call(x)


def test_a_custom_op_is_refused():
    @torch.library.custom_op("exact_test::total", mutates_args=())
    def total(x: torch.Tensor) -> torch.Tensor:
        return x.sum()

    with pytest.raises(AuditError, match=r"exact_test\.total"), repro_audit.exact():
        total(torch.ones(3))


def test_code_after_the_block_and_in_older_threads_is_native():
    def work():
        torch.manual_seed(0)
        x = torch.rand(2, 3, 40, 8, requires_grad=True)
        y = F.dropout(F.scaled_dot_product_attention(x, x, x)).cumprod(2)
        return torch.cat([torch.autograd.grad(y.sum(), x)[0].flatten(), *workloads.optimize("Adam", torch.rand(99))])

    before, in_thread, go = work(), [], threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and in_thread.append(work()))
    thread.start()
    with repro_audit.exact():
        with repro_audit.exact():
            inside = work()
        assert torch.equal(work(), inside)
        go.set()
        thread.join()
    assert torch.equal(work(), before) and torch.equal(in_thread[0], before) and not torch.equal(inside, before)


def is_exact(_=None):
    """No order of float32 additions gives this sum."""
    return torch.tensor([2.0**60, 1.0, 2.0**-24, 2.0**-60, -(2.0**60)]).sum().item() == 1 + 2.0**-23


def test_threads_and_pool_tasks_that_a_block_starts_are_exact_until_it_ends():
    start = threading.Thread.start
    with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
        assert not older.submit(is_exact).result()
        with repro_audit.exact(), ThreadPool(1) as threads:
            assert [older.submit(is_exact).result(), newer.submit(is_exact).result(), threads.apply(is_exact)] == [
                True
            ] * 3
        assert not any(pool.submit(is_exact).result() for pool in (older, newer))
    assert threading.Thread.start is start


@pytest.mark.slow
def test_a_loaders_fresh_worker_is_exact():
    loader = torch.utils.data.DataLoader([0], collate_fn=is_exact, num_workers=1, multiprocessing_context="spawn")
    with repro_audit.exact():
        assert list(loader) == [True]


def test_the_ops_inside_a_subclass_are_exact():
    class Lazy(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return torch.tensor([is_exact()])

    with repro_audit.exact():
        assert torch.Tensor._make_wrapper_subclass(Lazy, [1]).clone().item()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_model_can_be_exported_in_a_block():
    model, x = torch.nn.Linear(99, 3), torch.randn(2, 99)
    with repro_audit.exact():
        assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))


def test_a_grad_scaler_grows_and_backs_off_as_torchs_does():
    def scales():
        weight = torch.ones(2, requires_grad=True)
        optimizer, scaler = torch.optim.SGD([weight], 0.5), torch.amp.GradScaler("cpu", 2.0**126, growth_interval=2)
        for slope in 1, 1, 1, 1, torch.inf, 1, 1:
            optimizer.zero_grad()
            scaler.scale(weight.sum() * slope).backward()
            scaler.step(optimizer)
            scaler.update()
            yield scaler.get_scale(), weight.tolist()

    with repro_audit.exact():
        got = list(scales())
    assert got == list(scales())


def test_checkpointing_and_autocast():
    model, tokens = workloads.Llama(), torch.randint(50, (2, 9))

    def gradient(call):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16):
            logits = call(tokens)
        assert logits.dtype is torch.bfloat16
        return torch.autograd.grad(logits.float().square().mean(), model.qkv.weight)[0]

    with repro_audit.exact():
        assert torch.equal(gradient(model), gradient(lambda x: checkpoint(model, x, use_reentrant=False)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.long
def test_compiled_code_runs_eagerly():
    def function(x):
        return (x @ x).tanh().sum(0)

    def opaque_kernel(graph, examples):
        return lambda x: (torch.zeros(64),)

    x, compiled = torch.randn(64, 64) / 8, torch.compile(function, fullgraph=True, backend=opaque_kernel)
    assert not compiled(x).any()
    with repro_audit.exact():
        assert torch.equal(compiled(x), function(x))
        assert torch.equal(torch.compile(lambda x: function(x), fullgraph=True, backend=opaque_kernel)(x), function(x))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.long
def test_logits_are_the_same_alone_in_a_padded_batch_and_with_the_cache(attention, dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 344, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=99, num_hidden_layers=2, attn_implementation=attention, **sizes)
    torch.manual_seed(0)
    model, batch = transformers.LlamaForCausalLM(config).to(dtype).eval(), torch.randint(99, (5, 40))
    mask = (torch.arange(40) >= torch.tensor([[7], [0], [3], [0], [20]])).long()

    @torch.no_grad()
    def agreement(arithmetic):
        with arithmetic():
            prompt = batch[:1, 7:]
            alone = model(prompt).logits[0]
            padded = model(batch, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits[0, 7:]
            cache = transformers.DynamicCache()
            steps = [model(part, past_key_values=cache).logits[0] for part in prompt.split([20] + [1] * 13, 1)]
        return [torch.equal(alone, padded), torch.equal(alone, torch.cat(steps))]

    assert agreement(repro_audit.exact) == [True, True]
    if dtype is torch.float32:
        assert not all(agreement(contextlib.nullcontext))
