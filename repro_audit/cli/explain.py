from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.progress import progress
from repro_audit.cli.run_options import TargetCommand, profile_options, target_options, worker_options

if TYPE_CHECKING:
    from repro_audit.profiles.settings import Settings
    from repro_audit.protocol.manifest import Target


@click.command("explain", cls=TargetCommand)
@click.option("-a", "side_a", multiple=True, metavar="SIDE", help="Side A, the reference. Repeat to layer.")
@click.option("-b", "side_b", multiple=True, metavar="SIDE", help="Side B. Repeat to layer.")
@profile_options
@click.option("--emit", type=Path, metavar="DIR", help="Write a standalone script that reproduces the first origin.")
@click.option("--repeat", type=click.IntRange(2), metavar="N", help="Runs of each side.  [default: 2; 4 with one side]")
@target_options
@worker_options
@report_options
def command(
    target: Target,
    side_a: tuple[str, ...],
    side_b: tuple[str, ...],
    profiles: tuple[str, ...],
    settings: Settings,
    worker: dict[str, Any],
    emit: Path | None,
    repeat: int | None,
    outputs: Outputs,
) -> int:
    """Find the op, the line and the setting behind a difference, and a fix that is verified by running it.

    A SIDE is a profile, a KEY=VALUE, a capture, or one of python=PATH, launcher=CMD, cpu=MODEL and device=NAME. A side
    that is left out is `default`. --profile and --set go under both sides. With no -a or -b, this finds out whether
    TARGET disagrees with itself, and why.
    """
    from repro_audit.audit.explain.pipeline import explain
    from repro_audit.audit.explain.sides import parse_side
    from repro_audit.execute.spec import RunSpec
    from repro_audit.report.views import explain as view

    a, b = (parse_side(layers, profiles, settings) for layers in (side_a, side_b))
    with progress() as say:
        result = explain(RunSpec(target=target, profiles=profiles, **worker), a, b, repeat, emit, say)
    outputs.emit(view, result)
    return int(result.verdict != "identical")
