"""Every op of the suite, and selection by glob. Importing this imports no framework."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from repro_audit.errors import AuditError, suggest
from repro_audit.registry import FRAMEWORKS
from repro_audit.suite.op_definition import Case, Op
from repro_audit.suite.ops import edges, elementwise, layers, linear, reductions

OPS: dict[str, Op] = {op.name: op for group in (elementwise, reductions, linear, layers, edges) for op in group.OPS}


def cases(frameworks: Collection[str] = FRAMEWORKS, globs: Sequence[str] = ()) -> list[Case]:
    """What `globs` select in these frameworks, in running order. No globs select everything."""
    for framework in frameworks:
        if framework not in FRAMEWORKS:
            raise AuditError(f"unknown framework {framework!r}. {suggest(framework, FRAMEWORKS)}")
    known = _all_cases(frameworks)
    for glob in globs:
        if not any(_matches(case, glob) for case in known):
            raise _no_match(glob, frameworks)
    return [case for case in known if not globs or any(_matches(case, glob) for glob in globs)]


def select(globs: Sequence[str]) -> list[Op]:
    """The ops that `globs` select in any framework."""
    chosen = {case.op.name for case in cases(FRAMEWORKS, globs)}
    return [op for op in OPS.values() if op.name in chosen]


def case_named(name: str) -> Case | None:
    """The case that gives the tensor FRAMEWORK.OP.DTYPE, if this version of the suite has it."""
    match name.split("."):
        case [framework, op, dtype] if framework in FRAMEWORKS and op in OPS and dtype in OPS[op].dtypes_in(framework):
            return Case(framework, OPS[op], dtype)
    return None


def _all_cases(frameworks: Collection[str]) -> list[Case]:
    return [
        Case(framework, op, dtype)
        for framework in dict.fromkeys(frameworks)
        for op in OPS.values()
        for dtype in op.dtypes_in(framework)
    ]


def _matches(case: Case, glob: str) -> bool:
    framework, op, dtype = case
    # Without the dot test, `t*` would select every op of a framework whose name starts with t.
    dotted = (case.name, f"{framework}.{op.name}", f"{op.name}.{dtype}")
    return any(fnmatchcase(name, glob) for name in (dotted if "." in glob else (op.name, op.family)))


def _no_match(glob: str, frameworks: Collection[str]) -> AuditError:
    everything = _all_cases(FRAMEWORKS)
    if elsewhere := dict.fromkeys(case.framework for case in everything if _matches(case, glob)):
        return AuditError(
            f"no op matches {glob!r} in {', '.join(frameworks)}. The suite has it for {', '.join(elsewhere)}."
        )
    names = [case.name for case in everything] if "." in glob else [*OPS, *(op.family for op in OPS.values())]
    return AuditError(f"no op of the suite matches {glob!r}. {suggest(glob, names)}")
