"""What a resumed run and the full run both cover.

Say that both train to epoch 3, and one starts from the checkpoint of epoch 1. Only the full run then writes `epoch0.pt`
and `epoch1.pt`, and only the resumed one prints "Resumed at epoch 2". None of that is a difference. The full run prints
four losses, of which the last two are compared. But if only one run writes `final.pt`, that is a difference.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from repro_audit.shadow.output_pairing import series_of
from repro_audit.shadow.outputs import Run
from repro_audit.storage.capture import DigestTensor
from repro_audit.storage.tensor import ArrayTensor, Bundle, Tensor

# How programs announce that they resume.
_NOTICE = re.compile(r"resum|restor|load|continu|checkpoint|ckpt", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,18}")


def is_end_of(short: tuple[int, ...], long: tuple[int, ...]) -> bool:
    """Whether these are the shapes of one series, of which one run has only the last values."""
    return bool(long) and (short == long[1:] or (short[1:] == long[1:] and len(short) == len(long) and short < long))


def end_of(full: Tensor, resumed: Tensor) -> Tensor:
    """The part of the full run's tensor that the resumed run has too."""
    if isinstance(full, DigestTensor) or not resumed.size or not is_end_of(resumed.shape, full.shape):
        return full
    return ArrayTensor(full.read(full.size - resumed.size, full.size).reshape(resumed.shape), full.dtype)


def outside_overlap(full: Run, resumed: Run, step: int) -> list[str]:
    """The results that differ only because `resumed` starts at `step`."""
    names = (
        *_made_before(full, resumed, step),
        *_made_before(resumed, full, step),
        *_printed_before(full.bundle, resumed.bundle),
        *_texts(full.bundle, resumed.bundle),
    )
    return list(dict.fromkeys(names))


def source_of(name: str) -> str:
    """The file that a result is an entry of. A printed line or a recorded value stands for itself."""
    return name if _is_printed(name) else name.partition(":")[0]


def _is_printed(name: str) -> bool:
    return name.partition(":")[2].startswith(" ")


def _by_source(bundle: Bundle) -> dict[str, list[str]]:
    sources = defaultdict(list)
    for name in (*bundle.tensors, *bundle.others):
        sources[source_of(name)].append(name)
    return sources


def _made_before(run: Run, other: Run, step: int) -> Iterator[str]:
    """The files and numbers that only `run` has, and that owe nothing to the steps which both runs took."""
    theirs = _by_source(other.bundle)
    series = {series_of(source)[0] for source in theirs}
    arguments = {os.path.normpath(value) for value in _own_arguments(other.bundle, run.bundle)}
    for source, names in _by_source(run.bundle).items():
        tensors = [name for name in names if name in run.bundle.tensors]
        if series_of(source)[0] in series or (_is_printed(source) and not tensors):
            continue
        # In a long run the graph stops early, and only a file's name tells when it was written.
        is_checkpoint = source in arguments or any(_precedes(source, later) for later in theirs)
        nodes = (node for name in tensors for node in run.output(name).nodes)
        if is_checkpoint or all(node >= 0 and run.graph.nodes["step"][node] <= step for node in nodes):
            yield from names


def _own_arguments(run: Bundle, other: Bundle) -> set[str]:
    """The values of the arguments that `other` did not get."""
    own, theirs = (set(each.manifest.target.args if each.manifest else ()) for each in (run, other))
    return {argument.rpartition("=")[2] for argument in own - theirs}


def _precedes(path: str, later: str) -> bool:
    """As `epoch9.pt` does `epoch10.pt`."""
    first, second = (list(map(int, _NUMBER.findall(each))) for each in (path, later))
    return first < second and _NUMBER.split(path) == _NUMBER.split(later)


def _printed_before(full: Bundle, resumed: Bundle) -> Iterator[str]:
    """Single numbers such as "starting at epoch 0", which the full run printed before a series that began early."""
    pending: defaultdict[str, list[str]] = defaultdict(list)
    for name, tensor in full.tensors.items():
        if _is_printed(name) and (theirs := resumed.tensors.get(name)):
            stream = name.partition(":")[0]
            if is_end_of(theirs.shape, tensor.shape):
                yield from pending.pop(stream, ())
            elif tensor.size == 1 and not isinstance(tensor, DigestTensor) and tensor.digest() != theirs.digest():
                pending[stream].append(name)


def _texts(full: Bundle, resumed: Bundle) -> Iterator[str]:
    """Lines of the earlier steps, the notice of the resume, and a stored copy of the argument that asks for it."""
    arguments = _own_arguments(resumed, full)
    for name in (*full.others, *resumed.others):
        text = resumed.others.get(name)
        if _is_printed(name):
            is_expected = name in full.others or _NOTICE.search(name) is not None
        else:
            is_expected = text is not None and text.strip("'\"") in arguments
        if is_expected and text != full.others.get(name):
            yield name
    # The digest of all of a stream's lines, each of which has been dealt with under its own name.
    for bundle in (full, resumed):
        yield from (
            name for name, each in bundle.tensors.items() if _is_printed(name) and isinstance(each, DigestTensor)
        )
