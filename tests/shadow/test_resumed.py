"""A training script as people write it, resumed from its own checkpoint."""

import pytest

from repro_audit.shadow.resumed import is_end_of
from repro_audit.shadow.verdict import judge
from repro_audit.storage.capture import open_capture
from tests.support import write

SCRIPT = """
import sys, torch
mode = sys.argv[1] if sys.argv[1:] else None
torch.manual_seed(0)
x = torch.randn(16, 8)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1))
optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1 - step / 6)
start = 0
if mode:
    state = torch.load("epoch1.pt")
    model.load_state_dict(state["model"])
    optimiser.load_state_dict(state["optimiser"])
    if mode != "no-schedule":
        schedule.load_state_dict(state["schedule"])
    torch.set_rng_state(state["rng"])
    start = 2
    print("Resumed from a checkpoint")
print(f"Starting at epoch {start}")
for epoch in range(start, 5):
    optimiser.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimiser.step()
    schedule.step()
    print(f"epoch {epoch} loss {loss.item():.6f}")
    print("Saving")
    parts = {"model": model, "optimiser": optimiser, "schedule": schedule}
    state = {name: part.state_dict() for name, part in parts.items()}
    torch.save(state | {"rng": torch.get_rng_state(), "mode": mode}, f"epoch{epoch}.pt")
if mode != "no-final":
    torch.save(model.state_dict(), "final.pt")
"""


@pytest.mark.parametrize(
    ("short", "long", "is_end"),
    [((2,), (4,), True), ((), (4,), True), ((2, 3), (4, 3), True), ((4,), (4,), False), ((2, 2), (4, 3), False)],
)
def test_the_end_of_a_series(short, long, is_end):
    assert is_end_of(short, long) == is_end and not is_end_of(long, short)


@pytest.mark.slow
def test_a_correct_resume_is_identical(tmp_path, cli):
    pytest.importorskip("torch")
    done = cli("explain", write(tmp_path, SCRIPT), "-b", "args=right", "--json", "-")
    assert (done.code, done.json["verdict"], done.json["resumed"]["step"]) == (0, "identical", 2), done
    files = {name.partition(":")[0] for name in done.json["resumed"]["not_compared"] if ":model" in name}
    assert files == {"epoch0.pt", "epoch1.pt"}
    assert {"stdout: epoch # loss {}", "final.pt:0.weight"} <= {tensor["name"] for tensor in done.json["tensors"]}


@pytest.mark.slow
def test_a_resume_that_forgets_something_does_not_pass(tmp_path, cli):
    pytest.importorskip("torch")

    def shadowed(name, *args):
        assert cli("run", write(tmp_path, SCRIPT), "--shadow", "--repeat", 1, "-o", name, "--", *args).code == 0
        return open_capture(tmp_path / name)

    full = shadowed("full")
    found = judge(shadowed("a", "no-schedule"), full)
    assert (found.nature, found.resumed, found.first_step) == ("logic", ("a", 2), 3)
    assert found.origins[0].phase == "optimizer"
    found = judge(full, shadowed("b", "no-final"))
    assert found.nature == "undecided" and found.reason.startswith("only A has the output final.pt")
