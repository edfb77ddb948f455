"""Reads output as a terminal would show it, without the progress bars and the libraries' warnings."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from pathlib import Path

from repro_audit.protocol.job import TIMING_END, TIMING_START, WORKER_STARTS
from repro_audit.results.printed.source import Source
from repro_audit.results.selection import Reason

BLOCK_BYTES = 1 << 18
ZEROS = str.maketrans("123456789", "0" * 9)
# Ends a block that was cut in the middle of a redrawn line.
_CONTINUED = "\x1e"

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))|[\x00-\x08\x0b\x0c\x0e-\x1f]")
_MARKED_TIMING = re.compile(f"{TIMING_START}([^{TIMING_START}{TIMING_END}]{{0,4000}}){TIMING_END}")
# As tqdm draws it: `train: 100%|████| 9/9 [00:01<00:00, 8.1it/s, loss=0.3]`.
_TIMED_BAR = re.compile(
    r"(?:(?P<percent>\d{1,3})%\|[^|]*\| *\S+|(?<!\S)[\d.]+[a-zA-Z]*) "
    r"\[[\d:]+(?:<[\d:?]+)?, +[\d.?]+ ?[\w ]*/[\w ]+?(?:, (?P<after>.*))?\]"
)
# As Keras and Rich draw it: `9/9 ━━━━ 1s 5ms/step - loss: 0.3`.
_DRAWN_BAR = re.compile(
    r"(?:(?<!\d)(?P<done>\d+)/(?P<total>\d+|Unknown) +)(?:[━╸╺]{5,}|\[[=>.]{10,}\])|[━╸╺]{5,}(?= +\d+%)"
)
_PROGRESS = re.compile(r"\[Parallel\(n_jobs=|Downloading\b.*(?:https?://|%)")
_NOT_LETTERS = re.compile(r"[\W\d_]+")
# As in `loss 0.31`, and not `done 12.5%` or `at 3.1 MB/s`.
_LABELLED_VALUE = re.compile(r"[^\W\d][ :=]++-?\d*+\.\d++(?! ?(?:%|m?s\b|\w+/s|[kKMG]i?B))")
_PYTHON_WARNING = re.compile(r"\S.*?:\d+: (\w*Warning): ")
# The logs of native libraries start with the place in their C++ source. `W0102 12:00:00` starts a glog warning.
_NATIVE_LOG = re.compile(
    r".{0,200}?\w\.(?:cc|cpp|cu|h):\d+[\] ]|W\d{4} \d+:\d\d:[\d.]+ |WARNING: All log messages before absl"
)
# Some solvers and trainers report their results through such a log.
_LOGGED_RESULT = re.compile(r"\] .*\b(?:loss|accuracy|cost|residual|objective|score) ?[:=] *-?\d", re.IGNORECASE)
# A block with none of these has no bar and no warning in it.
_CLUES = re.compile(
    r"[\x00-\x08\x0b-\x1f━╸╺]|\[[=>.]{10}|\[\d+:\d|\[Parallel|Downloading|"
    r"Warning: |\.(?:cc|cpp|cu|h):\d|absl|W\d{4} "
)


class _Kept(Enum):
    """Which of the overwritten states of one kind count."""

    ALL = auto()
    LAST = auto()
    NONE = auto()


def launchers_part(path: Path) -> int:
    """How many bytes the launcher printed before the first worker started."""
    with path.open("rb") as file:
        head = file.read(BLOCK_BYTES)
    return head.rfind(b"\n", 0, max(head.find(WORKER_STARTS.encode()), 0)) + 1


def blocks_of(path: Path, offset: int = 0) -> Iterator[str]:
    """The file's text in pieces that end where a line does. A longer line than a block is cut."""
    decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
    rest = ""
    with path.open("rb") as file:
        file.seek(offset)
        while data := file.read(BLOCK_BYTES - min(len(rest), BLOCK_BYTES // 2)):
            whole, newline, rest = (rest + decode(data)).rpartition("\n")
            if newline:
                yield whole
            elif (overwritten := rest.rstrip("\r").rfind("\r")) > 0:
                yield rest[: overwritten + 1] + _CONTINUED
                rest = rest[overwritten:]
            elif len(rest) >= BLOCK_BYTES // 2:
                cut = rest.rfind(" ") + 1 or len(rest)
                yield rest[:cut]
                rest = rest[cut:]
    yield rest + decode(b"", True)


def shown_lines(blocks: Iterable[str], accepts: Callable[[str, Reason], bool], source: Source) -> Iterator[str]:
    """`accepts` is asked about each line, or part of one, that is not a result, and can keep it."""
    in_warning, screen = False, _Screen(accepts, source)
    for block in blocks:
        if not in_warning and not _CLUES.search(block):
            yield from block.split("\n")
            continue
        block = _MARKED_TIMING.sub(lambda match: match[1] if accepts("{} (no label)", Reason.DURATION) else "#", block)
        lines = block.split("\n")
        # The line that a warning points at follows it, and may be the first of this block.
        skip_to, in_warning = int(in_warning and lines[0].startswith("  ")), False
        for index, raw in enumerate(lines):
            if index < skip_to or raw.rstrip("\r").endswith(WORKER_STARTS):
                continue
            *overwritten, line = (list(screen.lines(raw)) or [""]) if _CLUES.search(raw) else [raw]
            yield from overwritten
            if warning := _PYTHON_WARNING.match(line):
                if not accepts(line[warning.start(1) :], Reason.WARNING):
                    skip_to = _end_of_warning(lines, index)
                    in_warning = skip_to == len(lines) == index + 1
                    continue
            elif _NATIVE_LOG.match(line) and not _LOGGED_RESULT.search(line):
                line = line if accepts(line.rpartition("] ")[2], Reason.WARNING) else ""
            yield line


def _end_of_warning(lines: list[str], start: int) -> int:
    """A warning's message may run over several lines. It ends with the quoted source line, indented by two."""
    following = range(start + 1, min(start + 16, len(lines)))
    for index in following:
        if re.match(r"  \S", lines[index]):
            is_next = index == start + 1 or re.search(r"warn|\w\(", lines[index])
            return index + 1 if is_next else start + 1
        if _PYTHON_WARNING.match(lines[index]):
            break
    return start + 1


class _Screen:
    """Follows a line that is redrawn with carriage returns.

    What the script's own statements drew there counts like any line, unless the clock decided when they drew. Another
    program may skip states, so of its states only the last of each kind counts, if it shows a value.
    """

    def __init__(self, accepts: Callable[[str, Reason], bool], source: Source) -> None:
        self._accepts, self._source = accepts, source
        # The latest overwritten state, which counts if the next is of another kind.
        self._pending = ""
        self._kept: dict[str, _Kept] = {}

    def lines(self, raw: str) -> Iterator[str]:
        *earlier, last = raw.rstrip("\r").split("\r")
        for part in earlier:
            if (state := _ESCAPE.sub("", part)).strip():
                yield from self._replaced_by(state)
                kept = self._how_kept(state)
                self._pending = state if kept is _Kept.LAST else ""
                if kept is _Kept.ALL:
                    yield state
        if last != _CONTINUED:
            yield from self._replaced_by(_ESCAPE.sub("", last))
            yield _without_bar(last, self._accepts)

    def _replaced_by(self, state: str) -> Iterator[str]:
        pending, self._pending = self._pending, ""
        if pending and _NOT_LETTERS.sub("", pending) != _NOT_LETTERS.sub("", state):
            yield pending

    def _how_kept(self, state: str) -> _Kept:
        shape = state.translate(ZEROS)
        if shape not in self._kept:
            self._kept = self._kept if len(self._kept) < 1000 else {}
            self._kept[shape] = self._judged(state)
        return self._kept[shape]

    def _judged(self, state: str) -> _Kept:
        source = self._source
        if bar := _TIMED_BAR.search(state) or _DRAWN_BAR.search(state):
            self._accepts(f"{state[: bar.start()]}progress", Reason.PROGRESS)
            return _Kept.NONE
        is_own = source.slots(state) is not None or bool(source.slots_in_phrases(state))
        is_timed = is_own and source.habits.redraws_by_the_clock
        if is_own and not (is_timed or source.imports & {"threading", "concurrent", "multiprocessing", "asyncio"}):
            return _Kept.ALL
        if self._accepts(f"{state} (overwritten)", Reason.PROGRESS):
            return _Kept.ALL
        return _Kept.LAST if _LABELLED_VALUE.search(state) and not is_timed else _Kept.NONE


def _without_bar(drawn: str, accepts: Callable[[str, Reason], bool]) -> str:
    """A finished bar keeps its label and the values beside it."""
    line = _ESCAPE.sub("", drawn)
    if bar := _TIMED_BAR.search(line):
        label, following = line[: bar.start()], line[bar.end() :]
        accepts(f"{label}progress", Reason.PROGRESS)
        # A bar that is followed by other output, or by a cursor movement, is in whatever state it was last drawn in.
        if following.strip() or "\x1b[A" in drawn or bar["percent"] not in (None, "100"):
            return following
        return f"{label}{bar['after'] or ''}"
    if bar := _DRAWN_BAR.search(line):
        accepts(f"{line[: bar.start()]}progress", Reason.PROGRESS)
        finished = bar["done"] == bar["total"] if bar["done"] else "100%" in line
        return line[: bar.start()] + line[bar.end() :] if finished else ""
    return "" if _PROGRESS.match(line) and not accepts(line, Reason.PROGRESS) else line
