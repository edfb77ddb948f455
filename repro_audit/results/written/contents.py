"""Reads one written file: tensors and tables by value, other text as printed lines, and the rest by digest."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from repro_audit.errors import AuditError
from repro_audit.results.printed.terminal import blocks_of
from repro_audit.results.printed.transcript import Reading, Transcript
from repro_audit.results.printed.volatile import SURELY_TIMED, reason_for_name
from repro_audit.results.selection import Reason
from repro_audit.results.written.databases import LOG_SUFFIXES, Snapshot, is_database, read_database
from repro_audit.results.written.digests import content_digest
from repro_audit.results.written.pickled import read_pickle
from repro_audit.results.written.watcher import WrittenFile
from repro_audit.storage.readers import open_bundle
from repro_audit.storage.reading.formats import FORMATS, JSON, RAW, identify, split_name
from repro_audit.storage.reading.open_inputs import open_identified
from repro_audit.storage.tensor import Bundle, Tensor

# Larger text is data, and is compared by digest.
MAX_TEXT_BYTES = 1 << 26
# A pickle with more entries than this is one digest, and a JSON file with more and no number is read as lines.
MAX_ENTRIES = 500
_HEAD_BYTES = 4096
_TABLES = (".csv", ".tsv")


def with_checkpoints_whole(files: dict[str, WrittenFile]) -> dict[str, WrittenFile]:
    """A folder that is one checkpoint stands for its files, whose names may be random."""
    markers = {name for row in FORMATS for name in row.markers}
    folders = {os.path.dirname(path) for path in files if os.path.basename(path) in markers}

    def outermost(path: str) -> str:
        return next((str(each) for each in reversed(Path(path).parents) if str(each) in folders), path)

    return {outermost(path): written for path, written in files.items()} if folders else files


def add_file(path: Path, name: str, written: WrittenFile, reading: Reading) -> None:
    """Of a file that the run appended to, only what it added is its own."""
    try:
        with open(path, "rb", buffering=0) as file:
            head, size = file.read(_HEAD_BYTES), os.fstat(file.fileno()).st_size
    except IsADirectoryError:
        _add_bundle(open_bundle(str(path)), name, False, reading)
        return
    if is_database(head):
        _add_database(path, name, written.database, reading)
        return
    appended_at = written.appended_at
    offset = appended_at or 0
    size -= offset
    if not size:
        # A marker such as best_epoch_7.done says something by its name.
        if appended_at is None and reading.selection.accepts(name):
            reading.store.add_text(name, "empty")
        return
    is_text = b"\0" not in head and not re.match(rb"%PDF|<\?xml|<svg", head) and _is_utf8(head)
    # A .txt file with words in it is a log or a report, and not a table.
    is_log = is_text and path.suffix == ".txt" and re.search(rb"(?m)^[^#\n]*(?:[:=]|[A-Za-z]{4})", head)
    if appended_at is None and not is_log and (bundle := _opened(path, head, size)):
        _add_bundle(bundle, name, is_text, reading)
        if comments := [line for lines in bundle.comments.values() for line in lines]:
            transcript = Transcript(f"{name}:", reading)
            transcript.read(["\n".join(comments)])
            transcript.close()
    elif appended_at is None and (bundle := read_pickle(path, head, reading.source.flow.stores_clock)):
        _add_pickle(bundle, name, reading)
    elif is_text and size <= MAX_TEXT_BYTES:
        _add_lines(path, name, appended_at, head, reading)
    elif reading.selection.accepts(name):
        reading.store.add_digest(name, content_digest(path, reading.volatile, offset))
        reading.has_result = True


def _add_database(path: Path, name: str, before: Snapshot | None, reading: Reading) -> None:
    if bundle := read_database(path, before, reading.scratch, reading.source.dropped_tables):
        _add_bundle(bundle, name, False, reading)
    elif reading.selection.accepts(name):
        parts = filter(Path.is_file, (Path(f"{path}{suffix}") for suffix in ("", *LOG_SUFFIXES)))
        reading.store.add_digest(name, "".join(content_digest(part, reading.volatile) for part in parts))
        reading.has_result = True


def _is_utf8(head: bytes) -> bool:
    # The head may end in the middle of a character.
    return "\ufffd" not in head.decode(errors="replace")[:-1]


def _opened(path: Path, head: bytes, size: int) -> Bundle | None:
    """None if the file is in no format of tensors or tables. Headerless files state no dtype, so they are in none."""
    row = identify(path, split_name(path.name)[1], head)
    if row is None or row is RAW:
        return None
    try:
        # A run may write thousands of small arrays, which the head already holds.
        bundle = open_identified(path, row, head if row.module == "npy" and len(head) == size else None)
    except AuditError:
        return None
    return bundle if bundle.tensors or (row is JSON and 0 < len(bundle.others) <= MAX_ENTRIES) else None


def _add_lines(path: Path, name: str, appended_at: int | None, head: bytes, reading: Reading) -> None:
    transcript = Transcript(f"{name}:", reading)
    blocks = blocks_of(path, appended_at or 0)
    heading = head.decode(errors="replace").partition("\n")[0]
    if appended_at is not None and path.suffix in _TABLES and not re.search(r"(?<![\w@])\d", heading):
        # Only the run that created the table wrote its heading.
        transcript.expect_table(heading)
        blocks = itertools.chain([next(blocks).removeprefix(heading)], blocks)
    transcript.read(blocks)
    transcript.close()


def _add_bundle(bundle: Bundle, file: str, is_text: bool, reading: Reading) -> None:
    for name, entry in _results_in(bundle, file, is_text, reading):
        if isinstance(entry, Tensor):
            reading.store.add_tensor(name, entry)
            reading.has_result |= entry.size > 0
        else:
            reading.store.add_text(name, entry)
            reading.has_result |= not bundle.tensors


def _add_pickle(bundle: Bundle, file: str, reading: Reading) -> None:
    """A large nest, such as a forest of trees, would bury the other results, so it is one digest."""
    if len(bundle.tensors) + len(bundle.others) <= MAX_ENTRIES:
        _add_bundle(bundle, file, False, reading)
    else:
        parts = [
            (name, entry if isinstance(entry, str) else f"{entry.dtype.name} {entry.shape} {entry.digest()}")
            for name, entry in _results_in(bundle, file, False, reading)
        ]
        reading.store.add_digest(file, ascii(sorted(parts)))
    reading.has_result = True


def _results_in(bundle: Bundle, file: str, is_text: bool, reading: Reading) -> Iterator[tuple[str, Tensor | str]]:
    for key, tensor in bundle.tensors.items():
        name = file if bundle.bare else f"{file}:{reading.clean(key)}"
        reason = None if bundle.bare else _reason(key, tensor, is_text, reading)
        is_open = reason and reading.selection.is_undecided(name, reason, file)
        if is_open and _is_lookalike(key, tensor, reason, reading) and reading.lookalikes.add(name, tensor):
            reading.has_result = True
        elif reading.selection.accepts(name, reason, file):
            yield name, tensor
    for key, text in bundle.others.items():
        # A column of text is long, and is stored as a digest. Its first cell shows whether it holds timestamps or ids.
        cell = bundle.text_columns.get(text, "")[:60]
        own = (span.reason for span in reading.volatile.of_this_run(cell) if span.start <= 2)
        name, text = f"{file}:{reading.clean(key)}", reading.clean(text, key)
        reason = next(own, None) or _reason(key, None, is_text, reading)
        if reading.selection.accepts(name, reason, file):
            masked = text if reason or len(text) > _HEAD_BYTES else reading.volatile.masked(text)
            if masked != text and reading.selection.accepts(f"{name} (in part)", Reason.TIMESTAMP, file):
                masked = text
            yield name, masked


def _is_lookalike(key: str, tensor: Tensor, reason: Reason | None, reading: Reading) -> bool:
    """Whether nothing but its name says that it is a timing."""
    is_known = SURELY_TIMED.search(key) or any(map(reading.source.flow.key_is_clock, key.split(".")))
    is_readable = tensor.dtype.native and tensor.dtype.kind != "complex" and tensor.size > 0
    return reason in (Reason.DURATION, Reason.RATE) and is_readable and not is_known


def _reason(key: str, tensor: Tensor | None, is_text: bool, reading: Reading) -> Reason | None:
    """Why a column, or an entry of a JSON file or a checkpoint, is not a result."""
    if tensor and tensor.size and tensor.dtype.name in ("float64", "int64"):
        first = float(tensor.read(0, 1)[0])
        if any(reading.volatile.facts.is_now(first / scale) for scale in (1, 1e3, 1e6, 1e9)):
            return Reason.TIMESTAMP
    flow, parts = reading.source.flow, re.sub(r"(\.\d+)+$", "", key).split(".")
    last = parts[-1]
    # In `timings.fit`, either part can say so, unless the script gives the last a value of another kind.
    if flow.key_is_clock(last) or (any(map(flow.key_is_clock, parts[:-1])) and not flow.has_key(last)):
        return Reason.DURATION
    # An array called `time` in a binary file is an axis far more often than a timing.
    is_small = is_text or tensor is None or tensor.is_column or tensor.size == 1
    reason = reason_for_name(key, loosely=flow.reaches(last))
    if reason and (SURELY_TIMED.search(last) or (is_small and flow.key_may_be_clock(last, in_file=True))):
        return reason
    return None
