"""`repro-audit show`."""

from typing import TYPE_CHECKING

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.read_options import read_options

if TYPE_CHECKING:
    from repro_audit.storage.readers import ReadOptions


@click.command("show")
@click.argument("path")
@read_options
@report_options
def command(path: str, read: ReadOptions, outputs: Outputs) -> int:
    """Describe a capture, a tensor file or a folder of them.

    PATH:NAME picks one tensor and lists its values. A capture's digests are verified.
    """
    from repro_audit.audit.show import describe
    from repro_audit.report.views import show

    outputs.emit(show, describe(path, read, outputs.everything))
    return 0
