import json
import sys
from unittest import mock

import pytest

from repro_audit.errors import AuditError
from repro_audit.profiles.export.ascend import ascend_export
from repro_audit.profiles.layers import layered

DATATYPES = {
    "FP32": "float32",
    "FP16": "float16",
    "DOUBLE": "float64",
    "HIF8": "hifloat8",
    "FP8E5M2": "float8_e5m2",
    "FP8E4M3FN": "float8_e4m3fn",
    **{name: name.lower() for name in ("UINT8", "INT8", "UINT16", "INT16", "UINT32", "INT32", "UINT64", "INT64")},
}


@pytest.fixture
def load(tmp_path):
    def load(content, *assignments, name="fusion_switch.cfg"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return layered([name], assignments, tmp_path)

    return load


def exported(settings, name):
    return json.loads(ascend_export(settings, "p", "tensorflow")[name])


def test_switches_become_fusion_and_passes(load):
    groups = {"GraphFusion": {"ALL": "off", "APass": "on"}, "UBFusion": {"BPass": "OFF", "ALL": "off"}}
    assert load({"Switch": groups}) == {
        "fusion": False,
        "passes.APass": True,
        "ascend.passes.APass": "GraphFusion",
        "passes.BPass": False,
        "ascend.passes.BPass": "UBFusion",
    }


@pytest.mark.parametrize("graph", [{}, {"ALL": "on"}, {"ALL": "off"}])
@pytest.mark.parametrize("ub", [{}, {"ALL": "on"}, {"ALL": "off"}])
def test_switches_survive_a_round_trip(load, graph, ub):
    content = {"Switch": {"GraphFusion": {**graph, "APass": "off"}, "UBFusion": {**ub, "BPass": "on"}}}
    settings = load(content)
    assert settings.get("fusion") == {"on": True, "off": False}.get(graph.get("ALL"))
    assert exported(settings, "fusion_switch.cfg") == content


def test_a_later_fusion_setting_decides_both_groups(load):
    settings = load({"Switch": {"GraphFusion": {"ALL": "on"}, "UBFusion": {"ALL": "off"}}}, "fusion=true")
    assert exported(settings, "fusion_switch.cfg")["Switch"]["UBFusion"] == {"ALL": "on"}


def test_every_option_survives_a_round_trip(load):
    load({"Switch": {"GraphFusion": {"ALL": "off"}}})
    options = {
        "ge.deterministic": "1",
        "ge.enableSingleStream": "false",
        "ge.bufferOptimize": "l2_optimize",
        "ge.outputDatatype": "HIF8",
        "ge.fusionSwitchFile": "./fusion_switch.cfg",
        "ge.constLifecycle": "graph",
        "ge.graphRunMode": "0",
        "ge.exec.deviceId": "-1",
        "ge.session_device_id": "3",
        "ge.exec.rankTableFile": "./cluster/ranks.json",
        "ge.exec.rankId": "0",
        "ge.exec.frozenInputIndexes": "0,4096,4;1,8192,2",
        "ge.exec.hostInputIndexes": "2;4",
        "ge.socVersion": "Ascend950PR_1234",
    }
    settings = load(options, name="options.json")
    ours = {"deterministic": True, "single_stream": False, "buffer_reuse": True, "output_dtype": "hifloat8"}
    assert settings.items() >= {**ours, "fusion": False, "ascend.deviceId": "-1"}.items()
    levels = exported(settings, "ge_options.json")
    assert {name: text for level in levels.values() for name, text in level.items()} == options
    assert set(levels["session"]) == {"ge.session_device_id", "ge.outputDatatype"}
    assert set(levels["graph"]) == {"ge.enableSingleStream", "ge.exec.frozenInputIndexes", "ge.exec.hostInputIndexes"}
    assert load(levels, name="levels.json") == settings


def test_an_option_at_a_level_where_it_has_no_effect_is_refused(load):
    with pytest.raises(AuditError, match="no effect at the graph level"):
        load({"graph": {"ge.deterministic": "1"}})
    with pytest.raises(AuditError, match="two levels"):
        load({"session": {"ge.outputDatatype": "FP16"}, "graph": {"ge.outputDatatype": "FP32"}})


@pytest.mark.parametrize(("theirs", "ours"), DATATYPES.items())
def test_output_datatypes(load, theirs, ours):
    assert load({"ge.outputDatatype": theirs}) == {"output_dtype": ours}
    assert exported({"output_dtype": ours}, "ge_options.json") == {"session": {"ge.outputDatatype": theirs}}


def test_json_numbers_and_booleans_are_taken_and_l1_is_off(load):
    options = {"ge.deterministic": 1, "ge.enableSingleStream": True, "ge.bufferOptimize": "l1_optimize"}
    assert load(options) == {"deterministic": True, "single_stream": True, "buffer_reuse": False}


@pytest.mark.parametrize("spelling", ["deviceId", "exec.deviceId", "ge.exec.deviceId", '"ge.exec.deviceId"'])
def test_the_table_takes_an_option_with_or_without_its_prefix(load, spelling):
    assert load(f"[ascend]\n{spelling} = 2", name="p.toml") == {"ascend.deviceId": "2"}


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ([], "has to be a JSON object"),
        ({"threads": 1}, "neither"),
        ({"GraphFusion": {}}, 'holds "Switch"'),
        ({"Switch": {}, "ge.deterministic": "1"}, "nothing else"),
        ({"Switch": {"UbFusion": {}}}, "Did you mean UBFusion"),
        ({"Switch": {"UBFusion": ["A"]}}, "has to be a JSON object"),
        ({"Switch": {"UBFusion": {"A": "of"}}}, "Did you mean off?"),
        ({"Switch": {"UBFusion": {"all": "off"}}}, 'Write "ALL"'),
        ({"Switch": {"UBFusion": {"A ": "off"}}}, "no spaces"),
        ({"Switch": {"UBFusion": {"A": "off"}, "GraphFusion": {"A": "on"}}}, "in both"),
        ('{"Switch": {"UBFusion": {"A": "off", "A": "on"}}}', "given twice"),
        ('{"Switch": {"UBFusion": {"A": "off",}}}', "not valid JSON"),
        ({"ge.determinstic": "1"}, "Did you mean ge.deterministic"),
        ({"ge.deterministic": "2"}, "Choose from: 0, 1"),
        ({"ge.deterministic": None}, "not null"),
        ({"ge.outputDatatype": "BF16"}, "unknown value"),
        ({"ge.fusionSwitchFile": "my file.cfg"}, "letters, digits"),
        ({"ge.fusionSwitchFile": "gone.cfg"}, "not there"),
        ({"ge.fusionSwitchFile": "fusion_switch.cfg"}, 'holds "Switch"'),
    ],
)
def test_a_bad_file_is_named_with_the_reason(load, content, phrase):
    with pytest.raises(AuditError, match=r"fusion_switch\.cfg") as caught:
        load(content)
    assert phrase in str(caught.value)


@pytest.mark.parametrize(
    ("entries", "phrase"),
    [
        ("socversion=Ascend910B1", "Did you mean socVersion?"),
        ("socVersion=910B1", "Ascend and then"),
        ("constLifecycle=model", "session or graph"),
        ("graphRunMode=2", "(training)"),
        ("deviceId=-2", "from -1"),
        ("session_device_id=-1", "from 0"),
        ("rankTableFile=ranks/", "a file's path"),
        ("rankTableFile=r.json rankId=-1", "from 0"),
        ("hostInputIndexes=0,1", "input indexes"),
        ("hostInputIndexes=1;1", "twice"),
        ("frozenInputIndexes=0,0x10,4", "decimal"),
        ("passes.A=Graph", "GraphFusion"),
        ("ge.deterministic=1", "the setting deterministic"),
        ("fusionSwitchFile=f.cfg", "in extends"),
        ("rankId=0", "needs ascend.rankTableFile"),
        ("deviceId=-1 graphRunMode=1", "online inference"),
        ("frozenInputIndexes=0,64,4;2,68,4 hostInputIndexes=4;2", "input 2 is in both"),
    ],
)
def test_the_rules_of_the_table(entries, phrase):
    with pytest.raises(AuditError) as caught:
        layered([], [f"ascend.{entry}" for entry in entries.split()])
    assert phrase in str(caught.value)


def test_rules_between_options_hold_for_the_layered_result(load):
    assert load({"ge.exec.rankId": "1"}, "ascend.rankTableFile=r.json")["ascend.rankId"] == "1"
    with pytest.raises(AuditError, match="needs an Ascend 950"):
        load({"ge.socVersion": "Ascend910B1"}, "output_dtype=hif8")


def test_what_ascend_has_no_option_for_is_named():
    given = "output_dtype=bf16 threads=2 passes.ConvBNFusion=off passes.B=on ascend.passes.B=UBFusion passes.C=on"
    settings = layered(["no-fusion"], [*given.split(), "ascend.socVersion=Ascend950DT_1"])
    setup = ascend_export(settings, "p", "tensorflow")["ascend_setup.py"]
    named = {line.split()[3] for line in setup.splitlines() if line.startswith("# Left out:")}
    assert named == {"output_dtype=bfloat16", "threads=2", "passes.ConvBNFusion=false", "passes.B=true"}
    assert "C is taken for a graph fusion" in setup
    assert exported(settings, "fusion_switch.cfg") == {"Switch": {"GraphFusion": {"ALL": "off", "C": "on"}}}


@pytest.mark.parametrize(("overflow", "mode"), [("saturate", 0), ("inf-nan", 1)])
def test_tensorflow_sets_options_then_opens_the_device_then_sets_the_mode(monkeypatch, overflow, mode):
    npu, at_open = mock.Mock(), []
    npu.open.side_effect = lambda: at_open.append(npu.global_options.return_value.deterministic) or mock.DEFAULT
    monkeypatch.setitem(sys.modules, "npu_device", npu)
    exec(ascend_export({"overflow": overflow, "deterministic": True}, "p", "tensorflow")["ascend_setup.py"], {})
    assert at_open == [1]
    assert npu.mock_calls[-1] == mock.call.npu_device.set_device_sat_mode(mode)


def test_torch_saturates_through_both_variables():
    modules = {name: mock.Mock() for name in ("torch", "torch_npu", "torchair")}
    settings = {"overflow": "saturate", "deterministic": True, "single_stream": True, "fusion": False}
    scope = {}
    with mock.patch.dict(sys.modules, modules), mock.patch.dict("os.environ") as environment:
        exec(ascend_export(settings, "p", "torch")["ascend_setup.py"], scope)
        assert (environment["INF_NAN_MODE_ENABLE"], environment["INF_NAN_MODE_FORCE_DISABLE"]) == ("0", "1")
    modules["torch"].use_deterministic_algorithms.assert_called_once_with(True)
    assert scope["config"].ge_config.enable_single_stream is True
    assert scope["config"].fusion_config.fusion_switch_file == "./fusion_switch.cfg"
