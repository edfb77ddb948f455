"""The flags of the commands that run something: what to run, under which settings, and where."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.read_options import read_options
from repro_audit.errors import AuditError

if TYPE_CHECKING:
    from repro_audit.protocol.manifest import Target
    from repro_audit.storage.readers import ReadOptions

Command = Callable[..., int]
_PASSED_ON = "repro_audit.arguments"


class TargetCommand(click.Command):
    """Keeps what follows `--` for the workload, so that it is never taken for the TARGET."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_PASSED_ON] = tuple(args[end + 1 :])
        return super().parse_args(ctx, args[:end])


def target_options(command: Command) -> Command:
    """Adds TARGET and the flags that describe it, and passes `target`. The command's class is TargetCommand."""

    @click.argument("target_text", metavar="[TARGET] [-- ARGS]", required=False)
    @click.option("--input", "inputs", multiple=True, metavar="NAME=FILE", help="An input of the function or model.")
    @click.option(
        "--dim", "dims", multiple=True, metavar="NAME=N", help="A model's open dimension, for generated inputs."
    )
    @click.option("--collect", multiple=True, metavar="GLOB", help="The results are the files written that match this.")
    @click.option("--keep", multiple=True, metavar="GLOB", help="Compare these printed lines or written files too.")
    @click.option("--leave-out", multiple=True, metavar="GLOB", help="These printed lines or files are not results.")
    @click.option("--exec", "program", is_flag=True, help="Run any program: --exec -- PROGRAM ARGS.")
    @click.option("--framework", "frameworks", multiple=True, metavar="NAME", help="Op suite: only this framework.")
    @click.option("--ops", multiple=True, metavar="GLOB", help="Op suite: only these ops or families.")
    @read_options
    @functools.wraps(command)
    def with_target(*args: Any, target_text: str | None, program: bool, read: ReadOptions, **params: Any) -> int:
        flags = {
            name: params.pop(name) for name in ("inputs", "dims", "collect", "keep", "leave_out", "frameworks", "ops")
        }
        arguments = click.get_current_context().meta[_PASSED_ON]
        return command(*args, target=_target(target_text, program, arguments, read, **flags), **params)

    return with_target


def profile_options(command: Command) -> Command:
    """Adds --profile and --set, and passes `profiles` (their names) and `settings` (the layered result)."""

    @click.option("-p", "--profile", "profiles", multiple=True, metavar="NAME|FILE", help="Repeat to layer profiles.")
    @click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting, over the profiles.")
    @functools.wraps(command)
    def with_profile(*args: Any, profiles: tuple[str, ...], assignments: tuple[str, ...], **params: Any) -> int:
        from repro_audit.profiles.layers import layered

        return command(*args, profiles=profiles or ("default",), settings=layered(profiles, assignments), **params)

    return with_profile


def worker_options(command: Command) -> Command:
    """Adds the flags that say where a worker runs, and passes `worker`: keyword arguments for RunSpec."""

    @click.option("--device", default="", callback=_device, metavar="cpu|cuda[:N]", help="Where to compute.")
    @click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="S", help="Time limit for each run.")
    @click.option("--python", default="", metavar="PATH", help="Run in this other Python environment.")
    @click.option(
        "--launcher", default="", metavar="CMD", help="Start workers through this, as with taskset or torchrun."
    )
    @click.option("--cpu", default="", metavar="MODEL", help="Run on this CPU model, emulated by QEMU.")
    @click.option("-v", "--verbose", is_flag=True, help="Show what the workload prints, on stderr.")
    @functools.wraps(command)
    def with_worker(*args: Any, **params: Any) -> int:
        worker = {name: params.pop(name) for name in ("device", "timeout", "python", "launcher", "cpu", "verbose")}
        return command(*args, worker=worker, **params)

    return with_worker


def _device(context: click.Context, parameter: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"|cpu|cuda(:[0-9]{1,4})?", value):
        raise click.BadParameter(f"{value!r} is not cpu, cuda or cuda:N.")
    return value


def _target(
    text: str | None, program: bool, arguments: tuple[str, ...], read: ReadOptions, **flags: Sequence[str]
) -> Target:
    from repro_audit.execute.targets import build_target

    if program and text:
        raise AuditError(f"with --exec, the program goes after --, as in: --exec -- {text} ARGS")
    dims = dict(_pair(entry, "--dim", "batch=4") for entry in flags["dims"])
    if bad := [f"{name}={size}" for name, size in dims.items() if not re.fullmatch("[1-9][0-9]{0,9}", size)]:
        raise AuditError(f"--dim {bad[0]}: the size has to be a whole number above 0.")
    inputs = [_pair(entry, "--input", "x=x.npy") if "=" in entry else (entry, entry) for entry in flags["inputs"]]
    if len(dict(inputs)) < len(inputs):
        raise AuditError("two --input flags have the same name.")
    return build_target(
        text,
        program=program,
        args=arguments,
        inputs=dict(inputs),
        dims={name: int(size) for name, size in dims.items()},
        collect=flags["collect"],
        keep=flags["keep"],
        leave_out=flags["leave_out"],
        frameworks=[name for entry in flags["frameworks"] for name in entry.split(",")],
        ops=[glob for entry in flags["ops"] for glob in entry.split(",")],
        read=read,
    )


def _pair(entry: str, flag: str, example: str) -> tuple[str, str]:
    name, _, value = entry.partition("=")
    if not (name and value):
        raise AuditError(f"{flag} {entry}: write a name and a value, as in {flag} {example}.")
    return name, value
