"""What a run printed or wrote that was not compared, and how exactly the rest was."""

from collections import defaultdict
from collections.abc import Mapping

from repro_audit.protocol.manifest import Manifest
from repro_audit.report.document import Block, Heading, Table, Text

ROWS_SHOWN = 8


def blocks(manifest: Manifest, everything: bool) -> list[Block]:
    return blocks_of(manifest.left_out, everything, "--keep GLOB", "--leave-out GLOB")


def blocks_of(left_out: Mapping[str, str], everything: bool, keep: str, leave_out: str) -> list[Block]:
    """`keep` and `leave_out` are how the user spells those two options."""
    if not left_out:
        return []
    by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    # The first of each reason comes first, so that a short table shows every kind.
    ranked = sorted((place, reason, name) for reason, names in by_reason.items() for place, name in enumerate(names))
    return [
        Heading("Left out"),
        Table(
            ["not compared", "why"], [[name, reason] for _, reason, name in ranked], None if everything else ROWS_SHOWN
        ),
        Text(f"{keep} makes one of these a result, and {leave_out} does the opposite.", "dim"),
    ]
