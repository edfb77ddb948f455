"""Other people's models, small and with random weights, run forward and backward and stay near the native kernels."""

import pytest
import torch

import repro_audit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
SPEECH = {"encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
# Each model's class, its configuration, and the shapes of its inputs other than tokens.
TRANSFORMERS = {
    "BertForMaskedLM": (TEXT, {}),
    "DebertaV2ForMaskedLM": (TEXT | {"relative_attention": True, "position_buckets": 4, "pos_att_type": ["c2p", "p2c"]}, {}),
    "T5ForConditionalGeneration": ({"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "decoder_start_token_id": 0}, {}),
    "MixtralForCausalLM": (DECODER | {"num_local_experts": 4}, {}),
    "Gemma2ForCausalLM": (DECODER | {"sliding_window": 4}, {}),
    "MambaForCausalLM": ({"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 1}, {}),
    "Qwen3NextForCausalLM": (DECODER | {"layer_types": ["linear_attention", "full_attention"], "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16, "linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}, {}),
    "FNetForMaskedLM": (TEXT | {"pad_token_id": 0}, {}),
    "BloomForCausalLM": ({"vocab_size": 99, "hidden_size": 32, "n_layer": 1, "n_head": 4}, {}),
    "WhisperForConditionalGeneration": (SPEECH | {"vocab_size": 99, "d_model": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "max_source_positions": 15, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}, {"input_features": (2, 80, 30)}),
    "Wav2Vec2ForCTC": (TEXT | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}, {"input_values": (2, 12000)}),
}  # fmt: skip
TIMM = {
    "test_vit": {"drop_path_rate": 0.1},
    "test_convnext": {"drop_path_rate": 0.1},
    "test_efficientnet": {},
    "test_nfnet": {},
    "test_mambaout": {},
    "mobilenetv3_small_050": {},
    "regnety_002": {},
    "swin_tiny_patch4_window7_224": {"img_size": 64, "embed_dim": 12, "depths": (2, 2), "num_heads": (3, 6), "window_size": 4},
    "ghostnet_050": {},
    "xcit_nano_12_p16_224": {"depth": 1, "img_size": 64},
}  # fmt: skip


def check(make, loss_of):
    def gradient():
        model.zero_grad()
        torch.manual_seed(0)
        (loss := loss_of(model)).backward()
        return torch.cat([loss.detach()[None], *(p.grad.flatten() for p in model.parameters() if p.grad is not None)])

    torch.manual_seed(0)
    with repro_audit.exact():
        model = make()
        assert gradient().isfinite().all()
        model.eval()
        got = gradient()
    expected = gradient()
    torch.testing.assert_close(got[0], expected[0], rtol=1e-4, atol=0)
    assert (got - expected)[1:].norm() < 1e-3 * expected[1:].norm()


@pytest.mark.parametrize("name", TRANSFORMERS)
@pytest.mark.long
def test_transformers(name):
    kind, (sizes, shapes) = getattr(pytest.importorskip("transformers"), name), TRANSFORMERS[name]
    torch.manual_seed(0)
    tokens = torch.randint(3, 99, (2, 12))
    inputs = {key: torch.randn(shape) for key, shape in shapes.items()} or {"input_ids": tokens}
    check(lambda: kind(kind.config_class(**sizes)), lambda model: model(**inputs, labels=tokens).loss)


@pytest.mark.parametrize("name", TIMM)
@pytest.mark.long
def test_timm(name):
    timm, size = pytest.importorskip("timm"), 160 if name == "test_vit" else 64
    images = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    check(
        lambda: timm.create_model(name, num_classes=5, drop_rate=0.1, **TIMM[name]),
        lambda model: torch.nn.functional.cross_entropy(model(images), torch.tensor([1, 3])),
    )
