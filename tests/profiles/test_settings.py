from pathlib import Path

import pytest

from repro_audit.errors import AuditError
from repro_audit.profiles.secrets import HIDDEN, scrubbed, shown_settings
from repro_audit.profiles.settings import checked
from repro_audit.profiles.settings_page import COMMAND, settings_page
from repro_audit.profiles.table import TABLE
from repro_audit.profiles.variables import environment_for, variables_hold


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("deterministic", " Yes ", True),
        ("fusion", 0, False),
        ("passes.ConvBNFusion", "off", False),
        ("seed", "4294967295", 2**32 - 1),
        ("threads", 1, 1),
        ("isa", "AVX2", "avx2"),
        ("autocast", False, "off"),
        ("autocast", "fp16", "float16"),
        ("output_dtype", "HIF8", "hifloat8"),
        ("output_dtype", "DOUBLE", "float64"),
        ("env.A", " Keeps Case ", " Keeps Case "),
        ("env.A", 1, "1"),
    ],
)
def test_values_take_the_keys_own_type(key, given, value):
    result = checked(key, given)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "given", "phrase"),
    [
        ("threads", 0, "from 1"),
        ("threads", True, "an integer"),
        ("threads", 2.0, "an integer"),
        ("threads", "\u0662", "an integer"),
        ("seed", 2**32, "to 4294967295"),
        ("seed", -1, "from 0"),
        ("deterministic", 2, "true or false"),
        ("isa_aten", "compatible", "unknown value"),
        ("overflow", "saturated", "Did you mean saturate?"),
        ("output_dtype", "complex64", "unknown value"),
        ("Threads", 1, "Did you mean threads?"),
        ("env.", "1", "needs a name"),
        ("env.A B", "1", "no spaces"),
        ("env.A", "a\0", "NUL"),
    ],
)
def test_other_values_are_refused(key, given, phrase):
    with pytest.raises(AuditError) as caught:
        checked(key, given)
    assert phrase in str(caught.value)


def test_neutral_and_strict_values_are_values_of_their_key():
    for key, row in TABLE.items():
        for value in {row.neutral, row.strict} - {None}:
            assert checked(key, value) == value


def test_flags_are_added_to_the_users_once():
    settings = {"fast_math": True, "autotune": False}
    flags = environment_for(settings, {"XLA_FLAGS": "--mine"})["XLA_FLAGS"]
    assert flags == "--mine --xla_cpu_enable_fast_math=true --xla_gpu_autotune_level=0"
    assert environment_for(settings, {"XLA_FLAGS": flags})["XLA_FLAGS"] == flags


def test_a_variable_given_by_name_wins_or_starts_its_list():
    settings = {"env.OMP_NUM_THREADS": "3", "threads": 1, "fast_math": True, "env.XLA_FLAGS": "--given"}
    changes = environment_for(settings, {"XLA_FLAGS": "--inherited"})
    assert (changes["OMP_NUM_THREADS"], changes["MKL_NUM_THREADS"]) == ("3", "1")
    assert changes["XLA_FLAGS"] == "--given --xla_cpu_enable_fast_math=true"


def test_an_isa_removes_the_variables_that_would_fight_it():
    assert environment_for({"isa_mkl": "native"}, {}) == {"MKL_CBWR": None, "MKL_ENABLE_INSTRUCTIONS": None}
    settings = {"isa_mkl": "avx2"}
    assert variables_hold("isa_mkl", settings, {"MKL_CBWR": "AVX2"})
    assert not variables_hold("isa_mkl", settings, {"MKL_CBWR": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2"})


@pytest.mark.parametrize("name", ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "WANDB_API_KEY", "PGPASSWORD", "github_pat"])
def test_secrets_are_hidden(name):
    assert shown_settings({f"env.{name}": "abc", "seed": 1}) == {f"env.{name}": HIDDEN, "seed": 1}


@pytest.mark.parametrize(
    ("name", "value"), [("TOKENIZERS_PARALLELISM", "false"), ("MAX_TOKENS", "many"), ("PATH", "/bin"), ("USE_KEY", "1")]
)
def test_other_variables_are_shown(name, value):
    assert shown_settings({f"env.{name}": value}) == {f"env.{name}": value}


def test_text_loses_url_passwords_and_the_values_of_secret_variables(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "inherited-value")
    text = "https://me:pw@example.invalid/ inherited-value given-value"
    assert scrubbed(text, {"env.A_SECRET": "given-value"}) == f"https://{HIDDEN}@example.invalid/ {HIDDEN} {HIDDEN}"


def test_the_settings_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "settings.md"
    assert page.read_text() == settings_page(), f"docs/settings.md is stale. Regenerate it with: {COMMAND}"
