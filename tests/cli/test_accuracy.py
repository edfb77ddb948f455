import json
import platform
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.conftest import ROOT

FUNCTIONS = """
import ctypes, os, time
import numpy as np

def root(x):
    return np.sqrt(x.astype(np.float32)).astype(x.dtype)

def one_wrong(x):
    y = np.sqrt(x)
    y.view(np.uint32)[x == 2.25] += 3
    return y

def wide(x):
    return np.sqrt(x.astype(np.float64))

def running_total(x):
    return np.cumsum(x)[-1]

def logf(x):
    function = ctypes.CDLL("libm.so.6").logf
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return np.array([*map(function, x.tolist())], np.float32)

def method(x):
    return x.double().sqrt().float()

def raises(x):
    raise ValueError("not today")

def short(x):
    return x[1:]

def nothing(x):
    pass

def dies(x):
    os._exit(3)

def hangs(x):
    time.sleep(60)
"""


@pytest.fixture
def accuracy(cli, tmp_path):
    (tmp_path / "my.py").write_text(FUNCTIONS)
    np.arange(100, dtype=np.float32).tofile(tmp_path / "x.raw")
    np.arange(99, dtype=np.float32).tofile(tmp_path / "short.raw")
    np.save(tmp_path / "wide.npy", np.ones((10, 20), np.float32))
    np.save(tmp_path / "tall.npy", np.ones((20, 10), np.float32))
    return lambda line, *more: cli("accuracy", *line.split(), *more)


def only(finished):
    (result,) = finished.json["results"]
    return result


@pytest.mark.parametrize(("vendor", "expected"), [("intel", (2.137, 13, 56)), ("amd", (1.569, 30, 39))])
def test_the_intel_and_amd_square_roots(accuracy, vendor, expected):
    result = only(accuracy("--reference sqrt --inputs x.raw --json - --outputs", ROOT / "examples" / f"{vendor}.raw"))
    assert (round(result["max_error"], 3), float.fromhex(result["worst_input"]), result["misrounded"]) == expected
    assert (result["op"], result["dtype"], result["inputs"]) == ("sqrt", "float32", 100)


def test_a_dump_is_measured_in_the_format_of_its_outputs(accuracy, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100))
    np.save(tmp_path / "y.npy", np.sqrt(np.arange(100)).astype(np.float16))
    result = only(accuracy("--reference sqrt --inputs x.npy --outputs y.npy --json -"))
    assert (result["dtype"], result["misrounded"]) == ("float16", 0) and 0.4 < result["max_error"] < 0.5


def test_a_dumped_product_is_measured_in_scale_ulps(accuracy, tmp_path):
    np.save(tmp_path / "y.npy", np.full((10, 10), 20 + 3 * 2**-19, np.float32))
    result = only(accuracy("--reference matmul --inputs wide.npy --inputs tall.npy --outputs y.npy --json -"))
    assert (result["max_error"], result["unit"]) == (3, "scale ULP")


def test_numpys_sqrt_is_correctly_rounded_in_every_format(accuracy):
    done = accuracy("sqrt --framework numpy --dtype f64,f32,f16,bf16,fp8e4m3fn --max-error 0.5 --json -")
    assert (done.code, done.json["verdict"]) == (0, "within-limit")
    assert [(each["inputs"], each["exhaustive"]) for each in done.json["results"][2:]] == [
        (65536, True),
        (65536, True),
        (256, True),
    ]
    assert not any(each["misrounded"] for each in done.json["results"])


def test_exhaustive_finds_one_wrong_output_and_every_report_says_so(accuracy, tmp_path):
    done = accuracy(
        "my.py:one_wrong --reference sqrt --exhaustive --range 1 4 --max-error 2.9"
        " --json a.json --junit a.xml --markdown a.md --html a.html"
    )
    assert done.code == 1 and done.out.startswith("OVER THE LIMIT"), done
    (result,) = json.loads((tmp_path / "a.json").read_text())["results"]
    assert (result["inputs"], result["misrounded"], result["max_error"]) == (2**24 + 1, 1, 3)
    assert result["worst_input"] == "0x1.2p+1"
    assert len(ElementTree.parse(tmp_path / "a.xml").findall(".//failure")) == 1
    assert "3.000" in (tmp_path / "a.md").read_text()
    assert 'class="plot"' in (tmp_path / "a.html").read_text()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc" or platform.libc_ver()[1] >= "2.43", reason="another logf")
def test_glibcs_logf_has_its_stated_maximum(accuracy):
    result = only(accuracy("my.py:logf --reference log --exhaustive --range 0x1.04p+0 0x1.08p+0 --json -"))
    assert (round(result["max_error"], 3), result["worst_input"]) == (0.818, "0x1.060106p+0")


def test_the_profile_reaches_the_op_and_not_the_reference(accuracy):
    line = "sqrt --framework numpy --set flush_denormals=true --exhaustive --range 0 1e-42 --max-error 1 --json -"
    done = accuracy(line)
    assert (done.code, only(done)["flushed"], only(done)["inputs"]) == (1, 713, 715)
    assert accuracy(line, "--allow", "flushed").code == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs RSQRTPS")
def test_an_emulated_setting_reaches_numpys_ops(accuracy):
    assert 1 < only(accuracy("sqrt --framework numpy --set approx_sqrt=true --range 1 4 --json -"))["max_error"] < 6


def test_a_result_in_another_dtype_is_converted_and_noted(accuracy):
    done = accuracy("my.py:wide --reference sqrt --samples 1000 --json -")
    assert only(done)["misrounded"] == 0 and "gave float64" in done.json["notes"][0]


def test_a_running_total_is_worse_than_a_pairwise_sum(accuracy):
    pairwise = only(accuracy("sum --framework numpy --json -"))
    running = only(accuracy("my.py:running_total --reference sum --json -"))
    assert pairwise["unit"] == "scale ULP" and pairwise["max_error"] < running["max_error"]


@pytest.mark.medium
def test_a_function_gets_the_tensors_of_the_framework_named(accuracy):
    result = only(accuracy("my.py:method --reference sqrt --framework torch --samples 1000 --json -"))
    assert (result["framework"], result["misrounded"]) == ("torch", 0)


@pytest.mark.slow
def test_the_default_table_has_every_elementwise_op_in_every_framework(accuracy):
    done = accuracy("--samples 2000 --json -")
    results = {(each["framework"], each["op"]): each for each in done.json["results"]}
    assert len(results) > 90 and not done.json["skipped"]
    for framework in ("numpy", "torch", "tensorflow", "onnx", "jax"):
        assert all(0.45 < results[framework, op]["max_error"] < 6 for op in ("sqrt", "exp", "log", "sin"))
    assert results["tensorflow", "sqrt"]["flushed"] > 0 == results["numpy", "sqrt"]["flushed"]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("sqr", "Did you mean sqrt"),
        ("softmax", "no exact reference"),
        ("erf --framework numpy", "has it for torch"),
        ("sqrt --range 2 1", "holds no float32 value"),
        ("sqrt --range 1.00000001 1.00000002", "holds no float32 value"),
        ("sqrt --max-error nan", "not a number"),
        ("sqrt --dtype float64 --exhaustive", "the limit is 2^32"),
        ("pow --exhaustive", "pairs"),
        ("sqrt --dtype int8", "real float format"),
        ("sqrt --framework torch --dtype hifloat8", "does not run in hifloat8"),
        ("sum --exhaustive", "fixed inputs"),
        ("my.py:root", "needs a reference"),
        ("sqrt --reference sqrt", "need none"),
        ("my.py:root --reference sqr", "Did you mean sqrt"),
        ("my.py:rot --reference sqrt", "Did you mean root"),
        ("my.py:raises --reference sqrt", "ValueError: not today"),
        ("my.py:short --reference sqrt", "floats was expected"),
        ("my.py:nothing --reference sqrt", "returned a NoneType"),
        ("my.py:dies --reference sqrt", "exit code 3"),
        ("my.py:hangs --reference sqrt --timeout 1", "--timeout 1"),
        ("--reference sqrt --inputs x.raw", "--outputs FILE"),
        ("--reference sqrt --inputs x.raw --outputs short.raw", "short.raw"),
        ("--reference sqrt --inputs wide.npy --outputs tall.npy", "one output for each input"),
        ("--reference pow --inputs x.raw --outputs x.raw", "takes 2 operands"),
        ("--reference dot --inputs x.raw --inputs short.raw --outputs x.raw", "have no product"),
        ("--reference sqrt --inputs x.raw --outputs x.raw -p fp16", "--profile does not apply"),
    ],
)
@pytest.mark.medium
def test_trouble_is_exit_2_with_the_reason(accuracy, line, phrase):
    accuracy(line).refused(phrase)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs RSQRTPS")
@pytest.mark.medium
def test_diff_of_two_suite_captures_says_which_side_is_closer(cli):
    for folder, approximate in (("rough", "true"), ("exact", "false")):
        line = f"run --framework numpy --ops sqrt_table.float32 --repeat 1 --set approx_sqrt={approximate} -o {folder}"
        assert cli(*line.split()).code == 0
    (closer,) = cli("diff", "rough", "exact", "--json", "-").json["closer"]
    assert (closer["name"], closer["side"], closer["b"]["misrounded"]) == ("numpy.sqrt_table.float32", "b", 0)
    assert "A in 1, B in 0" in cli("diff", "exact", "rough").out
