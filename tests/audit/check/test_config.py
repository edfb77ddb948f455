import contextlib
import datetime

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit.audit.check.config import Keys, find_config, load_config
from repro_audit.errors import AuditError

AUDIT = '[audits.a]\ntarget = "m.py:f"\n'


def load(folder, text, name="repro-audit.toml"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(folder / name)


@pytest.mark.parametrize(
    "text, phrases",
    [
        (AUDIT + "max_ulps = 1", ["audits.a.max_ulps", "Did you mean max_ulp"]),
        (AUDIT + "max_ulp = -1", ["audits.a", "max_ulp", "-1"]),
        (AUDIT + 'repeat = "2"', ["audits.a.repeat", "'2'"]),
        (AUDIT + "repeat = 0", ["audits.a.repeat"]),
        (AUDIT + "timeout = nan", ["audits.a.timeout"]),
        (AUDIT + 'device = "gpu"', ["audits.a.device", "cuda:N"]),
        (AUDIT + 'profile = "portabel"', ["audits.a.profile", "Did you mean portable"]),
        (AUDIT + "set = { thread = 1 }", ["audits.a.set", "threads"]),
        (AUDIT + 'tolerances = "absent.toml"', ["audits.a.tolerances", "absent.toml"]),
        (AUDIT + "tolerances = { y = { ulp = 1 } }", ["audits.a.tolerances", "'ulp'"]),
        (AUDIT + "any-class = true\nany_class = false", ["audits.a.any_class", "twice"]),
        (AUDIT + 'dtype = "flaot32"', ["audits.a", "float32"]),
        (AUDIT + 'ops = "sqrt"', ["audits.a", "one of target"]),
        (AUDIT + AUDIT.replace(".a]", ".A]"), ["a and A"]),
        ('[audits.a]\nprofile = "portable"', ["audits.a", "one of target"]),
        ('[audit.a]\ntarget = "m.py"', ["unknown key audit", "audits"]),
        ('[audits]\ntarget = "m.py"', ["audits.target", "table"]),
        ('[[audits]]\ntarget = "m.py"', ["audits cannot be"]),
        ('[audits."../up"]\ntarget = "m.py"', ["'../up'"]),
        ("", ["nothing to check"]),
        ("[audits.a", ["not valid TOML"]),
        ("a = " + "[" * 5000, ["not valid TOML"]),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_an_error_names_its_key(tmp_path, text, phrases):
    with pytest.raises(AuditError) as caught:
        load(tmp_path, text)
    assert all(phrase in str(caught.value) for phrase in ["repro-audit.toml", *phrases]), caught.value


def test_a_malformed_config_is_exit_2(project):
    project.write("pyproject.toml", '[tool.repro-audit.audits.a]\ntarget = "model.py:predict"\nprofle = "portable"\n')
    project.check().refused("pyproject.toml", "tool.repro-audit.audits.a.profle", "profile")


def test_layers_and_tolerances(tmp_path):
    (tmp_path / "t.toml").write_text("atol = 0.5\n[y]\nmax_ulp = 9\n")
    keys = 'profile = ["portable", "tf32"]\nset = { threads = 3, env.A = "b" }\nmax-ulp = 1\ntolerances = "t.toml"'
    audit = load(tmp_path, "\ufeff" + AUDIT + keys).audits["a"]
    assert [audit.settings[key] for key in ("threads", "env.A", "matmul_precision", "seed")] == [3, "b", "tf32", 0]
    assert audit.policy.rules.rule_for("x")[1].given() == {"max_ulp": 1, "atol": 0.5}
    assert audit.policy.rules.rule_for("y")[1].given() == {"max_ulp": 9}


def test_the_search_stops_at_the_repository_and_refuses_two_configs(tmp_path):
    (tmp_path / "repro-audit.toml").write_text(AUDIT)
    (inner := tmp_path / "inner").mkdir()
    (inner / "pyproject.toml").write_text("[tool.other]\n")
    assert find_config(inner) == tmp_path / "repro-audit.toml"
    (inner / ".git").mkdir()
    assert find_config(inner) is None
    (tmp_path / "pyproject.toml").write_text("[tool.repro-audit]\n")
    with pytest.raises(AuditError, match="both"):
        find_config(tmp_path)


WORDS = st.sampled_from(["", ".", "/", "\0", "a" * 5000, "m.py:f", "a:", "portable", "cuda:1", "float16", "*", "seed"])
KEYS = st.sampled_from([*Keys.__struct_fields__, "max_ulp", "atol", "allow_cast", "audits", "baselines"])
LEAVES = WORDS | st.text(max_size=8) | st.integers() | st.floats() | st.booleans() | st.just(datetime.date(2020, 1, 1))
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | WORDS, inner, max_size=3), max_leaves=4
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(keys=st.dictionaries(KEYS, VALUES, min_size=1, max_size=2), top=st.booleans())
@pytest.mark.medium
def test_any_table_loads_or_is_refused(tmp_path_factory, keys, top):
    table = {"audits": {"a": {"target": "m:f", **({} if top else keys)}}, **(keys if top else {})}
    # The command turns both into exit 2 with a message.
    with contextlib.suppress(AuditError, OSError):
        for audit in load(tmp_path_factory.getbasetemp(), tomli_w.dumps(table), "fuzz.toml").audits.values():
            assert audit.spec({}).target.kind in ("function", "script", "model", "exec", "suite")


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(at=st.integers(0, 80), cut=st.integers(0, 3), junk=st.binary(max_size=4))
def test_any_bytes_load_or_are_refused(tmp_path_factory, at, cut, junk):
    good = (AUDIT + 'profile = ["portable"]\nset = { threads = 2 }\natol = 1e-3\n').encode()
    with contextlib.suppress(AuditError):
        assert load(tmp_path_factory.getbasetemp(), good[:at] + junk + good[at + cut :], "fuzz.toml").audits
