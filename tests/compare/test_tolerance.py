import contextlib

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from repro_audit import AuditError, diff
from repro_audit.compare.tolerance import Rules, Tolerance

EXAMPLE = """
max_ulp = 4
allow-cast = true

["logits*"]
atol = 1e-5

[logits.exact]

["x[0]"]
int_tol = 1
allow_cast = false
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "tolerances.toml"

    def load(text, flags=None):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Rules.from_file(path, flags or Tolerance())

    return load


def test_the_last_matching_table_replaces_the_default(load):
    rules = load(EXAMPLE, Tolerance(max_ulp=2, rtol=0.5))
    assert rules.rule_for("other") == (None, Tolerance(max_ulp=2, rtol=0.5, allow_cast=True))
    assert rules.rule_for("logits.0") == ("logits*", Tolerance(atol=1e-5, allow_cast=True))
    assert rules.rule_for("logits.exact") == ("logits.exact", Tolerance(allow_cast=True))
    assert rules.rule_for("x[0]") == ("x[0]", Tolerance(int_tol=1))


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig")) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("atol = nan", "atol must be a finite number"),
        ("rtol = inf", "rtol must be a finite number"),
        ("[x]\nmax_scale_ulp = -1", r'\["x"\]: the tolerance max_scale_ulp'),
        ("max_ulp = 1.5", "whole number"),
        ("max_ulp = true", "whole number"),
        ("atol = '1e-5'", "finite number"),
        ("allow_cast = 0", "true or false"),
        ("max_ulps = 1", "Did you mean max_ulp"),
        ("max_ulp = 1\nmax-ulp = 2", "given twice"),
        ("[[x]]\natol = 1", "unknown tolerance 'x'"),
        ("atol = " + "9" * 400, "finite number"),
        ("[" + ".".join("x" * 500) + "]", "nested more than 100 deep"),
        ("atol = ", "not valid TOML"),
    ],
)
def test_refusals(load, text, phrase):
    with pytest.raises(AuditError, match=phrase):
        load(text)


KEYS = st.sampled_from([*Tolerance.__struct_fields__, "*", "x", "[", "[z-a]", ""]) | st.text(max_size=4)
VALUES = (
    st.integers() | st.floats() | st.booleans() | st.text(max_size=2) | st.dates() | st.lists(st.integers(), max_size=1)
)
TABLES = st.dictionaries(KEYS, st.recursive(VALUES, lambda inner: st.dictionaries(KEYS, inner, max_size=2)), max_size=2)
SPLICED = st.builds(
    lambda at, cut, text: EXAMPLE.encode()[:at] + text + EXAMPLE.encode()[at + cut :],
    st.integers(0, len(EXAMPLE)),
    st.integers(0, 5),
    st.binary(max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(TABLES.map(tomli_w.dumps) | SPLICED)
@pytest.mark.medium
def test_any_file_is_refused_or_usable(load, text):
    with contextlib.suppress(AuditError):
        glob, tolerance = load(text).rule_for("x")
        assert all(0 <= value < float("inf") for value in tolerance.given().values()), glob
        assert not diff([1.0, 1.0], [2.0, float("nan")], **tolerance.given()).passed
