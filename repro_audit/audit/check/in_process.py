"""A value that was computed in this process, as a run that can be judged against a baseline."""

import sys
from collections.abc import Iterable
from pathlib import Path

from repro_audit import __version__
from repro_audit.audit.fingerprint import fingerprint_of, in_order
from repro_audit.profiles.secrets import Scrubber
from repro_audit.protocol import manifest
from repro_audit.registry import FRAMEWORKS, framework_named
from repro_audit.storage import baseline
from repro_audit.storage.capture import open_capture, write_manifest
from repro_audit.storage.values import bundle_of, leaves
from repro_audit.storage.writer import TensorWriter
from repro_audit.worker import probes
from repro_audit.worker.machine import describe_machine


def recorded(value: object, name: str, frameworks: Iterable[str], folder: Path) -> baseline.Recorded:
    """Capture `value` in `folder`. The probes run here and now, so they see the threads and modes that it saw."""
    bundle = bundle_of(value, "the value")
    writer = TensorWriter(folder, "tensors")
    tensors = [writer.add(key, tensor) for key, tensor in bundle.tensors.items()]

    # The frameworks are those of the value's own types. What is imported depends on which other tests were collected.
    found = [leaf for _, leaf in leaves(value)]
    homes = {base.__module__.partition(".")[0] for leaf in found for base in type(leaf).__mro__}
    used = in_order([*map(framework_named, frameworks), *homes])
    on_gpu = any(word in str(getattr(leaf, "device", "")) for leaf in found for word in ("cuda", "GPU"))
    results = bundle_of(probes.measure(used, "cuda" if on_gpu else "cpu"), "the probes")
    fingerprint = fingerprint_of({key: tensor.digest() for key, tensor in results.tensors.items()})

    environment = {key: text for key, text in describe_machine().items() if key in ("version.python", "version.libc")}
    modules = (FRAMEWORKS[framework].module for framework in used)
    environment |= {f"version.{module}": str(sys.modules[module].__version__) for module in modules}
    described = manifest.Manifest(
        format=manifest.FORMAT,
        tool=__version__,
        target=manifest.Target("function", function=name),
        environment=environment,
        tensors=tensors,
        others=Scrubber().entries(bundle.others),
    )
    write_manifest(folder, described)
    record = baseline.Record(format=baseline.FORMAT, audit=name, fingerprint=fingerprint)
    return baseline.Recorded(record, open_capture(folder))
