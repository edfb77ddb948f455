"""`repro-audit run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.progress import progress
from repro_audit.cli.run_options import TargetCommand, profile_options, target_options, worker_options

if TYPE_CHECKING:
    from repro_audit.profiles.settings import Settings
    from repro_audit.protocol.manifest import Target


@click.command("run", cls=TargetCommand)
@profile_options
@click.option("-o", "--output", type=Path, metavar="DIR", help="The capture's folder.  [default: new, under captures/]")
@click.option("--force", is_flag=True, help="Replace the capture that is in that folder.")
@click.option("--repeat", type=click.IntRange(1), default=2, show_default=True, metavar="N", help="Runs to compare.")
@click.option("--trace", is_flag=True, help="Also record each op, so that diff can say where a difference starts.")
@click.option("--trace-values", is_flag=True, help="As --trace, with each op's output values and not only digests.")
@click.option("--shadow", is_flag=True, help="Also compute in float64, so that diff can tell rounding from a bug.")
@target_options
@worker_options
@report_options
def command(
    target: Target,
    profiles: tuple[str, ...],
    settings: Settings,
    worker: dict[str, Any],
    output: Path | None,
    force: bool,
    repeat: int,
    trace: bool,
    trace_values: bool,
    shadow: bool,
    outputs: Outputs,
) -> int:
    """Run TARGET under a profile, in fresh processes, capture its outputs, and say whether the repeats agree.

    TARGET is FILE.py:FUNCTION, module:FUNCTION, a script, or a .onnx, .pt2, .keras or SavedModel model. With none, the
    built-in op suite runs on every installed framework.
    """
    from repro_audit.audit.repeat import run
    from repro_audit.execute.spec import RunSpec
    from repro_audit.protocol.job import Tracing

    tracing = Tracing(values=trace_values) if trace or trace_values else None
    spec = RunSpec(target=target, settings=settings, profiles=profiles, tracing=tracing, shadow=shadow, **worker)
    with progress() as say:
        result = run(spec, repeat, output, force, say)
    from repro_audit.report.views import run as view

    outputs.emit(view, result)
    return int(result.verdict == "not-repeatable")
