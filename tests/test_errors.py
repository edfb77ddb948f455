import sys

import pytest

from repro_audit.errors import AuditError, require


@pytest.mark.parametrize(
    ("receipt", "command"),
    [
        ("pyvenv.cfg", "pip install"),
        ("uv-receipt.toml", 'uv pip install --python "$(uv tool dir)/repro-audit"'),
        ("pipx_metadata.json", "pipx inject repro-audit"),
    ],
)
def test_a_missing_library_is_to_be_installed_in_the_environment_that_lacks_it(tmp_path, monkeypatch, receipt, command):
    (tmp_path / receipt).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(AuditError) as refusal:
        require("absent_library", "Reading it")
    assert str(refusal.value).endswith(f"Install it with: {command} absent_library")
