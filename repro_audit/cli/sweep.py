"""`repro-audit sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.output import Outputs, report_options, write_file
from repro_audit.cli.progress import progress
from repro_audit.cli.run_options import TargetCommand, profile_options, target_options, worker_options
from repro_audit.errors import AuditError

if TYPE_CHECKING:
    from repro_audit.profiles.settings import Settings
    from repro_audit.protocol.manifest import Target


@click.command("sweep", cls=TargetCommand)
@profile_options
@click.option("--only", multiple=True, metavar="GLOB", help="Vary only these settings, such as threads or 'isa_*'.")
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write the profile that pins what matters.")
@click.option("--force", is_flag=True, help="Replace that file.")
@target_options
@worker_options
@report_options
def command(
    target: Target,
    profiles: tuple[str, ...],
    settings: Settings,
    worker: dict[str, Any],
    only: tuple[str, ...],
    output: Path | None,
    force: bool,
    outputs: Outputs,
) -> int:
    """From a base profile, change one setting at a time: does it move TARGET's bits, how far, and at what cost?"""
    from repro_audit.audit.sweep import sweep
    from repro_audit.execute.spec import RunSpec
    from repro_audit.profiles.layers import profile_text
    from repro_audit.profiles.secrets import without_secrets
    from repro_audit.report.views import sweep as view

    if output and (output.is_dir() or not output.parent.is_dir()):
        raise AuditError(f"-o {output}: give a file in a folder that exists.")
    if output and output.exists() and not (force and output.suffix == ".toml"):
        raise AuditError(f"{output} exists. Choose another name, or pass --force to replace a .toml file.")
    with progress() as say:
        result = sweep(RunSpec(target=target, settings=settings, profiles=profiles, **worker), only, say)
    if output and result.pinned:
        description = f"Pins the settings that move {result.base.target}"
        write_file(output, profile_text(without_secrets(result.pinned.settings), description).encode())
        result.notes.append(f"The profile is in {output}.")
    elif output:
        result.notes.append(f"{output} was not written.")
    outputs.emit(view, result)
    return int(bool(result.moving) or not result.repeatable)
