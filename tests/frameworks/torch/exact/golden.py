"""Checks this machine against the golden digests of exact arithmetic. It needs Python 3.11, NumPy and torch.

python -m tests.frameworks.torch.exact.golden [--device cuda] [--models] [--native] [--add] [WORD ...]

It prints each program whose digest differs, and exits with 1 if there is one.
"""

import argparse
import contextlib
import hashlib
import json
import platform
import sys
import time
from pathlib import Path

import torch

import repro_audit
from repro_audit.arithmetic.exact import VERSION
from tests.frameworks.torch.exact import workloads

FILE = Path(__file__).with_name(f"golden-{VERSION}.json")


def digest(program, arithmetic=repro_audit.exact):
    torch.manual_seed(0)
    with arithmetic():
        tensors = program()
    data = (x.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes() for x in tensors)
    return hashlib.sha256(b"".join(data)).hexdigest()[:16]


def models():
    """Other libraries' models. Their digests also depend on those libraries' code, so they are not golden."""
    import timm
    import transformers

    def gpt2():
        try:
            model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
        except OSError:
            model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2))
        model, prompt = model.eval().to(torch.get_default_device()), torch.tensor([[464, 976, 10340, 319, 790, 4572]])
        torch.manual_seed(0)
        with torch.no_grad():
            return [model(prompt).logits, model.generate(prompt, do_sample=True, min_new_tokens=20, max_new_tokens=20)]

    def llama():
        sizes = {"hidden_size": 64, "intermediate_size": 172, "num_attention_heads": 4, "num_key_value_heads": 2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes))
        tokens, optimizer = torch.randint(256, (4, 32)), torch.optim.AdamW(model.parameters(), 1e-3)
        return workloads.train(model, optimizer, lambda: model(tokens, labels=tokens).loss)

    def resnet():
        model = timm.create_model("resnet18", num_classes=10, channels=(16, 32, 64, 128))
        images, labels = torch.randn(4, 3, 48, 48), torch.randint(10, [4])
        optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9)
        return workloads.train(model, optimizer, lambda: torch.nn.functional.cross_entropy(model(images), labels))

    transformers.logging.set_verbosity_error()
    return {
        "distilgpt2, logits and 20 tokens": gpt2,
        "transformers' Llama, 20 steps": llama,
        "timm's ResNet-18, 20 steps": resnet,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the programs whose name holds one of these")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--no-onednn", action="store_true")
    parser.add_argument("--models", action="store_true", help="print the digests of real models instead")
    parser.add_argument("--native", action="store_true", help="print the digests of the native kernels instead")
    parser.add_argument("--add", action="store_true", help="store the digests of programs that have none")
    options = parser.parse_args()
    torch.set_num_threads(options.threads or torch.get_num_threads())
    torch.backends.mkldnn.enabled = not options.no_onednn
    if options.device != "cpu":
        torch.set_default_device(options.device)
    golden, wrong, start = json.loads(FILE.read_text()), [], time.perf_counter()
    chosen = {
        name: program
        for name, program in (models() if options.models else workloads.programs()).items()
        if any(word in name for word in options.words or [""])
    }
    for name, program in chosen.items():
        try:
            found = digest(program, contextlib.nullcontext if options.native else repro_audit.exact)
        except Exception as error:
            found = repr(error)
            wrong.append(name)
        if options.add and name not in wrong:
            golden.setdefault(name, found)
        if options.models or options.native or found != golden.get(name):
            print(f"{name}: {found}", flush=True)
            wrong += [name] * (not options.models and not options.native)
    if options.add:
        FILE.write_text(json.dumps(golden, indent=2) + "\n")
    machine = (
        f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, {options.device}, torch {torch.__version__}"
    )
    print(f"{len(chosen)} programs, {len(set(wrong))} wrong, in {time.perf_counter() - start:.0f} s ({machine})")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
