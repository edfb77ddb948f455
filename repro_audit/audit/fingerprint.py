"""Measures a numerical class: what a fixed set of probe ops gives, in the place and under the settings of a run."""

from collections.abc import Iterable, Mapping
from copy import replace

import msgspec
import xxhash

from repro_audit.arithmetic import exact
from repro_audit.execute.runs import Runs, discard, manifest_of
from repro_audit.execute.spec import RunSpec
from repro_audit.interface.setting import Way
from repro_audit.profiles.settings import meanings_of, setting_for
from repro_audit.protocol.manifest import Manifest, Target
from repro_audit.registry import BASE, FRAMEWORKS, frameworks_in
from repro_audit.storage.baseline import Fingerprint
from repro_audit.worker import probes

# Besides the frameworks themselves, the libraries that compute the probes.
_UNDER_THE_PROBES = ("libc", "cuda", "cudnn")
# Under exact arithmetic every machine computes the same, so there is nothing to measure.
EXACT_CLASS = Fingerprint(f"exact-{exact.VERSION:08x}", probes.VERSION, {})


class Prober:
    """Runs the probes once for each setup that it is asked about."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._known: dict[bytes, Manifest] = {}

    def class_of(self, spec: RunSpec, manifest: Manifest) -> Fingerprint:
        """The class in which the run that left `manifest` took place."""
        if spec.settings.get("arithmetic") == "exact":
            return EXACT_CLASS
        device = spec.device or manifest.environment["device"]
        return fingerprint_in(self.probe(replace(spec, device=device), frameworks_in(manifest.environment)))

    def probe(self, spec: RunSpec, frameworks: Iterable[str]) -> Manifest:
        spec = _probe_spec(spec, in_order(frameworks))
        key = msgspec.json.encode(spec, order="sorted")
        if key not in self._known:
            capture = self._runs.run(spec, "measuring the numerical class")
            self._known[key] = manifest_of(capture)
            discard(capture)
        return self._known[key]


def in_order(frameworks: Iterable[str]) -> list[str]:
    """The framework that is always loaded is among them, since any workload may use it."""
    wanted = {BASE.name, *frameworks}
    return [name for name in FRAMEWORKS if name in wanted]


def moves_probes(key: str) -> bool:
    """Whether this key of an environment is the version of something that computes the probes."""
    return key.removeprefix("version.") in (*(known.module for known in FRAMEWORKS.values()), *_UNDER_THE_PROBES)


def fingerprint_in(manifest: Manifest) -> Fingerprint:
    return fingerprint_of({entry.name: entry.digest for entry in manifest.tensors})


def fingerprint_of(digests: Mapping[str, str]) -> Fingerprint:
    """From digests named FRAMEWORK.PROBE, with or without a rank before that."""
    short = {name: digest[:16] for name, digest in sorted(digests.items())}
    parts = []
    for framework in FRAMEWORKS:
        if own := {name: digest for name, digest in short.items() if name.split(".")[-2] == framework}:
            parts.append(f"{framework}-{xxhash.xxh3_64_hexdigest(msgspec.json.encode([probes.VERSION, own]))[:8]}")
    return Fingerprint("+".join(parts), probes.VERSION, short)


def _probe_spec(spec: RunSpec, frameworks: list[str]) -> RunSpec:
    alone = frameworks == [BASE.name]

    def acts_on_probes(key: str) -> bool:
        meanings = [meaning for name, meaning in meanings_of(key).items() if name in frameworks]
        suite_only = bool(meanings) and all(meaning.way is Way.SUITE_ONLY for meaning in meanings)
        return setting_for(key).probed and not suite_only

    settings = {key: value for key, value in spec.settings.items() if acts_on_probes(key)}
    if settings.get("autotune"):
        # Kernels that are chosen by timing would give another class now and then.
        settings["autotune"] = False
    params = {"frameworks": frameworks, "estimate": bool(settings.get("approx_sqrt"))}
    return replace(
        spec,
        target=Target("function", probes.__name__, probes.measure.__name__, params=params),
        settings=settings,
        profiles=(),
        device="cpu" if alone else spec.device or "cpu",
        # A workload's time limit says nothing of how long the probes take.
        timeout=spec.timeout and max(spec.timeout, 300),
        tracing=None,
        poison=0,
    )
