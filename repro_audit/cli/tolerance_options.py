"""The flags that say what is compared, and how closely."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from repro_audit.compare.tolerance import Rules, Tolerance
from repro_audit.errors import AuditError

_OPTIONS = (
    click.option("--max-ulp", type=int, metavar="N", help="Pass floats at most N steps apart."),
    click.option("--atol", type=float, metavar="X", help="Pass floats with |a-b| <= X + Y*|a|."),
    click.option("--rtol", type=float, metavar="Y", help="See --atol."),
    click.option("--max-scale-ulp", type=float, metavar="N", help="Pass floats within N ULPs of A's largest value."),
    click.option("--int-tol", type=int, metavar="N", help="Pass integers that differ by at most N."),
    click.option("--allow-cast", is_flag=True, help="Let the dtypes differ. Floats are measured in the narrower."),
    click.option("--tolerances", type=click.Path(path_type=Path), metavar="FILE", help="Tolerances by name, in TOML."),
    click.option("--only", multiple=True, metavar="GLOB", help="Compare only these names. May be repeated."),
    click.option("--ignore", multiple=True, metavar="GLOB", help="Leave these names out. May be repeated."),
    click.option("--rename", multiple=True, metavar="OLD=NEW", help="Pair a name, or part of one, with another."),
)


def tolerance_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the tolerance and selection flags, and passes them to the command as `rules`."""

    @functools.wraps(command)
    def with_rules(*args: Any, tolerances: Path | None, **params: Any) -> int:
        flags = Tolerance(**{key: params.pop(key) for key in Tolerance.__struct_fields__})
        rules = Rules(flags) if tolerances is None else Rules.from_file(tolerances, flags)
        rules = rules.naming(params.pop("only"), params.pop("ignore"), map(_rename, params.pop("rename")))
        return command(*args, rules=rules, **params)

    for option in reversed(_OPTIONS):
        option(with_rules)
    return with_rules


def _rename(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        raise AuditError(f"--rename {text} has no =. Write it as OLD=NEW.")
    return old, new
