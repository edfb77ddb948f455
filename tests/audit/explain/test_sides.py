"""Sides that are other arguments, inputs and targets."""

import numpy as np
import pytest

from repro_audit.audit.explain.side import parse_side
from repro_audit.audit.explain.sides import cache_for
from repro_audit.errors import AuditError
from repro_audit.execute.runs import Runs
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.manifest import Target
from tests.support import capture, write

FUNCTIONS = """
    import numpy as np
    def model(x, eps=1e-5, label="none"):
        return x / np.sqrt(x.var() + eps)
    def renamed(x):
        return {"normed": x / np.sqrt(x.var() + 1e-5)}
"""
SCRIPT = """
    import argparse, numpy as np
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=float, default=2)
    parser.add_argument("--title"), parser.add_argument("--api-key")
    y = np.linspace(0, 1, 100, dtype="f4") * parser.parse_args().scale
    np.save("y.npy", y)
"""
FUNCTION = Target("function", "work.py", "model")


def spec_of(layers, target, folder):
    side = parse_side(layers, target, (), {})
    return cache_for(Runs(folder, print), RunSpec(target=target)).spec(side.choices)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-5", 1e-5), ("3", 3), ("false", False), ("False", False), ("[1, 2]", [1, 2]), ("{k = 1}", {"k": 1}),
        ('"3"', "3"), ("eager", "eager"), ("", ""), ("2026-01-02", "2026-01-02"), ("1\nother = 2", "1\nother = 2"),
    ],
)  # fmt: skip
def test_a_keyword_argument_is_toml_or_else_a_string(tmp_path, text, value):
    (given,) = spec_of([f"arg.x={text}"], FUNCTION, tmp_path).target.params.values()
    assert (given, type(given)) == (value, type(value))


def test_arguments_are_split_as_a_shell_would_and_replace_the_shared_ones(tmp_path):
    layers = ["args=--title 'a b' $HOME ''"]
    words = ("--title", "a b", "$HOME", "")
    assert spec_of(layers, Target("script", "work.py", args=("old",)), tmp_path).target.args == words
    assert spec_of(layers, Target("exec", args=("program", "old")), tmp_path).target.args == ("program", *words)


@pytest.mark.parametrize(
    ("layer", "target", "message"),
    [
        ("args='open", FUNCTION, "no closing quotation"),
        ("args=--x", Target("model", "m.onnx"), "m.onnx takes no arguments"),
        ("arg.lr=1", Target("script", "work.py"), 'write args="--lr VALUE"'),
        ("arg.a-b=1", FUNCTION, "'a-b' is not the name of an argument"),
        ("input.x=x.npy", Target("script", "work.py"), "input.x= is for a function or a model file"),
        ("target=gone.py:f", FUNCTION, "there is no file gone.py"),
        ("git=HEAD", Target("suite"), "git= needs a TARGET"),
        ("device=tpu", FUNCTION, "not 'tpu'"),
        ("gti=HEAD", FUNCTION, "Did you mean git="),
    ],
)
def test_a_side_that_cannot_apply_is_refused_by_name(tmp_path, layer, target, message):
    with pytest.raises(AuditError, match=message):
        spec_of([layer], target, tmp_path)


def test_arguments_inputs_and_settings_are_reduced_together(tmp_path, cli):
    write(tmp_path, FUNCTIONS)
    for name in ("x", "same"):
        np.save(tmp_path / name, np.arange(9, dtype="f4") / 99)
    sides = "-b", "arg.label=b", "-b", "arg.eps=2e-5", "-b", "input.x=same.npy", "-b", "threads=1"
    found = cli("explain", "work.py:model", "--input", "x=x.npy", *sides, "--json", "-").json
    assert (found["verdict"], found["causes"], found["fix"]) == ("explained", ["arg.eps"], None)
    assert found["innocent"] == ["arg.label", "input.x", "threads"] and found["origins"][0]["source"] == "work.py:4"
    cli("explain", "work.py:model", "--input", "x=x.npy", "-b", "arg.epsilon=1").refused("side B", "'epsilon'")


def test_two_targets_that_give_the_same_values_under_other_names_are_identical(tmp_path, cli):
    write(tmp_path, FUNCTIONS)
    np.save(tmp_path / "x", np.arange(9, dtype="f4"))
    done = cli("explain", "-a", "target=work.py:model", "-b", "target=work.py:renamed", "--input", "x=x.npy")
    assert done.code == 0 and done.out.startswith("IDENTICAL"), done


@pytest.mark.slow
def test_the_flag_that_matters_is_named_and_a_secret_is_not(tmp_path, cli):
    side = "args=--title run --scale 3 --api-key FAKEsecret12345"
    done = cli("explain", write(tmp_path, SCRIPT), "-b", side, "--json", "report.json")
    assert "What matters: --scale 3" in " ".join(done.out.split()) and "Fix" not in done.out, done
    assert "FAKEsecret12345" not in done.out + done.err + (tmp_path / "report.json").read_text()


@pytest.mark.slow
def test_two_captures_whose_arguments_differ_say_so(tmp_path, cli):
    target = write(tmp_path, SCRIPT), "--collect", "y.npy"
    for name, words in {"a": (), "b": ("--scale", "2.5"), "c": ("--scale", "3", "--title", "../other.py")}.items():
        capture(tmp_path, *target, "-o", name, "--", *words)
    assert "The arguments differ: none in A, --scale 2.5 in B" in cli("diff", "a", "b").out
    assert cli("explain", *target, "-a", "a", "-b", "b", "--json", "-").json["causes"] == ["args"]
    done = cli("explain", *target, "-a", "a", "-b", "c")
    assert done.out.startswith("UNEXPLAINED") and "The arguments differ" in done.out and "args=" in done.out
