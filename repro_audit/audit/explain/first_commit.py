"""Bisects the history between two sides whose revisions are a cause."""

import functools
import glob

from repro_audit.audit.explain.causes import moved
from repro_audit.audit.explain.control import Control
from repro_audit.audit.explain.git.bisect import bisect
from repro_audit.audit.explain.git.checkout import remove_checkout
from repro_audit.audit.explain.git.repository import git_or_empty, is_ancestor, project_of, subject_of
from repro_audit.audit.explain.result import Bisection, Commit
from repro_audit.audit.explain.rounding_or_bug import Shadows
from repro_audit.audit.explain.sides.revision import KEY
from repro_audit.compare.tolerance import NO_RULES
from repro_audit.errors import AuditError
from repro_audit.execute.run_cache import RunCache
from repro_audit.execute.runs import Bits, bits_of, discard
from repro_audit.profiles.settings import Settings
from repro_audit.shadow.result import Judgement


def first_commit(
    cache: RunCache, a: Control, b: Control, causes: list[str], shadows: Shadows, ends_differ_by: Judgement
) -> Bisection | None:
    """None if neither side's revision descends from the other's. The working tree comes right after HEAD."""
    project = project_of(cache.base.target.path)
    head = git_or_empty(project, "rev-parse", "--verify", "--quiet", "HEAD")
    # Each commit runs with the other causes as B has them, since the revision may matter only together with those.
    others = moved(a.choices, b.choices, causes)
    others.pop(KEY, None)
    ends = [str(side.choices.get(KEY, "")) for side in (a, b)]
    if not ends[0] or (ends[1] and is_ancestor(project, ends[1], ends[0])):
        ends.reverse()
    older, newer = ends
    if not is_ancestor(project, older, newer or head):
        return None
    watched = _names_that_moved(bits_of(a.plain), bits_of(b.plain))

    def at(commit: str) -> Settings:
        return others | {KEY: commit} if commit else others

    @functools.cache
    def results(commit: str) -> Bits:
        bits = cache.bits(at(commit)) if cache.knows(at(commit)) else None
        if bits is None:
            discard(capture := cache.run(at(commit), f"bisecting at {cache.describe({KEY: commit})}"))
            bits = bits_of(capture)
        found = frozenset(entry for entry in bits if not watched or entry[0] in watched)
        if not found:
            raise AuditError("it gives none of the results that differ between the sides.")
        return found

    def same_kind(reference: Settings, commit: Settings) -> bool:
        """Between ends that differ in logic, or in accuracy, a commit that only rounds otherwise is not sought."""
        if not (ends_differ_by.is_fault or ends_differ_by.worse):
            return True
        rules = NO_RULES.naming(tuple(glob.escape(str(name)) for name in watched), (), ())
        found = shadows.judge_choices(reference, commit, rules)
        if found.nature == "undecided":
            raise AuditError(f"undecided: {found.reason}.")
        return found.is_fault or bool(found.worse and not ends_differ_by.is_fault)

    def differs(reference: str, commit: str) -> bool:
        try:
            return results(reference) != results(commit) and same_kind(at(reference), at(commit))
        finally:
            if commit not in ends:
                remove_checkout(commit, cache.runs.folder)

    if newer:
        return bisect(project, older, newer, differs)
    try:
        if older == head or not differs(older, head):
            return Bisection(None)
    except AuditError as error:
        found = bisect(project, older, head, differs)
        found.skipped.append(Commit(head, subject_of(project, head), error.brief))
        at_end = found.commit and found.commit.hash == head
        return Bisection(None, found.skipped, [*found.untested, head]) if at_end else found
    return bisect(project, older, head, differs)


def _names_that_moved(a: Bits, b: Bits) -> set[object]:
    """The results that both sides give, with other values. A commit that only adds another result is not sought."""
    return {entry[0] for entry in a - b} & {entry[0] for entry in b - a}
