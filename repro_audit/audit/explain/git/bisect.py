"""Finds the first commit between two revisions that shows their difference."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from repro_audit.audit.explain.git.repository import git_or_empty, history, parents_of, subject_of
from repro_audit.audit.explain.result import Bisection, Commit
from repro_audit.errors import AuditError

# Whether the second commit differs from the first in the way that is sought. It raises if a commit cannot be judged.
type Differs = Callable[[str, str], bool]


def bisect(project: Path, older: str, newer: str, differs: Differs) -> Bisection:
    """`newer` is known to differ from its ancestor `older`.

    The search follows one chain of commits. If it ends at a merge, and the merged branch shows the difference against
    the commit that it forked from, the search goes on in that branch. Otherwise the merge itself made the difference.
    """
    skipped: dict[str, str] = {}

    def verdict(reference: str, commit: str) -> bool | None:
        try:
            return differs(reference, commit)
        except AuditError as error:
            skipped[commit] = error.brief
            return None

    while True:
        last_same, *untested, first = _boundary(history(project, older, newer), verdict)
        merged = [parent for parent in parents_of(project, first) if parent != last_same] if not untested else []
        forks = ((git_or_empty(project, "merge-base", last_same, tip), tip) for tip in merged)
        branch = next(((fork, tip) for fork, tip in forks if fork and fork != tip and verdict(fork, tip)), None)
        if branch is None:
            break
        older, newer = branch
    return Bisection(
        Commit(first, subject_of(project, first)),
        [Commit(commit, subject_of(project, commit), reason) for commit, reason in skipped.items()],
        untested,
    )


def _boundary(chain: list[str], verdict: Callable[[str, str], bool | None]) -> list[str]:
    """The last commit that is like the chain's first, those that could not be judged, and the first that differs."""
    same, different = 0, len(chain) - 1
    passed_over: set[int] = set()
    while not passed_over.issuperset(range(same + 1, different)):
        # Commits that do not run come in stretches, so the next try is the middle of the longest stretch untried.
        fences = sorted({same, different, *(index for index in passed_over if same < index < different)})
        low, high = max(pairwise(fences), key=lambda pair: pair[1] - pair[0])
        index = (low + high) // 2
        match verdict(chain[0], chain[index]):
            case None:
                passed_over.add(index)
            case True:
                different = index
            case False:
                same = index
    return chain[same : different + 1]
