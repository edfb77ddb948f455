"""Times exact arithmetic against the native kernels, in one process and on the same threads. Prints Markdown rows.

python benchmarks/exact.py [--device cuda] [--threads N] [--cpu-time] [WORD ...]

Only the rows whose label holds one of the words are run. The two sides take turns, and each gives its best time.
"""

import argparse
import contextlib
import functools
import time

import torch

import repro_audit


def product(left, right=None, dtype=torch.float32):
    def prepare():
        a = left().to(dtype)
        b = (right or left)().to(dtype)
        return lambda: a @ b

    return prepare


def normal(*shape):
    return lambda: torch.randn(*shape or (1024, 1024))


def sparse():
    return torch.randn(1024, 1024) * (torch.rand(1024, 1024) < 0.02)


def whole_numbers():
    return torch.randint(-2000, 2000, (1024, 1024)).float()


def mask():
    return (torch.rand(1024, 1024) < 0.004).float()


def spread():
    return torch.randn(1024, 1024) * 2.0 ** torch.randint(-50, 50, (1024, 1024))


def with_infinity():
    return torch.randn(1024, 1024).index_fill(0, torch.tensor([0]), torch.inf)


def cancelling():
    q = torch.linalg.qr(torch.randn(1024, 1024)).Q
    return lambda: q.T @ q


def gpt2(dtype=torch.float32):
    import transformers

    try:
        model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    except OSError:
        print("distilgpt2 cannot be downloaded, so its weights are random.")
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    return model.eval().to(torch.get_default_device(), dtype)


def forward():
    model, tokens = gpt2(), torch.arange(128)[None] * 37
    return torch.no_grad()(lambda: model(tokens))


@torch.no_grad()
def decoding():
    model, tokens = gpt2(), torch.arange(128)[None] * 37
    cache = model(tokens).past_key_values
    return torch.no_grad()(lambda: model(tokens[:, :1], past_key_values=cache))


def resnet():
    import timm

    model, images, labels = timm.create_model("resnet18"), torch.randn(8, 3, 224, 224), torch.arange(8)
    # timm starts each block's last gain at zero, which would make most gradients zero.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
    return training_step(model, torch.optim.SGD, lambda: torch.nn.functional.cross_entropy(model(images), labels))


def llama(dtype):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=1024, hidden_size=256, intermediate_size=688, num_hidden_layers=2, num_attention_heads=4
    )
    model, tokens = transformers.LlamaForCausalLM(config).to(dtype), torch.randint(1024, (2, 128))
    return training_step(model, torch.optim.AdamW, lambda: model(tokens, labels=tokens).loss)


def training_step(model, optimizer, loss):
    optimizer = optimizer(model.parameters(), 1e-3)

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


WORKLOADS = {
    "float32 matmul, 1024 cubed": product(normal()),
    "distilgpt2, forward, 128 tokens": forward,
    "ResNet-18, training step, 8 images": resnet,
    "distilgpt2, decoding one token": decoding,
    "Small Llama, AdamW step, float32": functools.partial(llama, torch.float32),
    "Small Llama, AdamW step, bfloat16": functools.partial(llama, torch.bfloat16),
    "matmul in bfloat16, 512 cubed": product(normal(512, 512), dtype=torch.bfloat16),
    "matmul, 128 x 65,536 x 128": product(normal(128, 65536), normal(65536, 128)),
    "matmul of sparse matrices": product(sparse),
    "matmul of whole numbers": product(whole_numbers),
    "matmul of a 0/1 mask and floats": product(mask, normal()),
    "matmul with exponents from -50 to 50": product(spread),
    "matmul that cancels, Q.T @ Q": cancelling,
    "matmul with an Inf": product(with_infinity, normal()),
}


def compare(step, repeats, clock):
    best = [float("inf")] * 2
    for _ in range(repeats):
        for side, arithmetic in enumerate((contextlib.nullcontext, repro_audit.exact)):
            with arithmetic():
                start = clock()
                step()
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                best[side] = min(best[side], clock() - start)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.device != "cpu":
        torch.set_default_device(options.device)
        WORKLOADS["float32 matmul, 8192 cubed"] = product(normal(8192, 8192))
    print("| Work | Native | Exact | Ratio |\n|---|--:|--:|--:|")
    for label, prepare in WORKLOADS.items():
        if not options.words or any(word in label for word in options.words):
            torch.manual_seed(0)
            native, exact = compare(
                prepare(), options.repeats, time.process_time if options.cpu_time else time.perf_counter
            )
            print(f"| {label} | {native * 1e3:.1f} ms | {exact * 1e3:.1f} ms | {exact / native:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
