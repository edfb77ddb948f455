"""Renders a report as JUnit XML that is valid under junit-10.xsd, the schema of Jenkins's xUnit plugin."""

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from repro_audit.report import terminal
from repro_audit.report.document import Case, Document
from repro_audit.report.text import printable

# libxml2, which most CI servers use, refuses a text node of 10 MB.
MAX_OUTPUT = 1 << 20
_ELEMENTS = {"failed": "failure", "error": "error", "skipped": "skipped"}


def render(document: Document) -> str:
    cases = list(document.cases)
    if document.tone == "bad" and not any(case.outcome in ("failed", "error") for case in cases):
        # A CI server reads only the cases, and must not show green for a failure that belongs to none of them.
        cases.append(Case(document.command, "failed", document.verdict))
    cases = cases or [Case(document.command, "passed")]
    outcomes = Counter(case.outcome for case in cases)
    totals = {
        "name": f"repro-audit {document.command}",
        "tests": str(len(cases)),
        "failures": str(outcomes["failed"]),
        "errors": str(outcomes["error"]),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(outcomes["skipped"]))
    for name, case in zip(_unique_names(cases), cases, strict=True):
        suite.append(_case(case, name, f"repro-audit.{document.command}"))
    ElementTree.SubElement(suite, "system-out").text = terminal.render(document)[:MAX_OUTPUT]
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _case(case: Case, name: str, classname: str) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=classname, name=name)
    if tag := _ELEMENTS.get(case.outcome):
        lines = [printable(line) for line in case.message.split("\n")]
        ElementTree.SubElement(element, tag, message=lines[0]).text = "\n".join(lines)
    if case.source:
        # The schema has no attribute for the file or the line of a case.
        ElementTree.SubElement(element, "system-out").text = f"at {printable(case.source)}"
    return element


def _unique_names(cases: Sequence[Case]) -> Iterator[str]:
    """CI servers merge cases of one name, and the last one's outcome would hide the others."""
    seen: Counter[str] = Counter()
    for case in cases:
        name = base = printable(case.name)
        while name in seen:
            seen[base] += 1
            name = f"{base} ({seen[base]})"
        seen[name] += 1
        yield name
