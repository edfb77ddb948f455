"""Measures the suite's ops, or the user's function, in workers that run under a profile."""

import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from msgspec import Struct

from repro_audit.audit.accuracy.domains import Bounds, Domain, domain_of
from repro_audit.audit.accuracy.evaluator import Evaluator, OpFailed
from repro_audit.audit.accuracy.op_selection import Subject, function_subjects, suite_subjects
from repro_audit.audit.accuracy.parallel import tally_in_chunks
from repro_audit.audit.accuracy.references import REFERENCES
from repro_audit.audit.accuracy.results import Accuracy, Gate, Measurement, Tally, Unit
from repro_audit.audit.accuracy.sums import SUMS, ExactSums, exact_sums, tally_of_sums
from repro_audit.audit.accuracy.tallies import confirmed, tally_of
from repro_audit.errors import AuditError
from repro_audit.execute.runs import core_count
from repro_audit.execute.spec import RunSpec
from repro_audit.floats.convert import decode, encode
from repro_audit.floats.formats import DType
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.tensor import Array
from repro_audit.suite.inputs import generate

# Each worker holds its own copy of the frameworks.
_MOST_WORKERS = 8
_INPUTS_PER_WORKER = 1 << 28


class Plan(Struct, frozen=True, kw_only=True):
    ops: tuple[str, ...] = ()
    # Set where the RunSpec's target is the user's function.
    reference: str = ""
    frameworks: tuple[str, ...] = ()
    dtypes: tuple[DType, ...] = ()
    exhaustive: bool = False
    bounds: Bounds | None = None
    samples: int | None = None
    gate: Gate | None = None


def measure_ops(spec: RunSpec, plan: Plan, progress: Callable[[str], None] = lambda message: None) -> Accuracy:
    session = _Session(spec, plan, progress)
    # Whatever is wrong with the arguments is said before a worker starts.
    sizes = [session.domain(subject).size for subject in session.subjects(plan.frameworks or tuple(FRAMEWORKS))]
    workers = (
        1 if spec.device.startswith("cuda") else min(core_count() // 2, _MOST_WORKERS, max(sizes) // _INPUTS_PER_WORKER)
    )
    survey = not plan.frameworks and not plan.reference
    with ExitStack() as stack:
        progress("starting the worker")
        evaluators = [stack.enter_context(Evaluator(spec, survey)) for _ in range(max(workers, 1))]
        usable = [evaluator.connect() for evaluator in evaluators][-1]
        if survey and not usable:
            raise AuditError(f"--device {spec.device}: no installed framework sees a GPU here.")
        results = session.measure(session.subjects(plan.frameworks or usable), evaluators)
        manifest = [evaluator.finish() for evaluator in reversed(evaluators)][-1]
    if not results:
        name, reason = next(iter(session.skipped.items()))
        raise AuditError(f"no op could run. The first, {name}, failed with {reason}")
    notes = [*session.notes(), *manifest.notes]
    return Accuracy(results, plan.gate, session.skipped, notes, spec.profiles, manifest.settings, manifest.environment)


class _Session:
    def __init__(self, spec: RunSpec, plan: Plan, progress: Callable[[str], None]) -> None:
        self.skipped: dict[str, str] = {}
        self._spec, self._plan, self._progress = spec, plan, progress
        self._domain = functools.cache(domain_of)
        self._sums: dict[tuple[str, DType], ExactSums] = {}
        self._converted: dict[str, str] = {}

    def subjects(self, frameworks: Sequence[str]) -> list[Subject]:
        plan = self._plan
        if plan.reference:
            return function_subjects(self._spec.target, plan.reference, plan.frameworks, plan.dtypes)
        subjects = suite_subjects(plan.ops, frameworks, plan.dtypes)
        if plan.exhaustive and not plan.ops:
            return [subject for subject in subjects if REFERENCES[subject.exact].arity == 1]
        return subjects

    def domain(self, subject: Subject) -> Domain:
        plan = self._plan
        if subject.exact not in SUMS:
            arity = REFERENCES[subject.exact].arity
            return self._domain(subject.dtype, arity, plan.bounds, plan.exhaustive, plan.samples)
        if plan.exhaustive or plan.bounds or plan.samples:
            raise AuditError(
                f"{subject.op} runs on fixed inputs: --exhaustive, --range and --samples do not apply to it."
            )
        return Domain(
            1, False, lambda *_: [generate(operand, subject.dtype.name).load() for operand in subject.operands]
        )

    def measure(self, subjects: Sequence[Subject], evaluators: Sequence[Evaluator]) -> list[Measurement]:
        self._evaluators = itertools.cycle(evaluators)
        results = []
        for number, subject in enumerate(subjects, 1):
            label = f"{subject.name} ({number} of {len(subjects)})"
            self._progress(label)
            domain, is_sum = self.domain(subject), subject.exact in SUMS
            try:
                tally = self._sum(subject, domain) if is_sum else self._elementwise(subject, domain, label)
            except OpFailed as failure:
                self.skipped[subject.name] = str(failure)
                continue
            unit: Unit = "scale ULP" if is_sum else "ULP"
            results.append(
                Measurement(str(subject.op), subject.framework, subject.dtype.name, tally, unit, domain.exhaustive)
            )
        return results

    def notes(self) -> list[str]:
        if not self._converted:
            return []
        (name, dtype), *others = self._converted.items()
        more = f" So were {len(others)} more." if others else ""
        return [f"{name} gave {dtype}, and was converted to the dtype of its inputs before measuring.{more}"]

    def _elementwise(self, subject: Subject, domain: Domain, label: str) -> Tally:
        reference, dtype = REFERENCES[subject.exact], subject.dtype

        def chunk(start: int, stop: int) -> Tally:
            inputs = domain.read(start, stop)
            return tally_of(reference, inputs, dtype, self._compute(subject, inputs, stop - start), dtype)

        tally = tally_in_chunks(chunk, domain.size, dtype, lambda done: self._progress(f"{label}: {done:.0%}"))
        return confirmed(tally, reference, dtype)

    def _sum(self, subject: Subject, domain: Domain) -> Tally:
        operands, key = domain.read(0, 1), (str(subject.op), subject.dtype)
        if key not in self._sums:
            self._sums[key] = exact_sums(subject.exact, operands, subject.dtype)
        exact = self._sums[key]
        return tally_of_sums(exact, self._compute(subject, operands, exact.high.size), subject.dtype)

    def _compute(self, subject: Subject, operands: Sequence[Array], size: int) -> Array:
        outputs, dtype = next(self._evaluators).compute(subject.framework, subject.op, subject.dtype, operands, size)
        if dtype == subject.dtype:
            return outputs
        self._converted[subject.name] = dtype.name
        return encode(decode(outputs, dtype), subject.dtype)
