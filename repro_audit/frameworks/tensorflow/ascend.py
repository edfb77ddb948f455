"""The calls of Ascend's adapter, `npu_device`, for `profile export`."""

from repro_audit.profiles.vendors.ascend_options import FUSION_FILE, SWITCHES


def setup_calls(options: dict[str, str], overflow: object) -> tuple[list[str], list[str]]:
    """The lines of the setup script, and the `ge.*` options that they set."""
    writes = {
        "ge.deterministic": f"npu.global_options().deterministic = {options.get('ge.deterministic')}",
        FUSION_FILE: f'npu.global_options().fusion_switch_file = "./{SWITCHES}"',
    }
    taken = [option for option in writes if option in options]
    lines = ["import npu_device as npu", "", *(writes[option] for option in taken), "npu.open().as_default()"]
    if overflow:
        lines.append(f"npu.npu_device.set_device_sat_mode({0 if overflow == 'saturate' else 1})  # {overflow}")
    return lines, taken
