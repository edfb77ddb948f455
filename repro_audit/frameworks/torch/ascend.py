"""The calls of Ascend's adapter, `torch_npu` and TorchAir, for `profile export`."""

from repro_audit.profiles.vendors.ascend_options import FUSION_FILE, SWITCHES


def setup_calls(options: dict[str, str], overflow: object) -> tuple[list[str], list[str]]:
    """The lines of the setup script, and the `ge.*` options that they set."""
    single_stream = options.get("ge.enableSingleStream") == "true"
    writes = {
        "ge.deterministic": f"torch.use_deterministic_algorithms({options.get('ge.deterministic') == '1'})",
        "ge.enableSingleStream": f"config.ge_config.enable_single_stream = {single_stream}",
        FUSION_FILE: f'config.fusion_config.fusion_switch_file = "./{SWITCHES}"',
    }
    taken = [option for option in writes if option in options]
    lines = []
    if overflow:
        saturate = int(overflow == "saturate")
        lines += ["import os", "", f'os.environ["INF_NAN_MODE_ENABLE"] = "{1 - saturate}"']
        lines += [f'os.environ["INF_NAN_MODE_FORCE_DISABLE"] = "{saturate}"', ""]
    lines += ["import torch", "import torch_npu", "import torchair", "", "config = torchair.CompilerConfig()"]
    lines += [*(writes[option] for option in taken), "backend = torchair.get_npu_backend(compiler_config=config)"]
    return [*lines, "# model = torch.compile(model, backend=backend)"], taken
