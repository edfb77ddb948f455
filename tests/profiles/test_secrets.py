import json
import shlex
import time

import pytest

from repro_audit.profiles.secrets import HIDDEN, Scrubber, shown_settings, shown_target
from repro_audit.protocol.manifest import Target

S = "FAKEsecret12345"
# Put together here, so that no scanner takes this file for a leak.
ISSUED = ["hf" + "_" + "aB3dE" * 7, "gh" + "p_" + "x9Y" * 12, "sk" + "-proj-" + "Ab12" * 8, "AK" + "IA" + "Q7" * 8]


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{flag} {S}"
            for flag in ("--wandb-key", "--passwd", "--apiKey", "--APIKEY", "-token", "--pw", "-k", "--auth")
        ),
        *(f"{flag} {S}" for flag in ("--acme-key", "--acme_token", "--db.pass", "--use_auth_token", "DB.PASSWORD")),
        *(f"{name}={S}" for name in ("hf_token", "db.password", "--wandb_token", "+logger.api_key", "--clientSecret")),
        *(f"{flag} {S}" for flag in ("--passcode", "--passw", "--cred", "--api-tokens")),
        f"https://example.invalid/api/webhooks/123/{S}",
        f"--opts=lr=1,db.password={S},seed=2",
        f"--password 'two words,{S}'",
        f"'--password=two words,{S}'",
        f"--header 'Authorization: Bearer {S}'",
        f"-H 'X-Api-Key: {S}'",
        f"""--config '{{"lr": 1, "api_key": "{S}"}}'""",
        f"-u me:{S}",
        *(f"{flag}{S}" for flag in ("-p", "-k", "-t", "-ume:")),
        f"sh -c 'dump -uroot -p{S} data'",
        f"""sh -c "dump -p'{S}' data" """,
        f"sh -c 'train --secret {S} --lr 1'",
        f"https://{S}@example.invalid/r.git",
        f"--db=postgresql://me:p@{S}@example.invalid/d",
        f"redis://:{S}@example.invalid",
        f"amqp://me:a/{S}@example.invalid",
        f"https://example.invalid/m?token={S}",
        f"'https://example.invalid/m?v=1&X-Amz-Signature={S}&b=2'",
        f"'Server=x;Uid=me;Pwd={S};'",
    ],
)
def test_a_secret_argument_is_hidden_and_its_value_does_not_show(line):
    shown = Scrubber().arguments(shlex.split(line))
    assert S not in str(shown) and HIDDEN in str(shown)
    assert shown == Scrubber().arguments(shlex.split(line.replace(S, "other9SECRET77")))
    assert shown == Scrubber().arguments(shown)


@pytest.mark.parametrize(
    "line",
    [
        "--max-tokens 128 --max_new_tokens=20000000 --tokenizer bert-base-uncased --tokenizer_name=gpt2-medium",
        "--eos-token '</s>' --pad_token '<|endoftext|>' --mask-token [MASK] --eos_token_id 50256 --trigger-token sks",
        "--sort-key accuracy --monitor-key val/top1_accuracy --key layer1.0.weight --keys a,b --layer-key BatchNorm2d",
        "--password-file /run/pw --token-path t.txt --passes 3 --compiler-pass constant_folding --author someone",
        "--use-auth-token model.bin --no-auth data.csv --token --verbose -p 0.9 -k 40 -t runs/8f3a9c2e1.pt",
        "--revision 607a30d783dfa663caf39e06633721c8d4cfcd7e --model Qwen2_5-VL-7B-Instruct-GPTQ-Int4 --seed 1234567890",
        "https://example.invalid:8080/a@b?rev=3 ssh://git@example.invalid/r.git me@example.invalid",
        "-pretrained -pthread -print0 -p8080:80 -p0.9 -k40 -truns/8f3a9c2e1.pt -precision=bf16 -pdata/Train1.csv -train_size",
        "--prompt 'the key to a token economy' --monkey patching --keyword something_long",
    ],
)
def test_harmless_arguments_stay_visible(line):
    words = shlex.split(line)
    assert Scrubber(words).arguments(words) == tuple(words)


@pytest.mark.parametrize(
    ("program", "secret"), [("db", "hunter2"), ("db", "MyPassword"), ("db", "S3cr!t#x"), ("mysql", "swordfish")]
)
def test_a_password_joined_to_its_flag_is_hidden_wherever_it_is_printed(program, secret):
    words = [program, f"-p{secret}", "-v"]
    assert Scrubber(words).arguments(words) == (program, f"-p{HIDDEN}", "-v")
    assert secret not in Scrubber(words).text(f"login with {secret} failed")
    assert secret not in Scrubber(launcher=shlex.join(words)).text(f"login with {secret} failed")
    assert secret not in Scrubber().text(f"Command {words} failed")


@pytest.mark.parametrize("secret", [*ISSUED, "q7ZtK2mXv9RbL4cWp8NsD3hJ"])
def test_a_generated_credential_is_hidden_under_any_flag(secret):
    assert Scrubber().arguments(["--x", secret, f"--y={secret}"]) == ("--x", HIDDEN, f"--y={HIDDEN}")


@pytest.mark.parametrize(
    "line",
    [
        f"Namespace(lr=0.1, api_key='{S}')",
        json.dumps({"db": {"password": S}, "lr": 0.1}),
        f"['--wandb-key', '{S}', '0.1']",
        f"token: {S} loss 0.1",
        f"GET https://example.invalid/?access_token={S} took 0.1",
        f"using {ISSUED[0]} at 0.1",
    ],
)
def test_printed_secrets_are_hidden_and_the_numbers_beside_them_stay(line):
    shown = Scrubber().text(line)
    assert S not in shown and ISSUED[0] not in shown and "0.1" in shown


@pytest.mark.parametrize(
    "line",
    [
        "next token: international, tokens=123456789, token = 50256, loss per token: 2.3456789012",
        "pass: 0.93 pass@1: 0.41 key: encoder.layer.0.weight signature: 81723498172349 p=1.234567e-05 t: 12.3456789s",
        "sha256 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08 secret: 0.25",
    ],
)
def test_printed_results_are_left_alone(line):
    assert Scrubber().text(line) == line


def test_a_known_secret_is_hidden_wherever_it_is_printed(monkeypatch):
    monkeypatch.setenv("ACME_KEY", "from the/environment")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:in-a-url@example.invalid")
    monkeypatch.setenv("POSTGRES_PASSWORD", "test")
    monkeypatch.setenv("PWD", "/home/project")
    scrubber = Scrubber(["--pw", "an-argument"], {"env.X_SECRET": "a-setting"}, "env HF_TOKEN=a-launcher")
    text = "from the/environment from%20the%2Fenvironment in-a-url an-argument a-setting a-launcher test /home/project"
    assert scrubber.text(text) == f"{HIDDEN} " * 6 + "test /home/project"


@pytest.mark.parametrize("label", ["signature:", "key =", "the secret:", "password:", "next token:"])
def test_two_results_that_look_like_secrets_stay_different(label):
    one, other = (Scrubber().text(f"{label} {value}") for value in ("9xK2mQ7wLp", "3vB8nR5tZc"))
    assert one != other and "9xK2" not in one and not any(map(str.isdigit, one))
    assert Scrubber().text(one) == one


def test_a_secret_of_the_run_or_an_issued_one_prints_the_same_when_it_changes():
    lines = {Scrubber(["--password", word]).text(f"password={word} ok") for word in ("abc", "a-longer-one")}
    assert lines | {Scrubber().text(f"password={word} ok") for word in ISSUED} == {f"password={HIDDEN} ok"}


def test_an_entrys_name_is_its_label():
    shown = Scrubber().entries({"config.api_key": S, "token": "international", "label": S})
    assert S not in shown["config.api_key"] and (shown["token"], shown["label"]) == ("international", S)


def test_keyword_arguments_and_variables_are_hidden():
    target = Target("function", params={"lr": 0.1, "hub": {"token": "abc", "name": "gpt2"}})
    assert shown_target(target, {}).params == {"lr": 0.1, "hub": {"token": HIDDEN, "name": "gpt2"}}
    assert shown_settings({"env.OPTS": f"--passwd {S} -v"}) == {"env.OPTS": f"--passwd {HIDDEN} -v"}


@pytest.mark.parametrize("unit", ["key", "key=", "a://", "--token ", "sk-", "eyJ", "password='", "http://a:", "key=a/"])
def test_time_is_linear_in_the_text(unit):
    started = time.process_time()
    Scrubber().text(unit * 10_000)
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    "form",
    [
        *("Using API key {}", "Password is {}.", "password -> {}", "api_key    {}", "| api_key | {} |", "api_key,{}"),
        *("('password', '{}')", "logged in with token {}", "password: b'{}'", "api_key=Secret('{}')", "keys: ['{}']"),
    ],
)
def test_a_secret_in_a_sentence_a_table_or_a_repr_is_hidden(form):
    one, other = (Scrubber().text(form.format(secret)) for secret in ("Zq8xk2LmP9vR4t", "Yr7wj3KnQ8uS5s"))
    assert "Zq8" not in one and "R4t" not in one and one != other
    assert "0.123456789012" in Scrubber().text(form.format("0.123456789012"))
