"""The report of `env`."""

from typing import Any

from repro_audit import __version__
from repro_audit.audit.env import EnvResult
from repro_audit.report.document import Block, Document, Heading, Table, Text
from repro_audit.report.text import count

# The sections, by what their keys start with. A key that is in none of them is in the last.
_SECTIONS = (
    ("Machine", ("cpu.", "gpu.", "os", "device", "launcher", "ranks")),
    ("Libraries", ("version.",)),
    ("Variables", ("env.",)),
    ("In effect", ("",)),
)


def document(result: EnvResult, everything: bool) -> Document:
    fingerprint = result.fingerprint
    blocks: list[Block] = [
        Text(f"Under {' + '.join(result.profiles)}, from {count(len(fingerprint.probes), 'probe op')}.", "dim"),
        Text("An audit's class has NumPy's part, and that of each framework that the audit imports.", "dim"),
    ]
    left = {
        **result.environment,
        **({f"gpu.{number}": gpu for number, gpu in enumerate(result.gpus)} or {"gpu.0": "none found"}),
        "version.repro-audit": __version__,
        **{f"version.{name}": "not installed" for name in result.not_installed},
    }
    for title, starts in _SECTIONS:
        keys = sorted(key for key in left if key.startswith(starts))
        if rows := [[key.removeprefix(starts[0] if len(starts) == 1 else ""), left.pop(key)] for key in keys]:
            blocks += [Heading(title), Table(["", ""], rows, None if everything else 16)]
    if everything:
        blocks += [Heading("Probes"), Table(["", ""], list(fingerprint.probes.items()))]
    blocks += [Text(note, "warn") for note in result.notes]
    return Document("env", f"CLASS {fingerprint.name}", "plain", blocks)


def data(result: EnvResult) -> dict[str, Any]:
    fingerprint = result.fingerprint
    return {
        "class": fingerprint.name,
        "profiles": result.profiles,
        "probe_set": fingerprint.version,
        "probes": fingerprint.probes,
        "environment": result.environment,
        "gpus": result.gpus,
        "not_installed": result.not_installed,
        "notes": result.notes,
    }
