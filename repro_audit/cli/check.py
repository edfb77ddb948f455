"""`repro-audit check`."""

import os
from pathlib import Path
from typing import Any

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.progress import progress
from repro_audit.cli.run_options import worker_options
from repro_audit.errors import AuditError

_PATH = click.Path(path_type=Path)


def _audit_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from repro_audit.audit.check.config import load_config

    try:
        return [name for name in load_config(context.params.get("file")).audits if name.startswith(typed)]
    except AuditError, OSError:
        return []


@click.command("check")
@click.argument("names", nargs=-1, metavar="[AUDIT]...", shell_complete=_audit_names)
@click.option("--update", is_flag=True, help="Write the results as this numerical class's baselines.")
@click.option("--from", "source", type=_PATH, metavar="DIR", help="With --update: accept these kept captures.")
@click.option("--allow-rounding", is_flag=True, help="Pass a difference that float64 shadows show to be rounding.")
@click.option("--init", is_flag=True, help="Write a starter repro-audit.toml. The arguments are then targets.")
@click.option("--config", "file", type=_PATH, metavar="FILE", help="The audits.  [default: the nearest, from here up]")
@click.option("--artifacts", type=_PATH, metavar="DIR", help="Keep failing captures here.  [default: captures/check]")
@worker_options
@report_options
def command(
    names: tuple[str, ...],
    update: bool,
    source: Path | None,
    allow_rounding: bool,
    init: bool,
    file: Path | None,
    artifacts: Path | None,
    worker: dict[str, Any],
    outputs: Outputs,
) -> int:
    """Run the audits in repro-audit.toml or [tool.repro-audit], and compare each with its baseline.

    Exit codes: 0 all match, 1 one differs, is not repeatable or has no baseline, 2 one could not run.
    """
    if source and not update:
        raise click.UsageError("--from goes with --update: repro-audit check --update --from DIR")
    if source and (artifacts or any(worker.values())):
        raise click.UsageError("--from runs nothing, so it takes none of the flags that say how to run.")
    if init:
        if update or allow_rounding or file or artifacts or outputs.files or any(worker.values()):
            raise click.UsageError("--init takes targets, and no other flag.")
        return _init(names)

    from copy import replace

    from repro_audit.audit.check.config import load_config
    from repro_audit.audit.check.project import accept_from, check
    from repro_audit.cli import github
    from repro_audit.floats.fpu import keep_subnormals
    from repro_audit.profiles.secrets import Scrubber
    from repro_audit.report.views import check as view
    from repro_audit.report.views.check_finding import brief

    config = load_config(file).allowing_rounding() if allow_rounding else load_config(file)
    if artifacts:
        config = replace(config, artifacts=artifacts.absolute())
    given = {"config": file, **{name: worker[name] for name in ("device", "python", "launcher", "cpu")}}
    # Audits run in the project's folder, which may not be this one.
    if os.path.exists(worker["python"]):
        worker["python"] = os.path.abspath(worker["python"])
    if os.path.exists(default := os.environ.get("REPRO_AUDIT_PYTHON", "")):
        os.environ["REPRO_AUDIT_PYTHON"] = os.path.abspath(default)
    with keep_subnormals():
        with progress() as say:
            result = accept_from(config, names, source) if source else check(config, names, update, worker, say)
        flags = (word for name, value in given.items() if value for word in (f"--{name}", str(value)))
        result.flags = Scrubber().arguments([*flags, *["--allow-rounding"] * allow_rounding])
        github.emit(outputs, view, result)
    if troubled := [outcome for outcome in result.outcomes if outcome.error]:
        raise AuditError("\n".join(f"{outcome.name}: {brief(outcome)}" for outcome in troubled))
    return int(result.verdict != "passed")


def _init(targets: tuple[str, ...]) -> int:
    from repro_audit.audit.check.starter import write_starter

    file = write_starter(Path.cwd(), targets)
    click.echo(f"Wrote {file.name}. Edit it to suit, then write the baselines, and commit both:")
    click.echo("  repro-audit check --update")
    return 0
