"""Any file either loads, and then shows and exports, or is refused with an AuditError."""

import json

import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from repro_audit.errors import AuditError
from repro_audit.profiles.export.ascend import ascend_export
from repro_audit.profiles.export.python import python_export
from repro_audit.profiles.export.shell import shell_export
from repro_audit.profiles.export.sol import sol_export
from repro_audit.profiles.layers import layered_profile
from repro_audit.profiles.table import TABLE
from repro_audit.profiles.vendors.ascend_options import FUSION_FILE, GROUPS, MAPPED, PASSED_THROUGH
from repro_audit.registry import FRAMEWORKS
from repro_audit.report.views.profile import ShowView

fuzz = settings(max_examples=200, deadline=None, database=None, suppress_health_check=list(HealthCheck))

TEXT = st.text(max_size=8)
WORDS = st.sampled_from(["on", "off", "1", "0;1", "tf32", "avx2", "saturate", "FP16", "p.toml", "f.json", *GROUPS])
SCALARS = st.one_of(WORDS, st.booleans(), st.integers(0, 2), st.integers(), st.floats(), TEXT)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2))
NAMES = st.sampled_from(["ALL", "APass", "fusion", "PYTHONPATH", "XLA_FLAGS", "A_TOKEN", *GROUPS, *PASSED_THROUGH])
KEYS = st.one_of(
    st.sampled_from([*TABLE, "extends", "description"]),
    st.builds("{}.{}".format, st.sampled_from(["env", "passes", "ascend", "ascend.passes"]), NAMES | TEXT),
)
OPTIONS = st.sampled_from([*MAPPED, FUSION_FILE, "Switch", *(row.option for row in PASSED_THROUGH.values())])
SWITCHES = st.dictionaries(st.sampled_from(GROUPS), st.dictionaries(NAMES | TEXT, WORDS | VALUES, max_size=2) | VALUES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def load_and_use(path, content):
    path.write_bytes(content)
    try:
        profile = layered_profile([str(path)])
    except AuditError:
        return
    ShowView().document(profile, True)
    shell_export(profile.settings, profile.name).encode()
    snippets = [python_export(framework, profile.settings, profile.name) for framework in FRAMEWORKS]
    snippets += [sol_export(profile.settings, "p", "torch"), *ascend_export(profile.settings, "p", "torch").values()]
    for snippet in snippets:
        compile(snippet.encode(), "export", "exec")


@fuzz
@given(st.dictionaries(KEYS, SCALARS | VALUES, min_size=1, max_size=2))
def test_profiles(folder, table):
    load_and_use(folder / "p.toml", tomli_w.dumps(table).encode())


@fuzz
@given(st.dictionaries(OPTIONS, st.none() | SCALARS | VALUES, max_size=2) | st.fixed_dictionaries({"Switch": SWITCHES}))
def test_ascend_files(folder, content):
    load_and_use(folder / "f.json", json.dumps(content).encode())


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("p.toml", b'extends = ["tf32"]\nthreads = 2\n[env]\nA = "b"\n[ascend]\nhostInputIndexes = "0;1"\n'),
        ("f.cfg", b'{"Switch": {"GraphFusion": {"ALL": "off", "A": "on"}, "UBFusion": {}}}'),
    ],
    ids=["toml", "cfg"],
)
@fuzz
@given(start=st.integers(0, 80), length=st.integers(0, 8), patch=st.binary(max_size=4))
def test_damaged_files(folder, name, whole, start, length, patch):
    load_and_use(folder / name, whole[:start] + patch + whole[start + length :])
