import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from repro_audit import AuditError, diff
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.storage.capture import write_manifest
from repro_audit.storage.values import as_tensor
from repro_audit.storage.writer import TensorWriter
from tests.support import write

SQRT = [Path(__file__).parents[2] / "examples" / f"{vendor}.raw" for vendor in ("amd", "intel")]
X = np.linspace(1, 2, 500, dtype=np.float32)
NEAR = np.nextafter(X, np.float32(9))


@pytest.fixture
def capture(tmp_path):
    def write(name, tensors, inputs=None, digests_only=False, kind="function", **fields):
        folder = tmp_path / name
        folder.mkdir()
        for subfolder, values in (("tensors", tensors), ("inputs", inputs or {})):
            writer = TensorWriter(folder, subfolder)
            fields[subfolder] = [writer.add(key, as_tensor(value)) for key, value in values.items()]
        for entry in fields["tensors"] if digests_only else ():
            entry.file = None
        write_manifest(folder, Manifest(format=1, tool="0", target=Target(kind), **fields))
        return folder

    return write


@pytest.mark.medium
def test_the_sqrt_tables(cli):
    run = cli("diff", *SQRT, env={"COLUMNS": "80"})
    assert run.code == 1
    assert run.out.startswith("DIFFERENT: 46 of 100")
    assert re.search(r"matches +54\nmismatches +46", run.out)
    assert re.search(r"1 +33 .*\n +2 +12 .*\n +3 +1 ", run.out)
    assert "float32 was assumed" in " ".join(run.out.split())
    a, b = (np.fromfile(path, np.float32) for path in SQRT)
    rows = re.findall(r"^ *(\d+) +(\d\.\d+) +(\d+\.\d+) +(\d)$", run.out, re.MULTILINE)
    assert [(int(at), np.float32(x), np.float32(y)) for at, x, y, _ in rows] == [
        (at, a[at], b[at]) for at in np.flatnonzero(a != b)
    ]
    assert len(rows) == 46
    assert cli("diff", *SQRT, "--max-ulp", 2).code == 1
    suggested = re.findall(r"^  (--.*)$", run.out, re.MULTILINE)
    assert suggested[0] == "--max-ulp 3"
    assert [cli("diff", *SQRT, *line.split()).code for line in suggested] == [0] * 4


def test_the_json_fields(cli):
    data = cli("diff", *SQRT, "--max-ulp", 3, "--json", "-").json
    (tensor,) = data["tensors"]
    assert (data["schema"], data["verdict"], data["hints"][0]["kind"]) == (1, "within-tolerance", "rounding-noise")
    expected = {"dtype": "float32", "elements": 100, "mismatches": 46, "max_ulp": 3, "max_abs": 2.0**-19}
    assert {key: tensor[key] for key in expected} == expected
    assert tensor["rows"][1] == {"index": 4, "a": 2.0, "b": 2 - 2.0**-23, "ulp": 1, "passes": True}


def test_rows_are_cut_at_50_and_non_finite_values_are_strings(cli, tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", np.float32([np.nan, -np.inf, *NEAR[2:]]))
    assert "450 more (--all" in cli("diff", "a.npy", "b.npy").out
    rows = cli("diff", "a.npy", "b.npy", "--all", "--json", "-").json["tensors"][0]["rows"]
    assert (len(rows), rows[0]["b"], rows[1]["b"], rows[1]["ulp"]) == (500, "nan", "-inf", None)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--atol", "nan"], "atol must be a finite number"),
        (["--max-ulp", "-1"], "max_ulp must be a whole number"),
        (["--rename", "x"], "OLD=NEW"),
        (["--tolerances", "none.toml"], "none.toml"),
        (["--only", "nothing"], "no tensor to compare"),
        (["missing.raw"], "missing.raw"),
    ],
)
def test_refusals(cli, flags, phrase):
    cli("diff", *SQRT, *flags).refused(phrase)


def test_one_input_is_refused(cli):
    cli("diff", SQRT[0]).refused("two or more")


def test_captures_lead_with_inputs_then_setup_then_the_worst_tensor(cli, capture, tmp_path):
    a = capture("a", {"near": X, "far": X, "same": X}, {"x": X}, requested={"threads": 1}, environment={"cpu": "P"})
    b = capture(
        "b", {"near": NEAR, "far": X * 2, "same": X}, {"x": NEAR}, requested={"threads": 2}, environment={"cpu": "Q"},
        unstable=["far"],
    )  # fmt: skip
    run = cli("diff", a, b, "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
    order = r"2 of 3 tensors.*\nThe inputs differ: x.*B is not repeatable.*threads +1 +2.*cpu +P +Q.*\nfar .*\nnear "
    assert run.code == 1
    assert re.search(order, run.out, re.DOTALL), run
    failed = {
        case.get("name"): case.find("failure") is not None
        for case in ElementTree.parse(tmp_path / "r.xml").iter("testcase")
    }
    assert failed == {"near": True, "far": True, "same": False}
    assert (tmp_path / "r.html").read_text().count("Share of elements that differ") >= 2
    assert diff(a, b).to_dict()["settings"] == [{"key": "threads", "a": 1, "b": 2}]


def test_the_suite_report_is_short_and_names_every_op_that_moved(cli, capture):
    names = [f"{side}.op{op}.float{bits}" for side in ("torch", "numpy") for op in range(70) for bits in (16, 32, 64)]
    a = capture("a", dict.fromkeys(names, X), kind="suite")
    b = capture("b", {name: NEAR if name.startswith("torch") else X for name in names}, kind="suite")
    out = cli("diff", a.name, b.name, env={"COLUMNS": "80"}).out
    assert len(out.splitlines()) < 60
    assert max(map(len, out.splitlines())) <= 80
    assert {f"op{op}" for op in range(70)} <= set(re.findall(r"\w+", out))
    assert "numpy: none of 70 ops" in out


@pytest.mark.parametrize("other", [{"x": X}, {"x": NEAR}, {"x": X[:3]}, {"y": X}])
@pytest.mark.parametrize("twice", [False, True])
def test_a_damaged_tensor_is_trouble_whatever_it_is_compared_with(capture, other, twice):
    a, b = capture("a", {"x": X}), capture("b", other)
    (X + 1).tofile(a / "tensors" / "x.raw")
    for sides in [(a, a), (a, a, a), (b, b, a)] if twice else [(a, b), (b, a)]:
        with pytest.raises(AuditError, match="damaged"):
            diff(*sides)


def test_damage_late_in_a_large_tensor_is_exit_2(cli, capture):
    large = np.arange(900_000, dtype=np.float32)
    a, b = capture("a", {"x": large}), capture("b", {"x": large + 1})
    with open(b / "tensors" / "x.raw", "r+b") as file:
        file.seek(-1, 2)
        file.write(b"\0")
    cli("diff", a, b, "--atol", 1e9).refused("damaged")


def test_a_digest_can_only_be_identical_or_different(capture):
    baseline = capture("baseline", {"x": X}, digests_only=True)
    assert diff(baseline, {"x": X}).verdict == "identical"
    for other in (NEAR, X[::-1], X.view(np.int32)):
        result = diff(baseline, {"x": other}, max_ulp=10**9, allow_cast=True)
        assert (result.verdict, result.tensors[0].problem) == ("different", "digest")
        assert "only a digest" in str(result)


def test_three_or_more_are_grouped(cli, tmp_path):
    for name, values in {"a": NEAR, "b": X, "c": X, "d": X * 2}.items():
        np.save(tmp_path / f"{name}.npy", values)
    files = ["a.npy", "b.npy", "c.npy", "d.npy"]
    data = cli("diff", *files, "--json", "-").json
    assert (data["verdict"], data["groups"]) == ("different", [["b.npy", "c.npy"], ["a.npy"], ["d.npy"]])
    assert [(tensor["input"], tensor["max_ulp"]) for tensor in data["tensors"]] == [("a.npy", 1), ("d.npy", 2**23)]
    run = cli("diff", *files)
    assert (run.code, "d.npy (B) against b.npy (A)" in run.out) == (1, True)
    assert cli("diff", *files[:3], "--max-ulp", 1).out.startswith("WITHIN TOLERANCE: all 3")
    assert cli("diff", "b.npy", "c.npy", "b.npy").code == 0


@pytest.mark.medium
def test_a_workloads_one_unnamed_result_pairs_with_a_named_one(tmp_path, cli):
    write(tmp_path, "def bare(): return 1.0\ndef named(): return {'logits': 1.5}\ndef renamed(): return {'y': 1.5}")
    for name in ("bare", "named", "renamed"):
        assert cli("run", f"work.py:{name}", "-o", name).code == 0
    (tensor,) = cli("diff", "bare", "named", "--json", "-").json["tensors"]
    assert (tensor["name"], tensor["max_abs"]) == ("logits", 0.5)
    assert cli("diff", "named", "renamed").code == 1
