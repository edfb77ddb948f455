"""The report flags that every command shares, and the writing of the reports."""

import functools
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from repro_audit.errors import AuditError
from repro_audit.report import terminal
from repro_audit.report.document import Document, View

STDOUT = "-"
# Each name is both a flag and a module of `report`.
FORMATS = {
    "json": "Write the result as JSON. With -, it goes to stdout in place of the report.",
    "junit": "Write the result as JUnit XML.",
    "markdown": "Write the report as Markdown.",
    "html": "Write the report as one self-contained web page.",
}
# Besides the formats that we read, the files that a command takes as arguments.
_SOURCES = (".py", ".toml", ".pt2", ".ipynb")
# How each of our own reports starts, so that a command can be run again.
_REPORT_START = re.compile(rb'\{\s*"schema": \d+,\s*"command"|<\?xml |<!DOCTYPE html>|## [A-Z]{2}')

Result = TypeVar("Result")


class Outputs:
    """Where one command's reports go."""

    def __init__(self, files: Mapping[str, str] | None = None, everything: bool = False) -> None:
        self.files = dict(files or {})
        self.everything = everything

    def emit(self, view: View[Result], result: Result) -> Document:
        document = view.document(result, self.everything)

        def render(name: str) -> Iterable[bytes]:
            renderer = importlib.import_module(f"repro_audit.report.{name}")
            if name == "json":
                return map(str.encode, renderer.pieces(document.command, view.data(result)))
            return [renderer.render(document).encode()]

        piped = next((name for name, file in self.files.items() if file == STDOUT), None)
        # The files come first, in case stdout is a closed pipe. A full disk must not cost a long run its verdict.
        try:
            for name, file in self.files.items():
                if name != piped:
                    write_file(Path(file), render(name))
        finally:
            if piped:
                for piece in render(piped):
                    click.echo(piece, nl=False)
            else:
                terminal.show(document, sys.stdout)
        return document


def report_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the report flags, checks their paths, and passes them to the command as `outputs`."""

    @functools.wraps(command)
    def with_outputs(*args: Any, report_all: bool, **params: Any) -> int:
        files = {name: file for name in FORMATS if (file := params.pop(f"report_{name}")) is not None}
        _check(files, list(_paths_in(list(params.values()))))
        return command(*args, outputs=Outputs(files, report_all), **params)

    click.option("--all", "report_all", is_flag=True, help="Show every row, not only the first.")(with_outputs)
    for name, description in reversed(FORMATS.items()):
        click.option(f"--{name}", f"report_{name}", metavar="FILE", help=description)(with_outputs)
    return with_outputs


def write_file(path: Path, content: bytes | Iterable[bytes]) -> None:
    """The file is replaced whole or not at all. A device or a pipe is written in place."""
    pieces = [content] if isinstance(content, bytes) else content
    if _is_stream(path):
        with open(path, "ab") as stream:
            stream.writelines(pieces)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".repro-audit-{os.urandom(6).hex()}")
    try:
        with draft.open("wb") as stream:
            stream.writelines(pieces)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise AuditError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    # /dev/stdout may lead to a regular file, which the shell has open.
    return path.exists() and (not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/")))


def _check(files: Mapping[str, str], inputs: list[Path]) -> None:
    taken: dict[str, str] = {}
    for name, file in files.items():
        place = file if file == STDOUT else os.path.realpath(file)
        if place != os.devnull and taken.setdefault(place, name) != name:
            raise AuditError(f"--{taken[place]} and --{name} both write to {file}. Give each its own file.")
        if file != STDOUT and (problem := _problem(file, inputs)):
            raise AuditError(f"--{name} {file}: {problem}")


def _problem(file: str, inputs: list[Path]) -> str | None:
    path, target = Path(file), Path(os.path.realpath(file))
    if file.startswith("-"):
        return f"this flag needs a file name, or - for stdout. For a file of that name, write ./{file}."
    if path.is_dir() or file.endswith(os.sep):
        return "that is a folder. Give a file name."
    if _is_stream(path):
        return None
    if not target.parent.is_dir():
        return f"there is no folder {path.parent}. Create it first."
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        return "no permission to write there."
    if target.exists() and (any(_holds(each, target) for each in inputs) or _is_data(path, inputs)):
        return "the report would overwrite an input. Give the report a file name of its own."
    return None


def _is_data(file: Path, inputs: list[Path]) -> bool:
    """Whether an existing file looks meant as an argument, as the first is in `--json a.npy b.npy c.npy`."""
    from repro_audit.storage.reading import formats

    suffix, head = file.suffix.lower(), formats.head_of(file)
    row = formats.identify(file, formats.split_name(file.name)[1])
    # A report is text, and may well be called .json or .txt.
    if suffix in _SOURCES or b"\0" in head or (row not in (None, formats.JSON) and suffix != ".txt"):
        return True
    like_an_input = any(each.is_file() and each.suffix.lower() == suffix for each in inputs)
    return like_an_input and bool(re.search(rb"[0-9]", head)) and not _REPORT_START.match(head)


def _holds(source: Path, file: Path) -> bool:
    """Whether `file` is this input, or lies in it. A folder that holds the current one may still take reports."""
    if not source.is_dir():
        return source.samefile(file)
    folder = source.resolve()
    return file.is_relative_to(folder) and (not Path.cwd().is_relative_to(folder) or file.name == "manifest.json")


def _paths_in(value: object) -> Iterator[Path]:
    """The existing paths that a command's arguments name, also as NAME=FILE and FILE:NAME."""
    if isinstance(value, str | Path):
        for text in {str(value), str(value).partition("=")[2]}:
            starts = [text[: colon.start()] for colon in re.finditer(":", text)]
            yield from (Path(path) for path in (text, *starts) if os.path.exists(path))
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(member)
    elif fields := getattr(value, "__struct_fields__", None) or getattr(value, "__dataclass_fields__", None):
        yield from _paths_in([getattr(value, field) for field in fields])
