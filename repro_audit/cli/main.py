"""Dispatches to a command, and turns whatever happens into an exit code."""

import atexit
import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

import click

from repro_audit import __version__
from repro_audit.errors import AuditError

# Each is a module of this package with a `command`, which returns its exit code: 0 same, 1 differs.
COMMANDS = {
    "run": "Run under a profile and capture the outputs.",
    "diff": "Measure how far apart files or captures are.",
    "explain": "Find the op, the line, the setting and the fix.",
    "sweep": "See which settings move a workload's bits.",
    "accuracy": "Measure an op's error against the exact result.",
    "check": "Compare the project's audits with their baselines.",
    "fleet": "Find the machines of a cluster that disagree.",
    "show": "Describe a capture or a tensor file.",
    "env": "Describe this machine.",
    "profile": "List, show and export profiles.",
}
TROUBLE = 2
INTERRUPTED = 130


class _Commands(click.Group):
    """Imports only the command that was asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"repro_audit.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would exit 1, which means "differs".
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return TROUBLE
        except EOFError as error:
            # click would take this for Ctrl-D at a prompt.
            raise AuditError(f"a file ended early: {error}") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="repro-audit")
def cli() -> None:
    """Find out whether, how much, where and why your numbers changed.

    Exit codes: 0 same or within tolerance, 1 differs, 2 trouble.
    """


def exit_code(args: list[str] | None = None) -> int:
    try:
        return cli.main(args, prog_name="repro-audit", standalone_mode=False) or 0
    except click.Abort:
        return INTERRUPTED
    except click.ClickException as error:
        error.show()
    except AuditError as error:
        _complain(str(error))
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except Exception:
        import traceback

        _complain(f"repro-audit itself failed. Please report this:\n{traceback.format_exc()}")
    return TROUBLE


def main() -> NoReturn:
    # Unwinding stops the workers and removes their half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Searching the imported modules for cycles, as they load and again at exit, is a quarter of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.exit(exit_code())


def _complain(message: str) -> None:
    from repro_audit.profiles.secrets import scrubbed
    from repro_audit.report.text import printable

    lines = map(printable, scrubbed(message).rstrip().split("\n"))
    click.echo("error: " + "\n       ".join(lines), err=True)
