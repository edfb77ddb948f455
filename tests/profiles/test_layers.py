import pytest

from repro_audit.errors import AuditError
from repro_audit.profiles.layers import built_in_names, layered, layered_profile, load_profile, profile_text
from repro_audit.profiles.settings import ISA_KEYS


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


def test_the_built_in_profiles_load_and_only_default_is_empty():
    promised = "default deterministic portable exact performance tf32 fp16 bf16 fast-math saturate no-fusion"
    assert built_in_names() == sorted(promised.split())
    for name in built_in_names():
        assert load_profile(name).description
        assert bool(layered([name])) == (name != "default")


def test_later_layers_win_and_each_value_knows_its_origin(write):
    write("team/base.toml", 'extends = "tf32"\nthreads = 2\nseed = 1')
    write("team/mine.toml", 'extends = ["saturate", "base.toml"]\nseed = 2\nconv_precision = "bf16"')
    profile = layered_profile(["team/mine.toml", "fp16"], ["threads=3", "autocast = bf16"])
    assert {key: (value, profile.origins[key]) for key, value in profile.settings.items()} == {
        "overflow": ("saturate", "saturate"),
        "matmul_precision": ("tf32", "tf32"),
        "conv_precision": ("bf16", "team/mine.toml"),
        "threads": (3, "--set"),
        "seed": (2, "team/mine.toml"),
        "autocast": ("bfloat16", "--set"),
        "fp16_accumulate": (True, "fp16"),
    }


def test_a_specific_isa_wins_within_a_layer_and_the_shorthand_wins_from_a_later_one(write):
    write("p.toml", 'isa_mkl = "compatible"\nisa = "avx2"')
    assert layered(["p.toml"]) == {**dict.fromkeys(ISA_KEYS, "avx2"), "isa_mkl": "compatible"}
    assert layered(["p.toml"], ["isa=baseline"]) == dict.fromkeys(ISA_KEYS, "baseline")


def test_a_file_that_many_others_extend_does_not_take_exponential_time(write):
    write("30.toml", "threads = 7")
    for level in range(30):
        write(f"{level}.toml", f'extends = ["{level + 1}.toml", "./{level + 1}.toml"]')
    assert layered(["0.toml"]) == {"threads": 7}


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbfthreads = 2\r\ndeterministic = true\r\n\r\n[env]\r\nCITY = "K\xc3\xb6ln"\r\n',
        "# ours\n\tthreads='2'  # two\ndeterministic = 'On'\nenv.CITY = 'Köln'\n[passes]",
        '"env.CITY" = "Köln"\nthreads = +2\ndeterministic = 1',
        'threads = 2\ndeterministic = "TRUE"\nenv = { CITY = "Köln" }',
    ],
)
def test_files_as_people_save_them(write, content):
    assert layered([write("p.toml", content)]) == {"threads": 2, "deterministic": True, "env.CITY": "Köln"}


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("thread = 2", "Did you mean threads?"),
        ('isa = "avx"', "Did you mean avx2?"),
        ('extends = "determinstic"', "Did you mean deterministic?"),
        ('extend = "tf32"', "Did you mean extends?"),
        ('extends = "gone.toml"', "no profile file gone.toml"),
        ('extends = "p.toml"', "extends itself"),
        ("extends = 3", "extends takes a profile"),
        ("[enviroment]", "unknown setting 'enviroment'"),
        ("[env]\nA = 1\n[settings]\nthreads = 2", "unknown setting 'settings.threads'"),
        ('"env.A" = "1"\n[env]\nA = "2"', "env.A is given twice"),
        ("env.RATE = 0.10", "Put it in quotes"),
        ("threads = [1]", "not a list"),
        pytest.param(f"seed = 0x{'f' * 5000}", "a number this large", id="huge"),
        pytest.param("env" + ".a" * 990 + " = 1", "not a table", id="deep"),
        pytest.param("env" + ".a" * 3000 + " = 1", "p.toml", id="deeper"),
        pytest.param(f'extends = "{"x" * 5000}"', "unknown profile", id="long"),
        ("deterministic = True", "not valid TOML"),
        ("threads = 2".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_reason(write, content, phrase):
    with pytest.raises(AuditError, match=r"p\.toml") as caught:
        layered([write("p.toml", content)])
    assert phrase in str(caught.value)


@pytest.mark.parametrize(
    ("profiles", "assignments", "phrase"),
    [
        (["fastmath"], [], "Did you mean fast-math?"),
        (["threads=1"], [], "--set threads="),
        (["mine"], [], "write mine.toml"),
        ([], ["threads"], "KEY=VALUE"),
        (["fast-math"], ["exact_sqrt=true"], "cannot be combined"),
    ],
)
def test_bad_arguments(write, profiles, assignments, phrase):
    write("mine.toml", "")
    with pytest.raises(AuditError) as caught:
        layered(profiles, assignments)
    assert phrase in str(caught.value)


def test_written_text_loads_as_the_same_settings(write):
    extra = ["passes.a.b=off", 'env.X="\\\n', "ascend.passes.a.b=UBFusion", "ascend.deviceId=-1"]
    settings = layered(["portable"], extra)
    assert layered([write("p.toml", profile_text(settings, "Mine"))]) == settings
