"""Reads output as a terminal would show it, without the progress bars and the libraries' warnings."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from repro_audit.protocol.job import TIMING_END, TIMING_START
from repro_audit.results.selection import Reason

BLOCK_BYTES = 1 << 18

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
_PYTHON_WARNING = re.compile(r"\S.*?:\d+: (\w*Warning): ")
# The logs of native libraries start with the place in their C++ source. `W0102 12:00:00` starts a glog warning.
_NATIVE_LOG = re.compile(r".{0,200}?\w\.(?:cc|cpp|cu|h):\d+[\] ]|W\d{4} [\d:.]+ |WARNING: All log messages before absl")
# A block with none of these has no bar and no warning in it.
_CLUES = re.compile(
    r"[\x00-\x08\x0b-\x1f━╸╺]|\[[=>.]{10}|\[\d+:\d|\[Parallel|Downloading|"
    r"Warning: |\.(?:cc|cpp|cu|h):\d|absl|W\d{4} "
)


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
                rest = rest[overwritten:]
            elif len(rest) >= BLOCK_BYTES // 2:
                cut = rest.rfind(" ") + 1 or len(rest)
                yield rest[:cut]
                rest = rest[cut:]
    yield rest + decode(b"", True)


def shown_lines(blocks: Iterable[str], accepts: Callable[[str, Reason], bool]) -> Iterator[str]:
    """`accepts` is asked about each line, or part of one, that is not a result, and can keep it."""
    in_warning = False
    for block in blocks:
        if not in_warning and not _CLUES.search(block):
            yield from block.split("\n")
            continue
        block = _MARKED_TIMING.sub(lambda match: match[1] if accepts("{} (no label)", Reason.DURATION) else "#", block)
        lines = block.split("\n")
        # The line that a warning points at follows it, and may be the first of this block.
        skip_to, in_warning = int(in_warning and lines[0].startswith("  ")), False
        for index, raw in enumerate(lines):
            if index < skip_to:
                continue
            line = _last_drawn(raw, accepts) if _CLUES.search(raw) else raw
            if warning := _PYTHON_WARNING.match(line):
                if not accepts(line[warning.start(1) :], Reason.WARNING):
                    skip_to = _end_of_warning(lines, index)
                    in_warning = skip_to == len(lines) == index + 1
                    continue
            elif _NATIVE_LOG.match(line) and not accepts(line.rpartition("] ")[2], Reason.WARNING):
                continue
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


def _last_drawn(raw: str, accepts: Callable[[str, Reason], bool]) -> str:
    """What is left of a line after it has been redrawn. A finished bar keeps its label and the values beside it."""
    *earlier, last = raw.rstrip("\r").split("\r")
    line = _ESCAPE.sub("", last)
    if bar := _TIMED_BAR.search(line):
        label, following = line[: bar.start()], line[bar.end() :]
        accepts(f"{label}progress", Reason.PROGRESS)
        # A bar that is followed by other output, or by a cursor movement, is in whatever state it was last drawn in.
        if following.strip() or "\x1b[A" in last or bar["percent"] not in (None, "100"):
            return following
        return f"{label}{bar['after'] or ''}"
    if bar := _DRAWN_BAR.search(line):
        accepts(f"{line[: bar.start()]}progress", Reason.PROGRESS)
        finished = bar["done"] == bar["total"] if bar["done"] else "100%" in line
        return line[: bar.start()] + line[bar.end() :] if finished else ""
    if _PROGRESS.match(line) and not accepts(line, Reason.PROGRESS):
        return ""
    drawn = next((text for part in reversed(earlier) if (text := _ESCAPE.sub("", part)).strip()), "")
    if bar := _TIMED_BAR.search(drawn):
        accepts(f"{drawn[: bar.start()]}progress", Reason.PROGRESS)
    elif drawn and accepts(f"{drawn} (overwritten)", Reason.PROGRESS):
        return " ".join(_ESCAPE.sub("", part) for part in (*earlier, last))
    return line
