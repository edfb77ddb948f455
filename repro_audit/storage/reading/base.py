"""What the readers share."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any

from repro_audit.errors import AuditError
from repro_audit.protocol.digests import new_hasher
from repro_audit.storage.reading.options import MAX_DIMENSIONS, ReadOptions
from repro_audit.storage.tensor import CHUNK_BYTES, Bundle, Tensor
from repro_audit.storage.values import BARE_NAME, bundle_of

# Deflate compresses by at most 1,032 to 1, so an entry that is past both of these limits has a damaged size.
MAX_EXPANSION = 2000
MAX_UNCHECKED_BYTES = 1 << 30

# A tensor, and notes on what was assumed about it. The report puts the file's name before each note.
Inferred = tuple[Tensor, list[str]]


class NotTensors(AuditError):
    """The file is not damaged as far as we know, but cannot be read by value. In a folder it is compared as bytes."""


class Untyped(Tensor):
    """A tensor whose file does not say all of its dtype and shape. No opened Bundle holds one."""

    # Text files have no dtype, so they are typed after the binary files, and take theirs.
    inferred_last = False

    @abstractmethod
    def infer(self, options: ReadOptions, like: Tensor | None) -> Inferred:
        """Take what is missing from the options, else from the tensor on the other side, else assume it.

        `like` is itself untyped if no side states a dtype.
        """


def single(path: Path, tensor: Tensor) -> Bundle:
    return Bundle(str(path), {BARE_NAME: tensor}, bare=True)


def absorb(bundle: Bundle, part: Bundle, prefix: str = "", separator: str = ".") -> None:
    """Add the entries of `part` under `prefix`. A bare tensor takes the prefix as its name."""
    for name, tensor in part.tensors.items():
        put(bundle, (prefix or name) if part.bare else separator.join(filter(None, (prefix, name))), tensor)
    for name, text in part.others.items():
        put(bundle, (prefix or name) if name == BARE_NAME else separator.join(filter(None, (prefix, name))), text)
    bundle.comments |= {separator.join(filter(None, (prefix, name))): lines for name, lines in part.comments.items()}
    bundle.notes += part.notes
    bundle.text_columns |= part.text_columns


def put_value(bundle: Bundle, name: str, value: object, convert: Callable[[Any], object] | None = None) -> None:
    """Add the leaves of a Python value under `name`. Long text is replaced by its digest."""
    part = bundle_of(value, bundle.label, name, convert)
    for key, tensor in part.tensors.items():
        put(bundle, key, tensor)
    for key, text in part.others.items():
        put(bundle, key, brief(text))


def put(bundle: Bundle, name: str, entry: Tensor | str) -> None:
    name = name.encode(errors="backslashreplace").decode()
    if name in bundle.tensors or name in bundle.others:
        raise AuditError(f"two entries of {bundle.label} are both named {name!r}, so one would hide the other.")
    if isinstance(entry, Tensor):
        bundle.tensors[name] = entry
    else:
        bundle.others[name] = entry


def put_texts(bundle: Bundle, name: str, cells: Sequence[str | None]) -> None:
    """Add a column of text. Its cells are kept beside its summary, so that a report can show the row that differs."""
    encoded = json.dumps(cells)
    short = len(encoded) <= 200
    summary = repr(list(cells)) if short else f"{len(cells):,} rows of text, {fingerprint([encoded.encode()])}"
    put(bundle, name, summary)
    bundle.text_columns[summary] = encoded


def file_fingerprint(path: Path) -> str:
    with open(path, "rb") as file:
        return fingerprint(iter(lambda: file.read(CHUNK_BYTES), b""))


def packed_summary(kind: str, shape: Iterable[int], packed: Tensor) -> str:
    """Text that stands for a tensor of a format that we cannot decode."""
    return f"{kind} {list(shape)}, {fingerprint(chunk.tobytes() for chunk in packed.chunks())}"


def fingerprint(pieces: Iterable[bytes]) -> str:
    """Text that stands for bytes which are compared but cannot be shown."""
    hasher, size = new_hasher(), 0
    for piece in pieces:
        hasher.update(piece)
        size += len(piece)
    return f"{size:,} bytes, digest {hasher.hexdigest()}"


def brief(text: str) -> str:
    """`text` if it is short, else its start and its digest."""
    return text if len(text) <= 200 else f"{text[:40]}... {fingerprint([text.encode(errors='backslashreplace')])}"


@contextmanager
def parsing(path: Path | str, kind: str) -> Iterator[None]:
    """Libraries raise almost any exception on a damaged file. Turn each into one message that names the file."""
    try:
        yield
    except AuditError:
        raise
    except MemoryError:
        raise AuditError(f"{path} needs more memory than there is. It may be damaged.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        reason = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
        raise AuditError(f"{path} is not a valid {kind}: {reason}.\nIt may be truncated or damaged.") from None


def checked_shape(lengths: Iterable[object]) -> tuple[int, ...]:
    shape = tuple(lengths)
    valid = tuple(length for length in shape if type(length) is int and length >= 0)
    if valid != shape or len(shape) > MAX_DIMENSIONS or math.prod(filter(None, valid)) >= 1 << 58:
        raise ValueError(f"{str(shape)[:80]} is not a possible shape")
    return valid


def flatten(value: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape of nested lists, as deep as they are rectangular, and their members in C order."""
    shape: tuple[int, ...] = ()
    level = [value]
    while level and len(shape) < MAX_DIMENSIONS:
        if not all(isinstance(row, list) and len(row) == len(level[0]) for row in level):
            break
        shape += (len(level[0]),)
        level = list(chain.from_iterable(level))
    return shape, level


def check_expansion(path: Path | str, name: str, nbytes: int, size: int | None = None) -> None:
    """Refuse an entry that is far larger than its file, whose `size` is looked up unless it is given."""
    size = Path(path).stat().st_size if size is None else size
    if nbytes > max(MAX_UNCHECKED_BYTES, MAX_EXPANSION * size):
        raise AuditError(f"{path} claims {nbytes:,} bytes for {name!r}, but the whole file holds only {size:,}.")


def sibling(path: Path, name: str) -> Path:
    """The file that `path` refers to as `name`, which has to be in its folder or below."""
    # The Windows rules are the stricter: they know drives and both separators.
    if "\0" in name or PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
        raise AuditError(f"{path} points outside its folder, to {name!r}. That file was not read.")
    if not (path.parent / name).is_file():
        raise AuditError(f"{path} is incomplete: {name!r} is missing from its folder.")
    return path.parent / name
