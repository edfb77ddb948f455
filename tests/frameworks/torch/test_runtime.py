import json

import numpy as np
import pytest

from tests.support import CPU, capture, function, same, write


@pytest.mark.medium
def test_the_new_precision_api_cannot_undo_a_setting_unseen(tmp_path):
    source = """
        import torch
        def main():
            backends = torch.backends
            backends.fp32_precision = "tf32"
            ops = backends.mkldnn.conv, backends.mkldnn.matmul, backends.cudnn.conv, backends.cuda.matmul
            pinned = [op.fp32_precision == "ieee" for op in ops]
            backends.mkldnn.conv.fp32_precision = "bf16"
            return pinned
    """
    got = capture(tmp_path, function(tmp_path, source), "-p", "deterministic")
    assert all(got.values())
    assert (got.status("matmul_precision", "torch"), got.status("conv_precision", "torch")) == ("applied", "overridden")


@pytest.mark.medium
def test_a_switch_that_is_changed_and_restored_is_overridden(tmp_path):
    source = """
        import torch
        def main():
            torch.set_num_threads(2), torch.set_num_threads(1)
            with torch.backends.mkldnn.flags(enabled=False, deterministic=True): pass
            with torch.autocast("cpu"): pass
            with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION): pass
            torch.set_flush_denormal(True), torch.set_flush_denormal(False)
            torch.set_float32_matmul_precision("high"), torch.set_float32_matmul_precision("highest")
            torch.use_deterministic_algorithms(True)
            return torch.ones(1)
    """
    changed = "threads=1", "onednn=true", "autocast=off", "attention=math", "flush_denormals=false"
    got = capture(tmp_path, function(tmp_path, source), "-p", "deterministic", *changed)
    overridden = {row["key"] for row in got.manifest["settings"] if row["status"] == "overridden"}
    assert overridden == {"matmul_precision", *(setting.partition("=")[0] for setting in changed)}
    assert "threads=1 in torch: it was 2 for a time, at work.py:4" in got.notes


@pytest.mark.slow
def test_inherited_tuning_is_recorded_or_turned_off(tmp_path):
    source = """
        import torch._inductor.config as config
        def main(): return [config.max_autotune_gemm, config.coordinate_descent_tuning]
    """
    tuning = dict.fromkeys(("TORCHINDUCTOR_MAX_AUTOTUNE_GEMM", "TORCHINDUCTOR_COORDINATE_DESCENT_TUNING"), "1")
    others = {"TORCHINDUCTOR_NUMERICS": "strict", "TORCHINDUCTOR_USE_FAST_MATH": "1", "ORT_INTRA_OP_NUM_THREADS": "1"}
    others["CUBLAS_EMULATE_DOUBLE_PRECISION"] = "1"
    target = function(tmp_path, source)
    plain, pinned = (capture(tmp_path, target, *flags, env=tuning | others) for flags in ((), ("autotune=false",)))
    assert all(plain.values()) and not any(pinned.values())
    assert {f"env.{name}" for name in tuning | others} <= plain.manifest["environment"].keys()


@pytest.mark.medium
def test_inductors_options_hold_in_every_thread(tmp_path):
    source = """
        import concurrent.futures, torch
        def options():
            from torch._inductor import config
            return [config.max_fusion_size == 1, config.numerics == "strict_reduction", config.batch_invariant,
                    not config.triton.enable_fp_fusion, config.eager_numerics.disable_ftz]
        def main(): return [concurrent.futures.ThreadPoolExecutor().submit(options).result(), options()]
    """
    settings = "fusion=false", "inductor_numerics=strict_reduction", "batch_invariant=true", "fast_math=false"
    assert all(capture(tmp_path, function(tmp_path, source), *settings, "flush_denormals=false").values())


@pytest.mark.slow
@pytest.mark.skipif("fma" not in CPU, reason="needs FMA")
def test_code_compiled_in_a_thread_gets_the_settings_and_its_own_options_are_seen(tmp_path):
    source = """
        import concurrent.futures, torch, torch._inductor.compile_fx
        x, y = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0))
        def work():
            fma = torch.compile(lambda a, b: a * b + a, options={"allow_buffer_reuse": True})
            return {"fma": fma(x, y), "mm": torch.compile(lambda a, b: a @ b)(x, y)}
        def main(): return {"x": x, "y": y, **concurrent.futures.ThreadPoolExecutor().submit(work).result()}
    """
    got = capture(tmp_path, function(tmp_path, source), "fast_math=true", "matmul_precision=bf16", "buffer_reuse=false")
    x, y = got["x"], got["y"]
    assert not same(got["fma"], x * y + x) and np.abs(got["mm"] - x @ y).max() > 1e-2
    statuses = [got.status(key, "torch") for key in ("fast_math", "matmul_precision", "buffer_reuse")]
    assert statuses == ["applied", "emulated", "overridden"]


@pytest.mark.slow
def test_attention_takes_the_kernel_that_is_named(tmp_path):
    source = """
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel
        def main():
            q = torch.randn(2, 2, 37, 32, generator=torch.Generator().manual_seed(0))
            math = torch.ops.aten._scaled_dot_product_attention_math(q, q, q)[0]
            return {"math": math, "chosen": torch.nn.functional.scaled_dot_product_attention(q, q, q)}
    """
    for kernel in ("math", "flash"):
        got = capture(tmp_path, function(tmp_path, source), f"attention={kernel}")
        assert same(got["chosen"], got["math"]) == (kernel == "math") and got.status("attention", "torch") == "applied"


@pytest.mark.medium
def test_bfx9_is_refused_without_its_hardware(cli, tmp_path):
    target = function(tmp_path, "import torch\ndef main(): return torch.ones(2, 2) @ torch.ones(2, 2)")
    cli("run", target, "--set", "matmul_precision=bfx9").refused("matmul_precision=bfx9 is unsupported in torch")
    cli("run", target, "-p", "fp16", "--set", "split_k=false").refused("cannot be combined", "fp16_accumulate=false")


@pytest.mark.slow
@pytest.mark.parametrize(
    "side",
    [
        "env.ZERO=120",
        # Without VNNI, oneDNN's 8-bit sums saturate.
        pytest.param("isa_onednn=avx2", marks=pytest.mark.skipif("_vnni" not in CPU, reason="needs VNNI")),
    ],
)
@pytest.mark.long
def test_a_quantised_convolution_is_the_origin(cli, tmp_path, side):
    source = """
        import os, torch
        def main():
            torch.manual_seed(0)
            torch.backends.quantized.engine = "onednn"
            conv = torch.ao.nn.quantized.Conv2d(32, 16, 3)
            conv.set_weight_bias(torch.quantize_per_tensor(torch.randint(-127, 128, (16, 32, 3, 3)) / 128, 1 / 128, 0, torch.qint8), None)
            conv.scale, conv.zero_point = 0.0625, int(os.environ.get("ZERO", 128))
            x = torch.quantize_per_tensor(torch.randint(256, (1, 32, 9, 9)) / 256, 1 / 256, 0, torch.quint8)
            y = conv(x)
            return y.dequantize()
    """
    origins = cli("explain", function(tmp_path, source), "-b", side, "--json", "-").json["origins"]
    assert (origins[0]["op"], origins[0]["source"]) == ("quantized.conv2d", "work.py:10")


@pytest.mark.slow
def test_tracing_two_ranks_changes_nothing(cli, tmp_path):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        torch.manual_seed(0)
        net, x = torch.nn.Linear(16, 1), torch.randn(2, 8, 16)
        model = torch.nn.parallel.DistributedDataParallel(net)
        model(x[dist.get_rank()]).square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        if dist.get_rank() == 0: torch.save(net.state_dict(), "final.pt")
        dist.destroy_process_group()
    """
    launcher = "torchrun --nnodes 1 --master-addr 127.0.0.1 --master-port 29619 --nproc-per-node 2"
    flags = "--trace", "--repeat", 1, "--collect", "final.pt", "--launcher", launcher, "-o", "two"
    done = cli("run", write(tmp_path, script), *flags, env={"GLOO_SOCKET_IFNAME": "lo"})
    manifest = json.loads((tmp_path / "two" / "manifest.json").read_text())
    assert done.code == 0 and manifest["trace"] and "changed the outputs" not in done.out


@pytest.mark.slow
def test_a_switch_that_the_workload_weakens_is_overridden(tmp_path):
    source = """
        import torch
        def main():
            torch.use_deterministic_algorithms(True, warn_only=True)
            torch.backends.mkldnn.matmul.fp32_precision = "bf16"
            torch.set_num_interop_threads(2)
            return torch.get_num_interop_threads()
    """
    got = capture(tmp_path, function(tmp_path, source), "-p", "deterministic")
    assert got.status("deterministic", "torch") == got.status("matmul_precision", "torch") == "overridden"
    assert got["output"] == 1 and got.status("single_stream", "torch") == "applied"


@pytest.mark.slow
@pytest.mark.long
def test_inductor(tmp_path):
    source = """
        import torch
        def chain(x):
            low = x.bfloat16()
            return {"fma": x * x + 0.1, "low": low * low + low}
        class Model(torch.nn.Module):
            forward = staticmethod(chain)
        def bare(): return chain(torch.arange(1, 4002) / 4099)
        def main(): return Model()(torch.arange(1, 4002) / 4099)
    """
    target = function(tmp_path, source)
    eager = capture(tmp_path, target, "fusion=false")
    assert eager.status("fusion", "torch") == "not-applicable"
    for name in (target, "work.py:bare"):
        compiled = capture(tmp_path, name, "compile=true")
        assert same(compiled["fma"], eager["fma"]) and not same(compiled["low"], eager["low"])
        assert compiled.status("compile", "torch") == "applied"
    tuned = capture(tmp_path, target, "compile=true", "-p", "no-fusion", "fast_math=true")
    assert not same(tuned["fma"], eager["fma"])
    assert {tuned.status(key, "torch") for key in ("fusion", "buffer_reuse", "fast_math")} == {"applied"}
    assert same(capture(tmp_path, target, "compile=true", "-p", "no-fusion")["low"], eager["low"])
