"""The logits of distilgpt2 on 128 tokens. Needs torch and transformers, and downloads the model once.

repro-audit explain examples/language_model.py:main -b isa=avx2 -b threads=1 -b fusion=false
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
TEXT = "Floating-point addition is not associative, so the order of a long sum decides its last bits. " * 7


def main(device="cpu"):
    model = AutoModelForCausalLM.from_pretrained(NAME).to(device).eval()
    tokens = AutoTokenizer.from_pretrained(NAME)(TEXT, max_length=128, truncation=True, return_tensors="pt").to(device)
    with torch.no_grad():
        return {"logits": model(**tokens).logits}
