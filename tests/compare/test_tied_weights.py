import pytest

from repro_audit.cli.main import exit_code

torch = pytest.importorskip("torch")


@pytest.fixture
def diff(tmp_path, capsys):
    from safetensors.torch import save_file

    def diff(a, b):
        torch.save(a, tmp_path / "a.bin")
        save_file(b, tmp_path / "b.safetensors")
        paths = [str(tmp_path / "a.bin"), str(tmp_path / "b.safetensors")]
        (code,) = {exit_code(["diff", *paths]), exit_code(["diff", *paths[::-1]])}
        return code, " ".join(capsys.readouterr().out.split())

    return diff


def test_a_tied_weight_pairs_with_the_copy_that_was_kept(diff):
    weight = torch.arange(6.0).reshape(2, 3)
    code, report = diff({"embed": weight, "head": weight.detach()}, {"embed": weight})
    assert code == 0 and "embed and head are one tensor" in report
    assert diff({"embed": weight, "head": weight}, {"embed": weight + 1})[0] == 1


def test_a_lost_tensor_is_not_taken_for_a_tie(diff):
    weight = torch.arange(4.0).reshape(2, 2)
    assert diff({"embed": weight, "head": weight.T}, {"embed": weight})[0] == 1
    assert diff({"q": weight[0], "k": weight[1]}, {"q": weight[0].clone()})[0] == 1
    code, report = diff({"bias1": torch.zeros(2), "bias2": torch.zeros(2)}, {"bias1": torch.zeros(2)})
    assert code == 1 and "bias2 equals bias1" in report


def test_a_format_that_keeps_every_name_has_lost_one(tmp_path):
    weight = torch.ones(2)
    torch.save({"embed": weight, "head": weight}, tmp_path / "a.pt")
    torch.save({"embed": weight}, tmp_path / "b.pt")
    assert exit_code(["diff", str(tmp_path / "a.pt"), str(tmp_path / "b.pt")]) == 1


def test_the_ties_that_save_model_lists(tmp_path):
    from safetensors.torch import save_model

    model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3))
    model[1].weight = model[0].weight
    torch.save(model.state_dict(), tmp_path / "a.pt")
    save_model(model, tmp_path / "b.safetensors")
    assert exit_code(["diff", str(tmp_path / "a.pt"), str(tmp_path / "b.safetensors")]) == 0
