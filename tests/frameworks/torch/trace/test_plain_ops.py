import gzip
import json

import pytest

from tests.support import capture, write

SOURCE = """
    import torch
    def main():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.LayerNorm(16), torch.nn.GELU(), torch.nn.Dropout())
        x, large = torch.rand(4, 8), torch.rand(200, 200)
        model(x).sum([0, 1]).backward()
        torch.optim.Adam(model.parameters()).step()
        half_written = torch.empty(4)
        half_written[:2] = 1
        unusual = x.t() * 2, x / 0, x.half() + 1, x[:0] + 1, (x > 0.5).any(), x.bfloat16().exp(), x.cfloat().conj() * 2
        return model, unusual, half_written[:2] + 1, large.view(-1).sum(), (large + 1)[:4].sum()
"""


@pytest.mark.slow
def test_plain_ops_get_the_same_steps_as_by_the_general_path(tmp_path):
    """A trace that stores values takes the general path for every op."""

    def steps(flag):
        folder = capture(tmp_path, write(tmp_path, SOURCE) + ":main", flag).folder
        found = [json.loads(line) for line in gzip.decompress((folder / "trace.jsonl.gz").read_bytes()).splitlines()]
        for output in (output for step in found for output in step.get("outputs", ())):
            output.pop("offset", None)
        return found

    quick = steps("--trace")
    assert quick == steps("--trace-values") and len(quick) > 60 and any(step.get("first_inf") for step in quick)
