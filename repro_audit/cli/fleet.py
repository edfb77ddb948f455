"""`repro-audit fleet`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.progress import progress
from repro_audit.cli.run_options import TargetCommand, profile_options, target_options, worker_options
from repro_audit.cli.tolerance_options import tolerance_options
from repro_audit.compare.tolerance import Rules
from repro_audit.errors import AuditError

if TYPE_CHECKING:
    from repro_audit.profiles.settings import Settings
    from repro_audit.protocol.manifest import Target

_PATH = click.Path(path_type=Path)


@click.command("fleet", cls=TargetCommand)
@click.option("--scheduler", metavar="ADDRESS", help="The Dask scheduler.  [default: a new cluster on this machine]")
@click.option("--workers", type=click.IntRange(2), metavar="N", help="Wait for N workers, or start N local ones.")
@click.option("--ship", multiple=True, type=_PATH, metavar="PATH", help="Another file or folder that TARGET needs.")
@click.option(
    "--repeat", type=click.IntRange(1), default=1, show_default=True, metavar="N", help="Runs on each worker."
)
@click.option("-o", "--output", type=_PATH, metavar="DIR", help="For the captures.  [default: new, under captures/]")
@profile_options
@target_options
@worker_options
@tolerance_options
@report_options
def command(
    target: Target,
    profiles: tuple[str, ...],
    settings: Settings,
    worker: dict[str, Any],
    scheduler: str | None,
    workers: int | None,
    ship: tuple[Path, ...],
    repeat: int,
    output: Path | None,
    rules: Rules,
    outputs: Outputs,
) -> int:
    """Run TARGET on every worker of a Dask cluster, and find the machines that disagree.

    The target, its inputs and the Python files beside it are sent to each worker, which needs repro-audit installed.

    Exit codes: 0 all agree, 1 some differ, 2 none differs but not all answered.
    """
    if scheduler == "":
        raise click.UsageError("--scheduler is empty. Give an address, or leave the flag out for a local cluster.")
    if worker["verbose"] or rules.rename:
        raise click.UsageError("fleet takes neither --verbose nor --rename.")

    from repro_audit.audit.fleet.survey import survey
    from repro_audit.cli import github
    from repro_audit.execute.spec import RunSpec
    from repro_audit.floats.fpu import keep_subnormals
    from repro_audit.report.views import fleet as view

    spec = RunSpec(target=target, settings=settings, profiles=profiles, **worker)
    with keep_subnormals():
        with progress() as say:
            result = survey(
                spec,
                rules,
                scheduler=scheduler,
                workers=workers,
                ship=ship,
                repeats=repeat,
                output=output,
                progress=say,
            )
        github.emit(outputs, view, result)
    if result.verdict == "incomplete":
        raise AuditError(f"{view.shortfall(result)}.")
    return int(result.verdict in ("different", "not-repeatable"))
