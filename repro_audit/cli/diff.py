"""`repro-audit diff`."""

import functools
import gc
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.read_options import read_options
from repro_audit.cli.tolerance_options import tolerance_options
from repro_audit.compare.tolerance import Rules
from repro_audit.floats.fpu import keep_subnormals

if TYPE_CHECKING:
    from repro_audit.storage.readers import ReadOptions


def _without_blas_threads(command: Callable[..., int]) -> Callable[..., int]:
    """OpenBLAS's idle threads spin after NumPy is imported, on the cores that the comparison needs."""

    @functools.wraps(command)
    def single_threaded(**params: Any) -> int:
        if "numpy" not in sys.modules:
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
        return command(**params)

    return single_threaded


@click.command("diff")
@click.argument("inputs", nargs=-1, metavar="A B [C...]")
@report_options
@tolerance_options
@click.option("--allow-rounding", is_flag=True, help="Pass two `run --shadow` captures that differ only by rounding.")
@_without_blas_threads
@read_options
def command(inputs: tuple[str, ...], outputs: Outputs, rules: Rules, read: ReadOptions, allow_rounding: bool) -> int:
    """Measure how far B is from A, the reference. With three or more inputs, find which agree.

    Each is a tensor file, a folder of them, or a capture; FILE:NAME picks one tensor. With no tolerance, only the
    same bits, dtype and shape pass. With several, an element passes if any one of them holds.

    Exit codes: 0 identical or within tolerance, 1 different, 2 trouble.
    """
    if len(inputs) < 2:
        raise click.UsageError(f"diff compares two or more inputs, and was given {len(inputs)}.")

    from repro_audit.audit.diff import detail_for, diff_bundles, open_sides
    from repro_audit.report.views import diff as view

    # A result may be millions of small objects with no cycles, which the collector would go through again and again.
    gc.set_threshold(1_000_000)
    with keep_subnormals():
        bundles = open_sides(inputs, read, rules)
        detail = detail_for(bundles, rules, everything=outputs.everything, html="html" in outputs.files)
        result = diff_bundles(bundles, rules, detail, allow_rounding=allow_rounding)
        outputs.emit(view, result)
    return 0 if result.passed else 1
