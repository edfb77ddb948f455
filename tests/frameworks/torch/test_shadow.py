"""A shadow is what the program gives when it is run in float64, and the program's own results keep their bits."""

import functools
from pathlib import Path

import numpy as np
import pytest

from repro_audit.audit.diff import diff_bundles
from repro_audit.shadow.outputs import Run
from repro_audit.shadow.verdict import judge
from repro_audit.storage.capture import open_capture
from tests.shadow.support import assert_faithful
from tests.support import capture, write

torch = pytest.importorskip("torch")

from tests.frameworks.torch.shadow_programs import PROGRAMS  # noqa: E402

FILE = Path(__file__).with_name("shadow_programs.py")
needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.fixture(scope="module")
def three_runs(runs):
    @functools.cache
    def run(function, dtype="float32", device="cpu", only=None):
        own = {"dtype": dtype, "device": device} | ({"only": only} if only else {})
        wide = runs.capture(FILE, function, own | {"dtype": "float64"})
        return runs.capture(FILE, function, own), Run(runs.shadowed(FILE, function, own)), wide

    return run


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.medium
def test_the_shadow_is_the_float64_result(three_runs, name):
    assert_faithful(*three_runs("everything"), name)


@pytest.mark.parametrize("name", ["views_and_writes", "attention", "sgd", "encoder_fast_path"])
def test_a_cast_to_bfloat16_is_the_identity(three_runs, name):
    only = ("views_and_writes", "attention", "sgd", "encoder_fast_path")
    assert_faithful(*three_runs("everything", "bfloat16", only=only), name)


def test_autocast(three_runs):
    assert_faithful(*three_runs("mixed_precision"), "gradients")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["y", "gradients", "mean"])
def test_compiled_code(three_runs, name):
    assert_faithful(*three_runs("compiled"), name)


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs_gpu) for name in PROGRAMS])
def test_on_a_gpu(three_runs, name):
    # Atomic additions give other bits in each run.
    assert_faithful(*three_runs("everything", device="cuda"), name, same_bits=name not in ("sparse", "attention"))


@pytest.mark.parametrize(
    ("function", "dtype", "name"),
    [
        pytest.param(*case, marks=needs_gpu)
        for case in (
            ("everything", "bfloat16", "attention"),
            ("mixed_precision", "float32", "gradients"),
            ("compiled", "float32", "gradients"),
        )
    ],
)
def test_narrow_and_compiled_kernels_on_a_gpu(three_runs, function, dtype, name):
    only = (name,) if function == "everything" else None
    assert_faithful(*three_runs(function, dtype, "cuda", only), name, same_bits=False)


@pytest.mark.medium
def test_draws_are_followed_and_the_generator_advances_once(runs):
    plain, shadowed = runs.capture(FILE, "draws"), Run(runs.shadowed(FILE, "draws"))
    for name, tensor in plain.tensors.items():
        output = shadowed.output(name)
        assert output.digest == tensor.digest()
        np.testing.assert_allclose(output.shadow, output.actual, atol=2e-6, rtol=0)


@pytest.mark.slow
def test_draws_have_the_same_shadows_on_another_instruction_set(tmp_path):
    a, b = (
        open_capture(capture(tmp_path, f"{FILE}:draws", "--set", f"isa_aten={isa}", "--shadow").folder)
        for isa in ("native", "baseline")
    )
    found = judge(a, b)
    if found.nature is None:
        pytest.skip("this CPU's kernels draw the same bits as the baseline's")
    assert (found.nature, found.allowed) == ("rounding", True)
    assert found.shadow_gap < 1e-14


@pytest.mark.slow
def test_one_rank_against_two(tmp_path):
    work = write(
        tmp_path,
        """
        import os, torch, torch.distributed as dist

        def main():
            dist.init_process_group("gloo")
            torch.manual_seed(0)
            net, rows = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)), torch.randn(8, 4)
            model, optimiser = torch.nn.parallel.DistributedDataParallel(net), torch.optim.SGD(net.parameters(), 0.1)
            mine = rows.chunk(dist.get_world_size())[dist.get_rank()]
            for _ in range(3):
                optimiser.zero_grad()
                model(mine).square().mean().backward()
                optimiser.step()
            total = net(mine).detach().square().mean()
            dist.all_reduce(total)
            if not os.environ.get("UNDIVIDED"):
                total /= dist.get_world_size()
            dist.destroy_process_group()
            return {"weight": net[0].weight, "loss": total}
        """,
    )
    launcher = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node {}"
    one, two, undivided = (
        open_capture(capture(tmp_path, f"{work}:main", "--shadow", "--launcher", launcher.format(ranks), *more).folder)
        for ranks, more in ((1, ()), (2, ()), (2, ("--set", "env.UNDIVIDED=1")))
    )
    right, wrong = judge(one, two), judge(one, undivided)
    compared = diff_bundles([one, two], allow_rounding=True)
    assert compared.verdict == "within-rounding"
    assert {each.name for each in compared.tensors} == {f"rank{n}.{name}" for n in (0, 1) for name in one.tensors}
    assert (right.nature, right.allowed) == ("rounding", True)
    assert right.shadow_gap < 1e-14
    assert wrong.nature == "logic"
    assert (wrong.origins[0].source, wrong.origins[0].amount) == ("work.py:15", 2)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_ends_of_a_storage_show_a_write(device):
    from repro_audit.frameworks.torch.shadow.memory import ends_of

    values = torch.zeros(1000, device=device)
    before = ends_of(values.untyped_storage())
    assert ends_of(values.untyped_storage()) == before
    values[-1] = 1
    assert ends_of(values.untyped_storage()) != before
