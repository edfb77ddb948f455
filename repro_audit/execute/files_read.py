"""Digests the data and source files that a run read. The digests hold no content, and cannot give a secret away."""

import functools
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import replace
from pathlib import Path

from repro_audit.execute.spec import RunSpec
from repro_audit.profiles.secrets import Scrubber
from repro_audit.protocol.digests import WHOLE_BYTES, file_digest, short_hex
from repro_audit.protocol.outside import SAMPLED, FileRead

MAX_ENTRIES = 500
# A folder from which more data files than this were read gets one entry for them all.
MANY_FILES = 32
# A file that would take the total past this is only sampled, unless it has at most SMALL_BYTES.
BUDGET_BYTES = WHOLE_BYTES
SMALL_BYTES = 1 << 16
# The content of a file this short could be found from its digest by trying candidates, so it gets only 16 bits.
GUESSABLE_BYTES = 128

_SECRET_NAME = re.compile(
    r"(?:^|/)\.[^./]|\.(?:env|pem|key|p12|pfx|jks|kdbx)$|(?:^|/)id_[a-z0-9]+$"
    r"|(?<![a-z])(?:secrets?|credentials?|passw(?:or)?ds?|token|api.?keys?|private.?key|service.?account)(?![a-z])[^/]*$",
    re.IGNORECASE,
)
_QUOTED_PATH = re.compile(r"""["']([^"'\n]{1,200}\.\w{1,12})["']""")
_TAG = re.compile(r"<hidden:\w+>")


def digested(noted: Sequence[FileRead], spec: RunSpec, started_ns: int) -> list[FileRead]:
    """`noted` has absolute paths, and the digests of the files that the run itself went on to change."""
    folder = os.path.realpath(spec.folder)
    files: dict[str, FileRead] = {}
    for file in noted:
        first = files.setdefault(file.path, file)
        files[file.path] = replace(first, digest=first.digest or file.digest)
    for file in list(_named(list(files), spec, folder)):
        files.setdefault(file.path, file)

    groups: defaultdict[str, list[FileRead]] = defaultdict(list)
    for path in sorted(files):
        if not _SECRET_NAME.search(_shown(path, folder)):
            groups[path if path.endswith(".py") else os.path.dirname(path)].append(files[path])
    digester, entries = _Digester(started_ns), []
    for parent, members in groups.items():
        many = len(members) > MANY_FILES
        found = [replace(file, digest=digest) for file in members if (digest := digester.digest(file, many))]
        entries += [_as_one(parent, found)] if many and found else found
    scrubber = Scrubber(spec.target.args, spec.settings)
    return [
        replace(file, path=scrubber.text(_shown(file.path, folder)))
        for file in sorted(entries, key=lambda file: not file.path.startswith(folder))[:MAX_ENTRIES]
    ]


def changed_a_named_file(noted: Sequence[FileRead], spec: RunSpec, started_ns: int) -> bool:
    """Whether the run changed a file whose path is a string in its source. Native code may have written it."""
    for file in _named([file.path for file in noted], spec, os.path.realpath(spec.folder)):
        with suppress(OSError):
            if os.stat(file.path).st_ctime_ns > started_ns:
                return True
    return False


class _Digester:
    def __init__(self, started_ns: int) -> None:
        self._started_ns = started_ns
        self._bytes_left = BUDGET_BYTES

    def digest(self, file: FileRead, one_of_many: bool) -> str:
        """Empty if the file is gone, is no ordinary file, or was made by the run."""
        try:
            status = os.stat(file.path)
            if not stat.S_ISREG(status.st_mode) or (status.st_ctime_ns > self._started_ns and not file.digest):
                return ""
            sampled = status.st_size > self._bytes_left
            self._bytes_left -= 0 if sampled else status.st_size
            digest = _digest(file.path, status.st_size, status.st_ctime_ns, sampled, not one_of_many)
        except OSError:
            return ""
        if file.digest:
            # The worker digested it whole, before it changed. That digest would cover any secret in it.
            digest = "" if digest.startswith("scrubbed") else file.digest
        return f"short:{digest[-4:]}" if digest and status.st_size < GUESSABLE_BYTES else digest


@functools.lru_cache(maxsize=1 << 16)
def _digest(path: str, size: int, changed_ns: int, sampled: bool, scrub: bool) -> str:
    """The size and the time are arguments so that the runs of one command digest an unchanged file once."""
    if scrub and size <= SMALL_BYTES:
        with suppress(UnicodeDecodeError):
            text = Path(path).read_bytes().decode()
            if (without_secrets := _scrubber().text(text)) != text:
                return f"scrubbed:{short_hex(_TAG.sub('', without_secrets).encode())}"
    return file_digest(path, SMALL_BYTES) if sampled else file_digest(path)


@functools.cache
def _scrubber() -> Scrubber:
    return Scrubber()


def _named(read: list[str], spec: RunSpec, folder: str) -> Iterator[FileRead]:
    """Native code, such as Polars' or HDF5's, opens files unseen. So files that the code or an argument names count."""
    names = [(word.rpartition("=")[2], "") for word in spec.target.args]
    for source in (path for path in read if path.endswith(".py")):
        with suppress(OSError), open(source, errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                names += [(name, f"{_shown(source, folder)}:{number}") for name in _QUOTED_PATH.findall(line)]
    for name, line in names:
        if not name.endswith(".py") and os.path.isfile(path := os.path.normpath(os.path.join(folder, name))):
            yield FileRead(path, source=line)


def _as_one(parent: str, files: list[FileRead]) -> FileRead:
    """The names are part of the method, since another choice of files says nothing about their content."""
    names = short_hex(os.fsencode("\0".join(os.path.basename(file.path) for file in files)))
    digests = short_hex(" ".join(file.digest for file in files).encode())
    sampled = sum(file.digest.startswith(SAMPLED) for file in files)
    method = f"{SAMPLED}-{sampled}-of-{names}" if sampled else f"folder-{names}"
    return FileRead(os.path.join(parent, "*"), f"{method}:{digests}", files[0].source)


def _shown(path: str, folder: str) -> str:
    for start, prefix in ((folder, ""), (os.path.expanduser("~"), "~/")):
        if path.startswith(start := os.path.join(start, "")):
            return prefix + path.removeprefix(start)
    return path
