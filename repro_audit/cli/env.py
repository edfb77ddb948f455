"""`repro-audit env`."""

from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.progress import progress
from repro_audit.cli.run_options import profile_options, worker_options

if TYPE_CHECKING:
    from repro_audit.profiles.settings import Settings


@click.command("env")
@profile_options
@click.option("--framework", "frameworks", multiple=True, metavar="NAME", help="Only this framework, beside NumPy.")
@worker_options
@report_options
def command(
    profiles: tuple[str, ...],
    settings: Settings,
    frameworks: tuple[str, ...],
    worker: dict[str, Any],
    outputs: Outputs,
) -> int:
    """Describe this machine and its libraries, and measure its numerical class under a profile.

    Machines of one class gave the same bits in every probe op. `check` keeps a baseline for each class.
    """
    from repro_audit.audit.env import describe
    from repro_audit.report.views import env as view

    with progress() as say:
        result = describe([name for entry in frameworks for name in entry.split(",")], profiles, settings, worker, say)
    outputs.emit(view, result)
    return 0
