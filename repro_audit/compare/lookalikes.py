"""Makes captures agree on which numbers are results, where each had only its own runs to tell them from timings."""

from collections.abc import Sequence
from copy import replace

from repro_audit.protocol.manifest import Manifest
from repro_audit.storage.capture import open_entries
from repro_audit.storage.tensor import Bundle

# The most notes of each kind.
_NOTES = 5


def with_same_lookalikes(sides: Sequence[Bundle]) -> list[Bundle]:
    """What one side has shown to be a result is compared on all of them, if all have kept its values."""
    manifests = [side.manifest for side in sides if side.manifest]
    if len(manifests) < len(sides) or not any(manifest.lookalikes for manifest in manifests):
        return list(sides)
    results = {name for each in manifests for name, found in each.lookalikes.items() if not found.values}
    lost = {name for name in results if any(_was_not_stored(name, side) for side in sides)}
    notes = [
        f"{name!r} is a result that one side took for a timing, so it was not compared. Capture that side again, "
        "or run `check --update`."
        for name in sorted(lost)
    ]
    notes = [*notes[:_NOTES], *_changed_timings(manifests[0], manifests[-1], results)[:_NOTES]]
    return [_with(side, results - lost, lost, notes) for side in sides]


def _was_not_stored(name: str, side: Bundle) -> bool:
    """Whether the side took it for a timing and kept no values. One that no longer gives it at all differs."""
    assert side.manifest
    # A baseline says neither when it was made nor what it left out.
    is_left_out = name in side.manifest.left_out or not side.manifest.created
    return is_left_out and name not in side.tensors and name not in side.manifest.lookalikes


def _with(side: Bundle, results: set[str], lost: set[str], notes: list[str]) -> Bundle:
    assert side.manifest and side.folder
    entries = [found.values for name, found in side.manifest.lookalikes.items() if name in results and found.values]
    tensors = {name: tensor for name, tensor in side.tensors.items() if name not in lost}
    return replace(side, tensors=tensors | open_entries(side.folder, entries), notes=[*side.notes, *notes])


def _changed_timings(a: Manifest, b: Manifest, results: set[str]) -> list[str]:
    """Those that each side's repeats agreed on, and that have too few digits for this to mean much."""
    pairs = ((name, old, b.lookalikes.get(name)) for name, old in a.lookalikes.items() if name not in results)
    return [
        f"{name!r} went from {old.text} to {new.text}. It was not compared, since a timing could do that too. "
        "If it is a result, name it with --keep, or `keep` in the audit."
        for name, old, new in pairs
        if new and old.values and new.values and old.values.digest != new.values.digest
        if b.repeats > 1 and not (old.varies or new.varies)
    ]
