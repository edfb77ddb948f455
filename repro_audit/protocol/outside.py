"""The records of what a run reads from outside its code. docs/outside-state.md describes how they are used."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

Kind = Literal["entropy", "clock", "directory-order", "file", "hash-order", "workers"]

# A file in the worker's scratch folder. Every process of the run appends lines of JSON to it, each one a LogLine.
LOG = "outside"
# In place of a `Listing.order`, the order of the sorted names.
SORTED = "sorted"
# How the method of a `FileRead.digest` starts if it covers only some blocks of the content.
SAMPLED = "sampled"


class Stage(IntEnum):
    """The groups in which `explain` holds reads."""

    SEEDS = 0
    # The clock and random tokens, read by the user's own line.
    USER = 1
    # The same inside a library, and whatever a library reads while it is imported.
    LIBRARY = 2
    # The order in which workers draw or finish.
    ORDER = 3
    POOLS = 4
    THREADS = 5
    # The rows of data frames.
    TABLES = 6


@dataclass(frozen=True)
class Read:
    """One place that reads outside state, however often it does."""

    # The same in every run. `Watch` names a read by it.
    id: str
    kind: Kind
    # What is read, as a noun phrase, and the change to the user's code that stops it, as a sentence.
    what: str
    advice: str
    stage: Stage = Stage.SEEDS
    # The user's line, and the library's line if the read is inside one.
    source: str = ""
    inner_source: str = ""
    # Another line of the user's, which compiled or mapped the function that holds `source`.
    called_at: str = ""
    # The global generator that it draws from. All such draws are replayed together, under this name.
    generator: str = ""
    in_worker: bool = False
    # False if replaying it has another effect than any change that the user could make.
    verifiable: bool = True
    # True if replaying it changes no value, but only the order in which tasks run or finish.
    orders_tasks: bool = False
    # The key of the setting that does what the advice does, if there is one.
    setting: str = ""
    # For a set or a call of `hash`, a digest of the hashes that it first met.
    sample: str = ""


@dataclass(frozen=True)
class FileRead:
    """A data or source file that a run read, or a folder of many."""

    path: str
    # METHOD:HEX. Two digests can be compared only if their methods are equal.
    digest: str = ""
    source: str = ""


@dataclass(frozen=True)
class Listing:
    """The order in which a folder was listed. It holds no file name."""

    folder: str
    # A digest of the sorted names, and where each listed name stands among them, as base64 of deflated uint32.
    # Both are empty if there were too many names.
    names: str
    order: str
    call: str
    source: str
    inner_source: str = ""

    @property
    def id(self) -> str:
        return f"{self.names}@{self.source}"


@dataclass(frozen=True)
class TableRows:
    """The digests of a data frame that one call returned: of its rows as they came, and of the same rows sorted."""

    read: Read
    call: str
    ordered: str
    unordered: str


@dataclass
class LogLine:
    read: Read | None = None
    file: FileRead | None = None
    listing: Listing | None = None
    table: TableRows | None = None
    # The process wrote, renamed or removed a file under the working folder.
    changes_files: bool = False


@dataclass(frozen=True)
class Watch:
    """Asks a worker to log every read, and to give some of them the same values as in earlier runs."""

    # The ids of the reads to replay, and the names of the global generators.
    held: frozenset[str] = frozenset()
    # Global generators to seed once, at the start, as the advice tells the user to.
    seeded: frozenset[str] = frozenset()
    # A folder for the values of held clocks and files. The first run that needs a value puts it there.
    tape: str = ""
    # Rewrite the user's code as it is compiled, to see the sets that it iterates over and the data frames that it gets.
    sets: bool = False
    tables: bool = False
    # A number that chooses other fixed values, for a held read, a held or seeded generator, or one line of its draws.
    variants: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class OtherDay:
    """Asks a worker to give an earlier date and time to the reads of the clock at these lines, each FILE:NUMBER."""

    lines: list[str]
    # Each number stands for another day.
    number: int = 0


def seconds_earlier(number: int) -> int:
    """For an `OtherDay`. It is 5 to 20 years ago, so that no file looks old enough to be cleaned up."""
    return (7351 - number * 383 % 5500) * 86_400 + (number + 1) * 3661


def file_id(path: str) -> str:
    """The name by which `Watch.held` asks for a file's content to be replayed."""
    return f"file@{path}"
