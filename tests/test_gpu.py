"""What only a CUDA device can show."""

import shutil

import numpy as np
import pytest

from repro_audit.protocol.trace import checked_steps
from tests.conftest import ROOT
from tests.support import capture, function, plain_python, same, write

pytestmark = pytest.mark.gpu
CUDA = "--device", "cuda"
WORK = """
    import numpy as np, torch
    def main(device):
        rng = np.random.default_rng(0)
        def draw(*shape): return torch.from_numpy(rng.random(shape, "f4") - 0.5).to(device)
        a, b, images, kernel = draw(64, 8192), draw(8192, 64), draw(8, 64, 32, 32), draw(64, 64, 3, 3).requires_grad_()
        conv = torch.nn.functional.conv2d(images, kernel)
        conv.sum().backward()
        return {"mm": a @ b, "exact": (a.double() @ b.double()).float(), "conv": conv, "conv_grad": kernel.grad,
                "half": a.half() @ b.half(), "bfloat": a.bfloat16() @ b.bfloat16()}
    def scatter(device):
        values = torch.from_numpy(np.random.default_rng(0).random(1 << 22, "f4")).to(device)
        return torch.zeros(10, device=device).scatter_add_(0, (values * 1e4).long() % 10, values)
"""


@pytest.fixture(scope="module")
def capability():
    found = plain_python("import torch; print(torch.cuda.is_available() and torch.cuda.get_device_capability()[0])")
    if found == "False":
        pytest.skip("no CUDA device")
    return int(found)


@pytest.fixture
def target(tmp_path, capability):
    return write(tmp_path, WORK) + ":main"


def error(got, name):
    return np.abs(got[name].astype("f4") - got["exact"]).max()


def test_tf32_is_native(tmp_path, target, capability):
    ieee, tf32 = (capture(tmp_path, target, *CUDA, "-p", name) for name in ("deterministic", "tf32"))
    assert error(tf32, "mm") > 10 * error(ieee, "mm") and not same(ieee["conv"], tf32["conv"])
    assert tf32.status("matmul_precision", "torch") == ("applied" if capability >= 8 else "emulated")


def test_cudnn_is_repeatable_when_asked(cli, target):
    found = cli("run", target, *CUDA, "-p", "deterministic", "--repeat", "3", "--json", "-").json
    statuses = {row["key"]: row["status"] for row in found["settings"] if row["framework"] == "torch"}
    assert found["verdict"] == "repeatable" and statuses["autotune"] == statuses["conv_precision"] == "applied"


def test_reduced_accumulators(tmp_path, target):
    full, reduced = (
        capture(tmp_path, target, *CUDA, f"fp16_accumulate={on}", f"bf16_accumulate={on}") for on in (0, 1)
    )
    assert error(reduced, "half") > error(full, "half")
    assert reduced.status("fp16_accumulate", "torch") == reduced.status("bf16_accumulate", "torch") == "applied"


def test_the_racing_scatter_is_explained(cli, target):
    found = cli("explain", "work.py:scatter", *CUDA, "--json", "-").json
    assert found["fix"] == {"deterministic": True} and found["origins"][0]["op"] == "aten.scatter_add_"


def test_cpu_against_gpu(cli, target):
    found = cli("explain", target, "-p", "deterministic", "-a", "device=cpu", "-b", "device=cuda", "--json", "-").json
    assert found["causes"] == ["device"] and "aten.mm" in {origin["op"] for origin in found["origins"]}


def test_the_suite_runs_on_the_gpu(cli, capability):
    found = cli("run", "--framework", "torch", *CUDA, "-p", "deterministic", "--json", "-").json
    assert found["verdict"] == "repeatable" and found["environment"]["device"] == "cuda" and len(found["tensors"]) > 200


def test_without_split_k_a_row_does_not_depend_on_its_batch(tmp_path, capability):
    source = """
        import torch
        def main(device):
            generator = torch.Generator().manual_seed(0)
            a, b = (torch.randn(shape, generator=generator).half().to(device) for shape in ((512, 16384), (16384, 64)))
            matmul = torch.backends.cuda.matmul
            return {"few": a[:16] @ b, "many": (a @ b)[:16], "split": matmul.allow_fp16_reduced_precision_reduction_split_k}
    """
    target = function(tmp_path, source)
    off, on = (capture(tmp_path, target, *CUDA, "-p", "deterministic", f"split_k={value}") for value in (False, True))
    assert off.status("split_k", "torch") == off.status("fp16_accumulate", "torch") == "applied"
    assert on["split"] and not off["split"] and same(off["few"], off["many"])


def test_each_attention_kernel_is_the_one_that_runs(tmp_path, capability):
    source = """
        import torch
        def main(device):
            q = torch.randn(2, 4, 512, 64, generator=torch.Generator().manual_seed(0)).half().to(device).requires_grad_()
            out = torch.nn.functional.scaled_dot_product_attention(q, q, q)
            return {"out": out, **{name: name in out.grad_fn.name().lower() for name in ("flash", "efficient", "cudnn")}}
    """
    for kernel in ("math", "efficient", *(("flash", "cudnn") if capability >= 8 else ())):
        got = capture(tmp_path, function(tmp_path, source), *CUDA, f"attention={kernel}")
        assert {name for name in ("flash", "efficient", "cudnn") if got[name]} == {kernel} - {"math"}


def test_bfx9_acts_or_is_refused(cli, tmp_path, target, capability):
    if capability == 10:
        ieee, bfx9 = (capture(tmp_path, target, *CUDA, f"matmul_precision={level}") for level in ("ieee", "bfx9"))
        assert bfx9.status("matmul_precision", "torch") == "applied" and error(bfx9, "mm") < 4 * error(ieee, "mm")
    else:
        cli("run", target, *CUDA, "--set", "matmul_precision=bfx9").refused("bfx9")


TRITON = """
    import torch
    def formulas(x, y, tiny): return {"fma": x * y + x, "quotient": x / y, "root": tiny.sqrt()}
    def main(device):
        x, y = torch.randn(2, 4099, generator=torch.Generator().manual_seed(0)).to(device)
        given = x, y, x.abs() * 1e-40
        return {"eager": formulas(*given), "compiled": torch.compile(formulas)(*given)}
"""


@pytest.mark.parametrize(
    ("settings", "option", "names"),
    [
        (["fast_math=false"], "triton.enable_fp_fusion", ["fma", "quotient"]),
        (["fast_math=false", "fusion=false"], "eager_numerics.division_rounding", ["fma", "quotient"]),
        (["flush_denormals=false"], "eager_numerics.disable_ftz", ["root"]),
        (["inductor_numerics=strict"], "numerics", ["fma", "quotient", "root"]),
        (["batch_invariant=true"], "batch_invariant", ["fma"]),
    ],
)
def test_triton_rounds_as_eager_code_does_or_the_setting_is_unsupported(
    cli, tmp_path, capability, settings, option, names
):
    target, key = function(tmp_path, TRITON), settings[0].partition("=")[0]
    if plain_python(f"from torch._inductor import config; print(hasattr(config, {option!r}))") == "False":
        done = cli("run", target, *CUDA, "--repeat", 1, *(f"--set={setting}" for setting in settings))
        assert f"{settings[0]} is unsupported in torch" in done.out + done.err
        return
    got = capture(tmp_path, target, *CUDA, *settings)
    assert got.status(key, "torch") == "applied"
    assert all(same(got[f"compiled.{name}"], got[f"eager.{name}"]) for name in names)


TRACED = """
    import numpy as np, torch, triton, triton.language as tl
    def draw(device, *shape): return torch.from_numpy(np.random.default_rng(0).random(shape, "f4")).to(device)
    def index_add(device):
        values = draw(device, 1 << 22)
        return torch.zeros(10, device=device).index_add(0, (values * 1e4).long() % 10, values)  # races
    @triton.jit
    def add_up(values, totals, BLOCK: tl.constexpr):
        offsets = tl.arange(0, BLOCK)
        tl.atomic_add(totals + offsets, tl.load(values + tl.program_id(0) * BLOCK + offsets))
    def racing_kernel(device):
        values, totals = draw(device, 1 << 22) * 3, torch.zeros(128, device=device)
        add_up[(1 << 15,)](values, totals, BLOCK=128)  # races
        return totals * 2
    def layer(device):
        x = draw(device, 512, 512) * 3
        return (x @ x).relu() + 1  # multiplies
    def graphed(device):
        x, side = draw(device, 512, 512), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            warm = (x + 1) @ x
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = (x + 1) @ x + torch.rand_like(x) * 0
        results = []
        for _ in range(3):
            x.add_(1)
            graph.replay()  # replays
            results.append(y.clone())
        return results
    def reduce_overhead(device):
        compiled, x = torch.compile(lambda x: (x + 1).sin() * 2, mode="reduce-overhead"), draw(device, 512, 512)
        return [compiled(x + step).clone() for step in range(4)]
    def unsynchronised(device):
        x = draw(device, 300, 300) + 1
        torch.cuda.set_sync_debug_mode("error")
        for _ in range(1000):
            x = (x.t() + x[0, 0]).sin_()
        torch.cuda.set_sync_debug_mode("default")
        return x
"""


@pytest.fixture
def traced_work(tmp_path, capability):
    write(tmp_path, TRACED)
    return lambda origin: TRACED.splitlines()[int(origin["source"].rpartition(":")[2]) - 1].partition("# ")[2]


def test_the_racing_index_add_is_explained(cli, traced_work):
    found = cli("explain", "work.py:index_add", *CUDA, "--json", "-").json
    origin = found["origins"][0]
    assert (found["fix"], origin["op"], traced_work(origin)) == ({"deterministic": True}, "aten.index_add", "races")


def test_a_racing_triton_kernel_is_explained(cli, traced_work):
    found = cli("explain", "work.py:racing_kernel", *CUDA, "--json", "-").json
    assert [(origin["op"], traced_work(origin)) for origin in found["origins"]] == [("triton add_up", "races")]
    assert not found["fix"]


def test_tf32_is_explained(cli, traced_work):
    sides = "-a", "matmul_precision=ieee", "-b", "matmul_precision=tf32", "-b", "autotune=false"
    found = cli("explain", "work.py:layer", *CUDA, *sides, "--json", "-").json
    assert (found["causes"], found["nature"]) == (["matmul_precision"], "rounding")
    assert [(origin["op"], traced_work(origin)) for origin in found["origins"]] == [("aten.mm", "multiplies")]


def test_a_gpu_gives_the_digests_that_the_cpu_does(tmp_path, capability):
    shutil.copy(ROOT / "tests/frameworks/torch/trace/programs.py", tmp_path)
    cpu, gpu = (capture(tmp_path, "programs.py:exact_ops", "--trace", "--device", name) for name in ("cpu", "cuda"))
    in_cpu, in_gpu = (
        # Devices give NaNs of their own.
        [
            (step.op, step.first_inf, step.first_nan, step.first_nan or step.outputs)
            for step in steps
            if step.kind == "compute"
        ]
        for steps in (checked_steps(cpu.folder), checked_steps(gpu.folder))
    )
    assert not gpu.notes and in_gpu == in_cpu and len(in_gpu) > 30


def test_tracing_does_not_wait_for_the_gpu(tmp_path, traced_work):
    got = capture(tmp_path, "work.py:unsynchronised", *CUDA, "--trace")
    assert not got.notes and [step.op for step in checked_steps(got.folder)].count("aten.sin_") == 1000


def test_a_cuda_graph_is_captured_and_each_replay_is_a_step(tmp_path, cli, traced_work):
    ieee, tf32 = (
        capture(tmp_path, "work.py:graphed", *CUDA, "--trace", f"matmul_precision={level}")
        for level in ("ieee", "tf32")
    )
    assert not ieee.notes and [step.op for step in checked_steps(ieee.folder)].count("CUDA graph") == 3
    origin = cli("diff", ieee.folder, tf32.folder, "--json", "-").json["origins"][-1]
    assert (origin["op"], traced_work(origin)) == ("CUDA graph", "replays")


def test_the_cuda_graphs_of_compiled_code_are_part_of_its_step(tmp_path, traced_work):
    got = capture(tmp_path, "work.py:reduce_overhead", *CUDA, "--trace")
    assert not got.notes and [step.kind for step in checked_steps(got.folder)].count("fused") == 4
