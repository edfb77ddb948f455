"""Sorts three or more inputs into groups that agree."""

from collections.abc import Sequence

from repro_audit.compare.named_tensors import bundles_agree
from repro_audit.compare.tolerance import NO_RULES, Rules
from repro_audit.storage.tensor import Bundle


def group_bundles(bundles: Sequence[Bundle], rules: Rules = NO_RULES) -> list[list[int]]:
    """Positions in `bundles`, by group: the largest first, and of equals the earliest.

    Agreement within a tolerance is not transitive, so an input joins the first group whose first member it agrees with.
    """
    groups: list[list[int]] = []
    for position, bundle in enumerate(bundles):
        home = next((group for group in groups if bundles_agree(bundles[group[0]], bundle, rules)), None)
        if home is None:
            groups.append([position])
        else:
            home.append(position)
    return sorted(groups, key=len, reverse=True)
