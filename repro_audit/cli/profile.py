"""`repro-audit profile`."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from repro_audit.cli.output import STDOUT, Outputs, report_options, write_file
from repro_audit.errors import AuditError
from repro_audit.profiles.export.ascend import ascend_export
from repro_audit.profiles.export.python import python_export
from repro_audit.profiles.export.shell import shell_export
from repro_audit.profiles.export.sol import sol_export
from repro_audit.profiles.layers import Profile, built_in_names, layered_profile, load_profile
from repro_audit.registry import FRAMEWORKS
from repro_audit.report.text import printable
from repro_audit.report.views.profile import ListView, ShowView

_FRAMEWORKS = click.Choice(list(FRAMEWORKS), case_sensitive=False)
_DEFAULTS = {vendor: name for name, spec in FRAMEWORKS.items() for vendor in spec.default_for}
_TARGETS = click.Choice([*FRAMEWORKS, "shell", "sol", "ascend"], case_sensitive=False)


def _layers(function: Callable[..., int]) -> Callable[..., int]:
    """Adds the profiles and --set, and passes their layered result as `profile`."""

    @click.argument("names", metavar="NAME|FILE...", nargs=-1)
    @click.option(
        "-p", "--profile", "flagged", multiple=True, metavar="NAME|FILE", help="A profile, as `run` takes it."
    )
    @click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting, over the profiles.")
    @functools.wraps(function)
    def with_layers(names: tuple[str, ...], flagged: tuple[str, ...], assignments: tuple[str, ...], **rest: Any) -> int:
        if names and flagged:
            raise AuditError("give the profiles all with -p or all without, so that their order is clear.")
        if not (names or flagged or assignments):
            raise AuditError(f"name a profile: a file, or one of {', '.join(built_in_names())}.")
        return function(profile=layered_profile(names or flagged, assignments), **rest)

    return with_layers


@click.group("profile")
def command() -> None:
    """List, show and export profiles."""


@command.command("list")
@report_options
def list_profiles(outputs: Outputs) -> int:
    """List the built-in profiles; with --all, every setting too."""
    outputs.emit(ListView(), [load_profile(name) for name in built_in_names()])
    return 0


@command.command("show")
@report_options
@_layers
def show(profile: Profile, outputs: Outputs) -> int:
    """Show each setting of the layered profiles, and where it came from.

    A FILE is a TOML profile, Ascend's fusion_switch.cfg, or a JSON file of ge.* options.
    """
    outputs.emit(ShowView(), profile)
    return 0


@command.command("export")
@_layers
@click.option("--to", type=_TARGETS, required=True, help="What will read the export.")
@click.option(
    "--framework",
    type=_FRAMEWORKS,
    help=f"With --to sol (default: {_DEFAULTS['sol']}), ascend ({_DEFAULTS['ascend']}) or shell (all).",
)
@click.option("-o", "--output", default=STDOUT, metavar="PATH", help="Write this file; for ascend, into this folder.")
@click.option("--force", is_flag=True, help="Replace files that are there.")
def export(profile: Profile, to: str, framework: str | None, output: str, force: bool) -> int:
    """Print what to paste into production to get a profile's settings.

    The export runs without repro-audit. Its opening comment names each setting that it leaves out.
    """
    if to in FRAMEWORKS and framework not in (None, to):
        raise AuditError(f"--to {to} and --framework {framework} disagree. --framework is for sol, ascend and shell.")
    if to == "ascend":
        files = ascend_export(profile.settings, profile.name, framework or _DEFAULTS[to])
        text = "\n".join(f"# ---- {name} ----\n{content}" for name, content in files.items())
        paths = {Path(output, name): content for name, content in files.items()}
    else:
        text = _snippet(profile, to, framework)
        paths = {Path(output): text}
    if output == STDOUT:
        click.echo(text.encode(), nl=False)
    else:
        _write(paths, force)
    return 0


def _snippet(profile: Profile, to: str, framework: str | None) -> str:
    if to == "shell":
        return shell_export(profile.settings, profile.name, framework)
    if to == "sol":
        return sol_export(profile.settings, profile.name, framework or _DEFAULTS[to])
    return python_export(to, profile.settings, profile.name)


def _write(files: dict[Path, str], force: bool) -> None:
    for path in files:
        if os.path.isdir(path):
            raise AuditError(f"{path} is a folder. Give -o a file name.")
        if os.path.isfile(path.parent):
            raise AuditError(f"{path.parent} is a file, so {path.name} cannot go in it. Give -o another path.")
        if os.path.isfile(path) and not force:
            raise AuditError(f"{path} exists. Pass --force to replace it, or give -o another path.")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, content.encode())
        click.echo(f"Wrote {printable(str(path))}")
