"""`repro-audit explain`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.progress import progress
from repro_audit.cli.run_options import Command, TargetCommand, profile_options, target_options, worker_options

if TYPE_CHECKING:
    from repro_audit.profiles.settings import Settings
    from repro_audit.protocol.manifest import Target


def _target_from_sides(command: Command) -> Command:
    """If both sides say target=, there is no need for a TARGET."""

    @functools.wraps(command)
    def with_default(*args: Any, target_text: str | None, **params: Any) -> int:
        named = [[each for each in params[side] if each.startswith("target=")] for side in ("side_a", "side_b")]
        if target_text is None and all(named):
            target_text = named[0][-1].removeprefix("target=")
        return command(*args, target_text=target_text, **params)

    return with_default


@click.command("explain", cls=TargetCommand)
@click.option("-a", "side_a", multiple=True, metavar="SIDE", help="Side A, the reference. Repeat to layer.")
@click.option("-b", "side_b", multiple=True, metavar="SIDE", help="Side B. Repeat to layer.")
@profile_options
@click.option("--allow-rounding", is_flag=True, help="Exit 0 if float64 shadows show that only rounding differs.")
@click.option("--emit", type=Path, metavar="DIR", help="Write a standalone script that reproduces the first origin.")
@click.option("--repeat", type=click.IntRange(2), metavar="N", help="Runs of each side.  [default: 2; 4 with one side]")
@_target_from_sides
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
    allow_rounding: bool,
    emit: Path | None,
    repeat: int | None,
    outputs: Outputs,
) -> int:
    """Find whether a difference is rounding or a bug, its line, its cause, and a fix that is verified by running it.

    \b
    A SIDE is a profile, a setting as KEY=VALUE, a capture, or one of:
      args="--flag 3"   the script's arguments     python=PATH    another environment
      arg.NAME=VALUE    a function's argument      launcher=CMD   taskset, torchrun, ...
      input.NAME=FILE   another input file         cpu=MODEL      an emulated CPU
      target=TARGET     a port or an export        device=NAME    cpu, cuda or cuda:N
      git=REV           another revision, with bisection

    A side that is left out is `default`. --profile and --set go under both sides. With no -a or -b, this finds out
    whether TARGET disagrees with itself, and why.
    """
    from repro_audit.audit.explain.pipeline import explain
    from repro_audit.audit.explain.side import parse_side
    from repro_audit.execute.spec import RunSpec
    from repro_audit.report.views import explain as view

    a, b = (parse_side(layers, target, profiles, settings) for layers in (side_a, side_b))
    with progress() as say:
        result = explain(RunSpec(target=target, profiles=profiles, **worker), a, b, repeat, emit, say, allow_rounding)
    outputs.emit(view, result)
    return int(not result.passed)
