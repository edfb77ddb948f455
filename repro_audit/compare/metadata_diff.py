"""What differs between two captures apart from their tensors."""

import shlex
from collections.abc import Mapping

from msgspec import Struct

from repro_audit.compare.files_read import differing_files, differing_listings
from repro_audit.protocol.manifest import Manifest, Value


class Change(Struct):
    """None on the side that lacks the key."""

    key: str
    a: Value | None
    b: Value | None

    @property
    def is_version(self) -> bool:
        return self.key.startswith("version.")


class Context(Struct):
    inputs: list[Change] = []
    # A script's arguments, as `args`, and a function's, as `arg.NAME`.
    arguments: list[Change] = []
    # The target, and the ops of the suite that one side could not run.
    workload: list[Change] = []
    settings: list[Change] = []
    # Settings with one value and two outcomes, such as applied on one side and emulated on the other.
    statuses: list[Change] = []
    environment: list[Change] = []
    # Tensors that changed between the repeats of one side.
    unstable_a: list[str] = []
    unstable_b: list[str] = []
    # The data and source files that both sides read, with other content.
    files: list[str] = []
    # The user's lines at which a folder's files came in another order.
    listings: list[str] = []
    # Both sides ran the op suite, so tensors are named FRAMEWORK.OP.DTYPE.
    suite: bool = False


def compare_manifests(a: Manifest, b: Manifest) -> Context:
    statuses = changes(_statuses(a, b), _statuses(b, a))
    return Context(
        inputs=changes(_inputs(a), _inputs(b)),
        arguments=changes(_arguments(a), _arguments(b)),
        workload=changes(_workload(a), _workload(b)),
        settings=changes(a.requested, b.requested),
        statuses=[change for change in statuses if change.a and change.b],
        environment=changes(a.environment, b.environment),
        files=[file.path for file in differing_files(a, b)],
        listings=list(dict.fromkeys(listing.source for listing in differing_listings(a, b))),
        unstable_a=a.unstable,
        unstable_b=b.unstable,
        suite=a.target.is_suite and b.target.is_suite,
    )


def changes(a: Mapping[str, Value], b: Mapping[str, Value]) -> list[Change]:
    return [Change(key, a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key)]


def _inputs(manifest: Manifest) -> dict[str, str]:
    return {entry.name: f"{entry.digest} {entry.dtype}{list(entry.shape)}" for entry in manifest.inputs}


def _arguments(manifest: Manifest) -> dict[str, str]:
    target = manifest.target
    return {"args": shlex.join(target.args)} | {f"arg.{name}": repr(value) for name, value in target.params.items()}


def _workload(manifest: Manifest) -> dict[str, str]:
    target = manifest.target
    return {
        "target": str(target),
        **{f"dim {name}": str(size) for name, size in target.dims.items()},
        **{f"param {name}": repr(value) for name, value in target.params.items()},
        **{f"skipped {name}": reason for name, reason in manifest.skipped.items()},
    }


def _statuses(manifest: Manifest, other: Manifest) -> dict[str, str]:
    return {
        f"{report.key} in {report.framework}": report.status
        for report in manifest.settings
        if manifest.requested.get(report.key) == other.requested.get(report.key)
    }
