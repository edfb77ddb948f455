"""On GitHub Actions, a report also goes to the step summary, and its failures become annotations."""

import os
from pathlib import Path

import click

from repro_audit.cli.output import STDOUT, Outputs, Result
from repro_audit.report.document import Case, Document, View
from repro_audit.report.text import printable

# GitHub shows no more errors than this for one step.
MAX_ANNOTATIONS = 10
# Less room than this would hold little but the notice that the report was cut.
_LEAST_ROOM = 512


def emit(outputs: Outputs, view: View[Result], result: Result) -> None:
    if os.environ.get("GITHUB_ACTIONS") != "true":
        outputs.emit(view, result)
        return
    # The runner reads commands from both streams, and a piped report has stdout to itself.
    to_stderr = STDOUT in outputs.files.values()
    # Commands are switched off around the report, so that a tensor's name cannot be taken for one.
    token = os.urandom(16).hex()
    click.echo(f"::stop-commands::{token}", err=to_stderr)
    try:
        document = outputs.emit(view, result)
    finally:
        click.echo(f"::{token}::", err=to_stderr)
    for line in annotations(document, Path(os.environ.get("GITHUB_WORKSPACE", "."))):
        click.echo(line, err=to_stderr)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        append_summary(document, Path(summary))


def append_summary(document: Document, path: Path) -> None:
    """GitHub drops a step's whole summary if it is too long, and earlier commands of the step may have added to it."""
    from repro_audit.report import markdown

    with open(path, "ab") as file:
        if (room := markdown.GITHUB_SUMMARY_BYTES - file.tell() - 1) >= _LEAST_ROOM:
            file.write(b"\n" + markdown.render(document, room).encode())


def annotations(document: Document, repository: Path) -> list[str]:
    failed = [case for case in document.cases if case.outcome in ("failed", "error")]
    return [_annotation(case, document.command, repository) for case in failed[:MAX_ANNOTATIONS]]


def _annotation(case: Case, command: str, repository: Path) -> str:
    properties = {"title": f"repro-audit {command}: {case.name}"}
    file, _, line = case.source.rpartition(":")
    if file and line.isdecimal() and Path(file).resolve().is_relative_to(repository.resolve()):
        properties = {"file": str(Path(file).resolve().relative_to(repository.resolve())), "line": line, **properties}
    listed = ",".join(
        f"{key}={_escaped(text).replace(':', '%3A').replace(',', '%2C')}" for key, text in properties.items()
    )
    return f"::error {listed}::{_escaped(case.message[:4000])}"


def _escaped(text: str) -> str:
    return "%0A".join(printable(line).replace("%", "%25") for line in text.split("\n"))
