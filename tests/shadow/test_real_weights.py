"""distilgpt2, as published."""

import pytest

from repro_audit.shadow.verdict import judge
from tests.support import write

pytestmark = pytest.mark.slow

SOURCE = """
import torch
from transformers import AutoModelForCausalLM

PROMPT = [464, 1266, 835, 284, 2193]

def model(dtype):
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=dtype).eval()

def generate(use_cache):
    options = dict(max_new_tokens=6, do_sample=False, return_dict_in_generate=True, output_logits=True, pad_token_id=0)
    made = model(torch.bfloat16).generate(torch.tensor([PROMPT]), use_cache=use_cache, **options)
    return {"tokens": made.sequences, "logits": torch.cat(made.logits)}

@torch.no_grad()
def padded(pad, positions):
    ids = torch.tensor([[0] * pad + PROMPT])
    mask = (ids != 0).long()
    position_ids = (mask.cumsum(1) - 1).clamp(min=0) if positions else None
    return model(torch.float32)(ids, attention_mask=mask, position_ids=position_ids).logits[0, -1]
"""


@pytest.fixture
def file(tmp_path):
    pytest.importorskip("transformers")
    return tmp_path / write(tmp_path, SOURCE)


@pytest.mark.long
def test_the_kv_cache_is_rounding(runs, file):
    found = runs.judge(file, "generate", "generate", {"use_cache": True}, {"use_cache": False})
    assert found.nature == "rounding"
    assert found.shadow_gap < 1e-13 < 1e-4 < found.gap


@pytest.mark.long
def test_left_padding_is_a_bug_unless_positions_are_given(runs, file):
    plain, wrong, right = (
        runs.shadowed(file, "padded", {"pad": pad, "positions": positions})
        for pad, positions in ((0, False), (3, False), (3, True))
    )
    found, control = judge(plain, wrong), judge(plain, right)
    assert (found.nature, [origin.module for origin in found.origins]) == ("logic", ["transformer.wpe"])
    assert "modeling_gpt2.py" in found.origins[0].inner_source
    assert control.nature in ("rounding", None)
    assert control.allowed
    assert control.shadow_gap < 1e-13
