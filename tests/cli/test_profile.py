import json

import pytest

from repro_audit.cli.main import exit_code

SECRETS = '[env]\nHF_TOKEN = "hunter2hunter2"\nINDEX = "https://me:hunter2@example.invalid/"\n'


@pytest.fixture
def profile(tmp_path, monkeypatch, capsys):
    """Runs `repro-audit profile` in this process, and gives its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)
    return lambda line: (exit_code(["profile", *line.split()]), "".join(capsys.readouterr()))


def test_list(profile):
    assert "Touches nothing" in profile("list")[1]
    assert "isa_openblas" in profile("list --all")[1]
    listed = {entry["name"]: entry for entry in json.loads(profile("list --json -")[1])["profiles"]}
    assert [(row["key"], row["value"]) for row in listed["saturate"]["settings"]] == [("overflow", "saturate")]


def test_show_gives_each_value_with_its_origin(profile):
    rows = json.loads(profile("show portable tf32 --set threads=2 --json -")[1])["settings"]
    found = {row["key"]: (row["value"], row["origin"]) for row in rows}
    assert found["seed"] == (0, "deterministic")
    assert found["conv_precision"] == ("tf32", "tf32")
    assert found["threads"] == (2, "--set")
    assert "MKL_CBWR=COMPATIBLE" in profile("show -p portable --all")[1]


@pytest.mark.parametrize(
    "line",
    ["show", "show --all", "show --json -", *(f"export --to {to}" for to in ("torch", "shell", "sol", "ascend"))],
)
def test_secrets_are_never_printed(profile, tmp_path, line):
    (tmp_path / "p.toml").write_text(SECRETS)
    code, text = profile(f"{line} p.toml --set env.MY_PASSWORD=hunter2")
    assert code == 0
    assert "HF_TOKEN" in text and "hunter2" not in text


def test_ascend_files_are_written_load_again_and_are_not_replaced(profile, tmp_path):
    assert profile("export no-fusion --set deterministic=on --to ascend -o npu")[0] == 0
    rows = json.loads(profile("show npu/ge_options.json --json -")[1])["settings"]
    assert {row["key"]: row["value"] for row in rows} == {"deterministic": True, "buffer_reuse": False, "fusion": False}
    written = {path: path.read_text() for path in (tmp_path / "npu").iterdir()}
    printed = profile("export no-fusion --set deterministic=on --to ascend")[1]
    assert len(written) == 3 and all(text in printed for text in written.values())
    code, text = profile("export performance --to ascend -o npu")
    assert code == 2 and "--force" in text
    assert all(path.read_text() == text for path, text in written.items())
    assert profile("export performance --to ascend -o npu --force")[0] == 0
    assert '"ALL": "on"' in (tmp_path / "npu" / "fusion_switch.cfg").read_text()


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("show", "name a profile"),
        ("show determinstic", "Did you mean deterministic?"),
        ("show tf32 -p fp16", "order"),
        ("show f.cfg --json f.cfg", "overwrite an input"),
        ("export tf32", "--to"),
        ("export tf32 --to mxnet", "tensorflow"),
        ("export tf32 --to torch --framework onnx", "disagree"),
        ("export tf32 --to ascend --framework numpy", "adapters"),
        ("export tf32 --to shell -o .", "is a folder"),
        ("export tf32 --to ascend -o f.cfg", "is a file"),
    ],
)
def test_bad_usage(profile, tmp_path, line, phrase):
    (tmp_path / "f.cfg").write_text('{"Switch": {}}')
    code, text = profile(line)
    assert code == 2
    assert phrase in text


def test_run_takes_a_fusion_switch_file_and_reports_ascends_own_passes(cli, tmp_path):
    groups = {"GraphFusion": {"ALL": "off", "SoftmaxFusionPass": "on"}, "UBFusion": {"ALL": "on"}}
    (tmp_path / "fusion_switch.cfg").write_text(json.dumps({"Switch": groups}))
    layers = ["-p", "fusion_switch.cfg", "--set", "ascend.deviceId=0"]
    run = cli("run", "--framework", "onnx", "--ops", "sqrt*", *layers, "--repeat", 1, "--json", "-").json
    statuses = {(row["key"], row["status"]) for row in run["settings"] if row["framework"] != "numpy"}
    assert statuses >= {("fusion", "applied"), ("passes.SoftmaxFusionPass", "not-applicable")}
    assert ("ascend.deviceId", "not-applicable") in statuses
