"""Runs one audit: its repeats, its class, and a trace and shadows only when they are wanted."""

import functools
import time
from collections.abc import Sequence
from copy import replace

from repro_audit.audit.check.config import Audit
from repro_audit.audit.check.rounding import judge_rounding, summariser
from repro_audit.audit.fingerprint import Prober
from repro_audit.audit.tracing import checked_trace
from repro_audit.compare.named_tensors import bundles_agree, compare_bundles
from repro_audit.compare.results import Comparison
from repro_audit.errors import AuditError
from repro_audit.execute.repeats import differing_repeats
from repro_audit.execute.runs import Runs, manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.protocol.job import Tracing
from repro_audit.protocol.trace import Step
from repro_audit.shadow.result import Judgement
from repro_audit.storage.baseline import FORMAT, Record, Recorded
from repro_audit.storage.tensor import Bundle
from repro_audit.storage.trace import has_trace, read_trace

# Unless the audit asks for a trace, it gets one only within these limits.
SMALL_TRACE_STEPS = 2000
TRACE_SLOWDOWN, TRACE_SECONDS = 3, 30


class AuditRun:
    def __init__(self, audit: Audit, spec: RunSpec, runs: Runs, prober: Prober) -> None:
        self._audit, self._spec, self._runs = audit, spec, runs
        started = time.monotonic()
        first = runs.run(spec, audit.name)
        self._seconds = time.monotonic() - started
        rules = audit.policy.rules
        self.shadows = summariser(lambda: runs.run(replace(spec, shadow=True), f"{audit.name}, with shadows"), rules)
        # The first run, and each repeat that gave other bits.
        captures = [first]
        # The first repeat that was beyond the tolerance.
        self.disagreement: Comparison | None = None
        # What the shadows say of that repeat.
        self.judgement: Judgement | None = None
        repeats = audit.keys.repeat
        for number, again in differing_repeats(runs, spec, first, repeats, name=audit.name):
            if not bundles_agree(first, again, rules):
                a, b = replace(first, label="run 1", manifest=None), replace(again, label=f"run {number}")
                comparison = compare_bundles(a, b, rules)
                if audit.policy.allow_rounding:
                    self.judgement = judge_rounding(comparison, first, again, (self.shadows, self.shadows))
                if not (self.judgement and self.judgement.allowed):
                    self.disagreement, repeats = comparison, number
                    break
            captures.append(again)
        if not self.disagreement:
            captures = [runs.lookalikes.settled(each, runs.attempt) for each in captures]
        for each in captures:
            manifest_of(each).notes += runs.notes
        failed = [tensor.name for tensor in self.disagreement.moved] if self.disagreement else []
        fingerprint = prober.class_of(spec, manifest_of(first))
        record = Record(format=FORMAT, audit=audit.name, fingerprint=fingerprint, repeatable=not self.disagreement)
        self.runs = [
            Recorded(record, replace(each, manifest=replace(manifest_of(each), repeats=repeats, unstable=failed)))
            for each in captures
        ]

    @functools.cached_property
    def steps(self) -> Sequence[Step]:
        """The trace, or nothing if the audit has none."""
        wanted, first = self._audit.policy.trace, self.runs[0].capture
        if wanted is False or (wanted is None and not self._spec.target.is_traceable):
            return ()
        if wanted:
            return self._traced(first, self._spec)
        try:
            steps = self._traced(first, replace(self._spec, timeout=TRACE_SLOWDOWN * self._seconds + TRACE_SECONDS))
        except AuditError:
            # The verdict does not rest on a trace that nobody asked for.
            return ()
        return steps if len(steps) <= SMALL_TRACE_STEPS else ()

    def _traced(self, plain: Bundle, spec: RunSpec) -> Sequence[Step]:
        if has_trace(plain):
            return read_trace(plain)
        traced = self._runs.run(replace(spec, tracing=Tracing()), f"{self._audit.name}, tracing")
        checked = checked_trace(self._runs, spec, Tracing(), traced, plain)
        # Where runs differ among themselves, or tracing changes them, a trace would blame the wrong op.
        unsound = checked.disagreement or not checked.faithful
        return read_trace(checked.capture) if has_trace(checked.capture) and not unsound else ()
