"""What to measure: the ops and dtypes that the arguments name, in the frameworks that have them."""

from collections.abc import Sequence
from typing import NamedTuple

from repro_audit.audit.accuracy.references import REFERENCES
from repro_audit.audit.accuracy.sums import SUMS
from repro_audit.errors import AuditError, suggest
from repro_audit.floats.formats import DTYPES, DType
from repro_audit.protocol.manifest import Target
from repro_audit.registry import BASE, FRAMEWORKS
from repro_audit.suite.catalog import OPS, cases
from repro_audit.suite.op_definition import Op, Operand

DEFAULT_DTYPE = DTYPES["float32"]
# A user's sum or product is given the operands of this op.
_STAND_INS = {"sum": "sum", "dot": "dot", "matmul": "matmul_deep"}


class Subject(NamedTuple):
    framework: str
    op: str | Target
    dtype: DType
    # A key of REFERENCES or of SUMS.
    exact: str
    operands: tuple[Operand, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.framework}.{self.op}.{self.dtype.name}"


def reference_name(word: str) -> str:
    """NumPy's `arcsin` and its kin are accepted for `asin`."""
    known = [*REFERENCES, *_STAND_INS]
    if (name := word.lower().replace("arc", "a", 1)) not in known:
        raise AuditError(f"there is no reference for {word!r}. {suggest(word, known)}")
    return name


def function_subjects(
    function: Target, reference: str, frameworks: Sequence[str], dtypes: Sequence[DType]
) -> list[Subject]:
    operands = OPS[_STAND_INS[reference]].operands if reference in _STAND_INS else ()
    return [
        Subject(framework, function, dtype, reference, operands)
        for framework in frameworks or [BASE.name]
        for dtype in dtypes or [DEFAULT_DTYPE]
    ]


def suite_subjects(globs: Sequence[str], frameworks: Sequence[str], dtypes: Sequence[DType]) -> list[Subject]:
    """With no globs, the elementwise ops. The result is ordered by op."""
    subjects: dict[str, Subject] = {}
    for glob in globs or ("elementwise", "sigmoid"):
        chosen = cases(frameworks, [glob]) if globs else [c for c in cases(globs=[glob]) if c.framework in frameworks]
        measurable = [case for case in chosen if _is_measurable(case.op, glob)]
        if globs and not measurable:
            raise AuditError(f"{glob!r} has no exact reference. These have: {', '.join(measurable_names())}.")
        named_dtypes = [dtype for dtype in DTYPES.values() if glob.endswith(f".{dtype.name}")]
        found = [
            Subject(framework, op.name, dtype, op.exact, op.operands)
            for framework, op, _ in measurable
            for dtype in named_dtypes or dtypes or [DEFAULT_DTYPE]
            if _has_dtype(framework, op, dtype)
        ]
        if not found and (globs or not subjects):
            raise AuditError(
                f"{glob!r} does not run in {' or '.join(dtype.name for dtype in dtypes)} in {', '.join(frameworks)}.\n"
                "To measure a function of your own in that format, give FILE.py:FUNCTION and --reference."
            )
        subjects |= {subject.name: subject for subject in found}
    order = {name: place for names in (OPS, FRAMEWORKS) for place, name in enumerate(names)}
    return sorted(subjects.values(), key=lambda subject: (order[str(subject.op)], order[subject.framework]))


def measurable_names() -> list[str]:
    return [op.name for op in OPS.values() if _is_measurable(op, "")]


def _is_measurable(op: Op, glob: str) -> bool:
    # An op such as sqrt_table is sqrt on other inputs, and accuracy brings its own.
    return op.exact in SUMS or (op.exact in REFERENCES and (op.name == op.exact or op.name in glob.split(".")))


def _has_dtype(framework: str, op: Op, dtype: DType) -> bool:
    # ml_dtypes gives NumPy's elementwise functions every narrow format but HiFloat8.
    through_ml_dtypes = framework == BASE.name and op.exact in REFERENCES and dtype.encoding != "tapered"
    return through_ml_dtypes or dtype.name in op.dtypes_in(framework)
