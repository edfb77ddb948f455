"""How a run's setup differs from a baseline's: its environment, and the probes that name its numerical class."""

from repro_audit.audit.check.definition import covered_capture, newly_seen, redefined
from repro_audit.audit.check.results import Doubt, OtherClass
from repro_audit.audit.fingerprint import moves_probes
from repro_audit.compare.metadata_diff import Change, changes
from repro_audit.compare.named_tensors import bundles_agree
from repro_audit.compare.tolerance import Rules
from repro_audit.protocol.manifest import Manifest
from repro_audit.registry import FRAMEWORKS
from repro_audit.storage.baseline import Recorded

# Numba compiles its own kernels for the machine, and no probe runs them.
_UNPROBED = "version.numba"


def lasting_environment(manifest: Manifest) -> dict[str, str]:
    """What a baseline keeps of the environment: the versions, and the kernels and threads that were in effect."""
    kept = {"version", "device", "ranks", *FRAMEWORKS}
    return {key: text for key, text in manifest.environment.items() if key.partition(".")[0] in kept}


def environment_changes(baseline: Recorded, run: Recorded) -> list[Change]:
    """Libraries that changed version come first, then those that only one side imported, then the rest."""
    unknown = _unrecorded_versions(baseline, run)
    found = changes(baseline.manifest.environment, lasting_environment(run.manifest))
    known = (change for change in found if change.key not in unknown)
    return sorted(known, key=lambda change: (not change.is_version, None in (change.a, change.b)))


def doubts_about(baseline: Recorded, run: Recorded) -> list[Doubt]:
    manifest = run.manifest
    doubts: dict[Doubt, object] = {
        "ran-once": manifest.repeats < 2,
        "unprobed": not manifest.target.runs_in_worker or _UNPROBED in manifest.environment,
        "unrecorded-versions": _unrecorded_versions(baseline, run),
    }
    return [doubt for doubt, applies in doubts.items() if applies]


def other_class(baseline: Recorded, run: Recorded, rules: Rules) -> OtherClass:
    theirs, ours = baseline.record.fingerprint, run.record.fingerprint
    versions = [change for change in environment_changes(baseline, run) if moves_probes(change.key)]
    if theirs.version != ours.version:
        versions.append(Change("probe set", theirs.version, ours.version))
    assert baseline.capture.folder
    stale = redefined(baseline, run.manifest) or newly_seen(baseline, run.manifest)
    paired = [name for name in ours.probes if name in theirs.probes]
    return OtherClass(
        name=baseline.capture.folder.name,
        matches=None if stale else bundles_agree(baseline.capture, covered_capture(baseline, run), rules),
        probes_moved=[name for name in paired if theirs.probes[name] != ours.probes[name]],
        probes=len(paired),
        probes_unpaired=len(theirs.probes.keys() ^ ours.probes.keys()),
        versions=versions,
    )


def distance_to(other: OtherClass) -> tuple[int, ...]:
    """A sort key that puts first the baseline that was most likely made on this machine.

    An upgrade moves a few probes, and other hardware moves many. A stale baseline comes last, because a change of
    profile gives the class a new name and leaves the baseline with the old name behind.
    """
    probes = len(other.probes_moved) + other.probes_unpaired
    return other.matches is None, probes, len(other.versions), not other.matches


def _unrecorded_versions(baseline: Recorded, run: Recorded) -> set[str]:
    """Format 1 recorded only some libraries' versions, so the absence of another says nothing about the workload."""
    if baseline.record.format > 1:
        return set()
    new = run.manifest.environment.keys() - baseline.manifest.environment.keys()
    return {key for key in new if key.startswith("version.") and not moves_probes(key)}
