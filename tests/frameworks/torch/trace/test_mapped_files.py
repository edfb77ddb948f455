import pytest

from repro_audit.protocol.trace import checked_steps
from tests.support import capture, function

SOURCE = """
    import torch
    from safetensors.torch import load_file, save_file
    def main():
        sums = []
        for name in ("through_numpy", "through_torch"):
            save_file({"w": torch.ones(20_000)}, name)
            weight = load_file(name)["w"]
            sums += [weight.sum(), weight.sum()]
            (weight.numpy() if name == "through_numpy" else weight)[5] = 3
            sums.append(weight.sum())
        return sums
"""


@pytest.mark.slow
def test_a_mapped_weight_that_changes_gets_a_new_digest(tmp_path):
    steps = checked_steps(capture(tmp_path, function(tmp_path, SOURCE), "--trace").folder)
    digests = [step.inputs[0] for step in steps if step.op == "aten.sum"]
    assert digests == [digests[0], digests[0], digests[2]] * 2 and digests[0] != digests[2]
