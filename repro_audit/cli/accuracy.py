"""`accuracy`: how far is this op from the exact result?"""

import math
from typing import TYPE_CHECKING, Any

import click

from repro_audit.cli.output import Outputs, report_options
from repro_audit.cli.progress import progress
from repro_audit.cli.run_options import profile_options, worker_options
from repro_audit.errors import AuditError
from repro_audit.floats.formats import DType, dtype_named

if TYPE_CHECKING:
    from repro_audit.audit.accuracy.results import Accuracy, Allowance, Gate

_FOR_DUMPS = ("reference", "inputs", "dump", "dtypes", "max_error", "allow")


class _Number(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A decimal or a hex float, so that a worst input can be pasted back."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = float.fromhex(value) if "0x" in str(value).lower() else float(value)
        except ValueError, OverflowError:
            number = math.nan
        if math.isnan(number):
            self.fail(f"{value!r} is not a number such as 0.5, 1e-3 or 0x1.8p+0.", param, ctx)
        return number


@click.command("accuracy")
@click.argument("ops", metavar="[OP]... | FILE.py:FUNC", nargs=-1)
@click.option("--framework", "frameworks", multiple=True, metavar="NAME", help="Only this framework.")
@click.option("--dtype", "dtypes", multiple=True, metavar="NAME", help="A float format.  [default: float32]")
@click.option("--exhaustive", is_flag=True, help="Try every input of an 8, 16 or 32-bit format.")
@click.option(
    "--range", "bounds", type=_Number(), nargs=2, metavar="LO HI", help="Only inputs from LO to HI, inclusive."
)
@click.option("--samples", type=click.IntRange(1, 1 << 26), metavar="N", help="About how many inputs to sample.")
@click.option("--reference", metavar="NAME", help="What your function or dump computes, such as sqrt.")
@click.option("--inputs", multiple=True, metavar="FILE", help="A dump's inputs. Give it twice for two operands.")
@click.option("--outputs", "dump", metavar="FILE", help="What another device computed from --inputs.")
@click.option("--max-error", type=_Number(), metavar="X", help="Exit 1 if an error is over X ULP.")
@click.option("--allow", multiple=True, type=click.Choice(["flushed", "special"]), help="Let these pass --max-error.")
@profile_options
@worker_options
@report_options
def command(outputs: Outputs, max_error: float | None, allow: tuple[Allowance, ...], **flags: Any) -> int:
    """Measure the error of ops against the exact result, in ULPs.

    \b
    repro-audit accuracy                         every elementwise op, in every framework
    repro-audit accuracy exp --exhaustive        all 2^32 float32 inputs
    repro-audit accuracy dot matmul              against exact sums
    repro-audit accuracy my.py:root --reference sqrt --max-error 1
    repro-audit accuracy --reference sqrt --inputs x.raw --outputs y.raw
    """
    from repro_audit.report.views import accuracy as view

    measure = _measure_dump if flags["inputs"] or flags["dump"] else _measure_ops
    result = measure(_gate(max_error, allow), **flags)
    outputs.emit(view, result)
    return {"over-limit": 1, "incomplete": 2}.get(result.verdict, 0)


def _gate(max_error: float | None, allow: tuple[Allowance, ...]) -> Gate | None:
    from repro_audit.audit.accuracy.results import Gate

    if max_error is None:
        if allow:
            raise AuditError("--allow loosens --max-error, and does nothing without it.")
        return None
    if max_error < 0:
        raise AuditError(f"--max-error {max_error:g}: an error is never negative. Correct rounding is 0.5.")
    return Gate(max_error, allow)


def _measure_dump(
    gate: Gate | None, reference: str | None, inputs: tuple[str, ...], dump: str | None, **flags: Any
) -> Accuracy:
    from repro_audit.audit.accuracy.dumps import measure_dump
    from repro_audit.audit.accuracy.op_selection import reference_name

    context = click.get_current_context()
    for parameter in context.command.params:
        name = parameter.name or ""
        if context.params.get(name) and name not in _FOR_DUMPS and not name.startswith("report_"):
            given = "an op" if name == "ops" else parameter.opts[-1]
            raise AuditError(f"nothing is run for --inputs and --outputs, so {given} does not apply. Leave it out.")
    dtypes = [dtype_named(name) for name in _split(flags["dtypes"])]
    if not (reference and inputs and dump) or len(dtypes) > 1:
        raise AuditError("a dump needs --reference NAME, --inputs FILE and --outputs FILE, and at most one --dtype.")
    with progress() as show:
        return measure_dump(reference_name(reference), inputs, dump, dtypes[0] if dtypes else None, gate, show)


def _measure_ops(gate: Gate | None, ops: tuple[str, ...], reference: str | None, **flags: Any) -> Accuracy:
    from repro_audit.audit.accuracy.op_measurement import Plan, measure_ops
    from repro_audit.audit.accuracy.op_selection import reference_name
    from repro_audit.execute.spec import RunSpec
    from repro_audit.execute.targets import build_target
    from repro_audit.registry import framework_named

    own = any(":" in op or op.endswith(".py") for op in ops)
    if (own or reference) and not (reference and len(ops) == 1 and ":" in ops[0]):
        raise AuditError(
            "your own function is measured alone, and needs a reference: accuracy FILE.py:FUNC --reference sqrt.\n"
            "The suite's ops need none: accuracy sqrt exp."
        )
    if flags["exhaustive"] and flags["samples"]:
        raise AuditError("--exhaustive tries every input, so --samples does not apply. Give one of them.")
    plan = Plan(
        ops=() if own else _split(ops),
        reference=reference_name(reference) if reference else "",
        frameworks=tuple(dict.fromkeys(map(framework_named, _split(flags["frameworks"])))),
        dtypes=tuple(dict.fromkeys(map(_float_format, _split(flags["dtypes"])))),
        exhaustive=flags["exhaustive"],
        bounds=flags["bounds"],
        samples=flags["samples"],
        gate=gate,
    )
    target = build_target(ops[0] if own else None)
    spec = RunSpec(target=target, settings=flags["settings"], profiles=flags["profiles"], **flags["worker"])
    with progress() as show:
        return measure_ops(spec, plan, show)


def _split(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(word for entry in entries for word in entry.split(","))


def _float_format(name: str) -> DType:
    if (dtype := dtype_named(name)).kind != "float":
        raise AuditError(f"--dtype {name}: errors are measured in a real float format, such as float32.")
    return dtype
