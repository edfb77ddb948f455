import numpy as np
import pytest

from repro_audit import AuditError, diff
from repro_audit.compare.naming import match_names
from repro_audit.storage.tensor import digest_of

X = np.arange(6, dtype=np.float32)


def test_a_missing_tensor_fails_on_either_side():
    for a, b, problem in (({"y": X, "z": X}, {"y": X}, "only-in-a"), ({"y": X}, {"y": X, "z": X}, "only-in-b")):
        result = diff(a, b, atol=1e9)
        assert (result.verdict, result.tensors[1].problem) == ("different", problem)
        assert diff(a, b, ignore="z").verdict == diff(a, b, only="y").verdict == "identical"


def test_a_permutation_has_another_digest():
    assert digest_of(X) != digest_of(X[::-1])


def test_entries_that_are_not_tensors_are_compared():
    assert diff({"x": X, "s": "a"}, {"x": X, "s": "a"}).passed
    assert not diff({"x": X, "s": "a"}, {"x": X}).passed
    assert not diff({"x": X, "s": "a"}, {"x": X, "s": X}).passed
    result = diff({"x": X, "s": "a" * 999 + "left"}, {"x": X, "s": "a" * 999 + "right"}, atol=1)
    assert (result.verdict, "left" in str(result), "right" in str(result)) == ("different", True, True)


@pytest.mark.parametrize(
    ("value", "options"), [({}, {}), ({"s": "text"}, {}), (X[:0], {}), ({"x": X}, {"ignore": "*"}), (X, {"only": "y"})]
)
def test_a_comparison_of_nothing_is_trouble(value, options):
    for sides in (2, 3):
        with pytest.raises(AuditError, match="to compare"):
            diff(*[value] * sides, **options)


def test_an_empty_tensor_beside_others_is_compared():
    assert diff([X, X[:0]], [X, X[:0]]).verdict == "identical"
    assert diff([X, X[:0]], [X, X[:0].astype(int)]).tensors[1].problem == "dtype"
    assert diff(X[:0], X).verdict == "different"


def test_options_without_effect_are_said():
    tolerances = {"nope": {"atol": 1}, "x": {"atol": 1}, "*": {"atol": 2}}
    result = diff({"x": X}, {"x": X}, only=["x", "y*"], ignore="z", tolerances=tolerances, rename={"p": "q"})
    assert result.to_dict()["notes"] == [
        "--only y* matches no name.",
        "--ignore z matches no name.",
        'The tolerance for "nope" matches no name.',
        'The tolerance for "x" is overridden by later ones wherever it matches.',
        "--rename p=q pairs no names.",
    ]


@pytest.mark.parametrize(
    ("a", "b", "renames", "pairs"),
    [
        ("out out2", "logits out2", "out=logits", "out:logits out2:out2"),
        ("logits", "out", "out=logits", "logits:out"),
        ("module.w", "w", "module.=", "module.w:w"),
        ("fc/kernel", "fc.weight", "/=. kernel=weight", "fc/kernel:fc.weight"),
        ("h.0.w h.1.w", "l1_w l0_w", "h.*.w=l*_w", "h.0.w:l0_w h.1.w:l1_w"),
        ("x y", "x y", "x=y y=x", "x:y y:x"),
        ("t.w", "k.w", "t.= k.=", "t.w:k.w"),
        ("p q", "r", "p=r q=r", "p:r q:None"),
    ],
)
def test_renames(a, b, renames, pairs):
    matches = match_names(a.split(), b.split(), [tuple(rename.split("=")) for rename in renames.split()])
    assert " ".join(f"{match.a}:{match.b}" for match in matches) == pairs


def test_a_bare_tensor_pairs_with_the_only_or_the_selected_one():
    assert [tensor.name for tensor in diff(X, {"logits": X}).tensors] == ["logits"]
    assert diff({"logits": X, "loss": 1.0}, X, only="logits").verdict == "identical"
    assert not diff({"logits": X, "loss": 1.0}, X).passed


def test_tensors_compared_side_by_side_keep_their_names():
    a = {str(place): np.zeros(70_000, np.float32) for place in range(9)}
    b = {name: (np.arange(70_000) < int(name)).astype(np.float32) for name in a}
    assert [(tensor.name, tensor.mismatches) for tensor in diff(a, b).tensors] == [(name, int(name)) for name in a]


def test_agreement_does_not_chain():
    assert diff(1, 2, 3, int_tol=1).groups == [["A", "B"], ["argument 3"]]


def test_a_prefix_on_one_side_gets_a_rename_that_works():
    plain = {f"model.{name}": X for name in "abc"}
    wrapped = {"model": plain, "step": 1}
    for sides in ((plain, wrapped), (wrapped, plain)):
        assert "--rename 'model.*=*' would pair 3 more tensors." in str(diff(*sides))
        assert diff(*sides, rename={"model.*": "*"}, ignore="step").verdict == "identical"
    assert "would pair" not in str(diff({"a.w": X, "b": X}, {"w": X, "c": X}))


def test_a_trained_checkpoint_is_reported_in_differences_and_lists_of_names():
    before = {"frozen": X, "w": X, "v": X, "old": X}
    lines = [
        line.split() for line in str(diff(before, {"frozen": X, "w": X * 1.5, "v": X * 1.25, "new": X})).split("\n")
    ]
    assert [line[:4] for line in lines if line[:1] in (["w"], ["v"])] == [
        ["w", "83.3%", "2.5", "0.5"],
        ["v", "83.3%", "1.25", "0.25"],
    ]
    assert all(text.split() in lines for text in ("Only in A: old", "Only in B: new", "Identical: frozen"))
    assert "max ULP" in str(diff(before, {name: np.nextafter(X, X + 1) for name in before}))
