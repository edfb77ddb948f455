import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from repro_audit.report import html, junit, markdown, terminal
from repro_audit.report import json as json_report
from repro_audit.report.document import (
    Bars,
    Case,
    Cell,
    Code,
    Details,
    Document,
    Heading,
    HeatMap,
    LazyRows,
    Plot,
    Table,
    Text,
)
from repro_audit.report.text import printable

HOSTILE = [
    *("[red]x[/red]", "<script>alert(1)</script>", '"><img src=x>', "]]>&amp;", "{style}", "\x1b[31mx\x07", "a\nb\0"),
    *("a|b\\|c", "`x`", "```", "**b** _i_ ~~s~~ __init__", "[l](http://x.y) ![i](z)", "# h", "- item", "1. one", "> q"),
    *("---", "\u202eevil", "\udcff", "../x", "n" * 500, "日本語"),
]


def everywhere(name):
    blocks = [
        Heading(name),
        Text(name),
        Code(printable(name)),
        Table([f">{name}", "x"], [[name, Cell(name, "bad")]]),
        Bars(name, [(name, 1)]),
        HeatMap(name, [[0.5]], name, name),
        Plot(name, [(0, 1)], name, name, [(0, name)]),
        Details(name, [Text(name)]),
    ]
    return Document("diff", name, "bad", blocks, [Case(name, "failed", name, f"{name}:3")])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.texts.append(data.strip())


def markdown_page(document):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown.render(document)))


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_names_stay_text_in_every_format(name):
    document, plain, shown = everywhere(name), everywhere("x"), printable(name)
    text = terminal.render(document, 2000)
    assert text.count(shown) == 9 and not re.search("[\x00-\x09\x0b-\x1f\u202e]", text)
    for parse in (lambda each: Page(html.render(each)), markdown_page):
        assert parse(document).tags == parse(plain).tags
        assert parse(document).texts.count(shown) == parse(plain).texts.count("x") - 1
    case = ElementTree.fromstring(junit.render(document).encode()).find("testsuite/testcase")
    assert (case.get("name"), case.findtext("system-out")) == (shown, f"at {shown}:3")
    assert json.loads(json_report.render("diff", {"name": name}))["name"] == name.replace("\udcff", "\\udcff")


def report(*blocks, cases=(), tone="bad"):
    return Document("diff", "DIFFERENT", tone, blocks, cases)


def test_the_terminal_layout():
    table = Table(["name", ">ULP"], [["a", "1"], ["日本", "1,000"], ["c", "3"]], limit=2)
    blocks = Text("one"), Heading("Tensors"), table, Bars("Distance", [("1", 10), ("2-3", 1), ("4", 0)]), Plot("p", [])
    assert terminal.render(report(*blocks), 31).splitlines() == [
        *("DIFFERENT", "one", "", "Tensors"),
        *("name    ULP", "a         1", "日本  1,000", "... and 1 more (--all shows", "  them)", ""),
        *("Distance", "    1  10  ####################", "  2-3   1  ##", "    4   0"),
    ]


@pytest.mark.parametrize("width", [50, 80, 120])
def test_a_wide_table_fits_with_every_name_and_number_whole(width):
    name, numbers = "encoder.layers.11.attention.output.dense.weight", [f"-1.234567{n}e-38" for n in range(6)]
    rows = [[name, *numbers, "a remark of several words " * 4], ["b", *["1"] * 6, ""]]
    lines = terminal.render(report(Table(["name", *[">value"] * 6, "remark"], rows)), width).splitlines()
    assert all(len(line) <= width and line == line.rstrip() for line in lines)
    words = " ".join(lines).split()
    assert {name, *numbers} <= set(words) and words.count("several") == 4


@pytest.mark.parametrize(
    ("variables", "tty", "coloured"),
    [({}, True, True), ({}, False, False), ({"NO_COLOR": "1"}, True, False), ({"FORCE_COLOR": "1"}, False, True)],
)
def test_colour_and_an_ascii_stream(monkeypatch, variables, tty, coloured):
    for name, value in {"NO_COLOR": "", "FORCE_COLOR": "", "TERM": "xterm", **variables}.items():
        monkeypatch.setenv(name, value)
    stream = type("Stream", (io.TextIOWrapper,), {"isatty": lambda self: tty})(io.BytesIO(), "ascii")
    terminal.show(report(Text("é"), Bars("", [("1", 1)])), stream)
    written = stream.buffer.getvalue()
    assert (b"\x1b[" in written) == coloured and b"\\xe9" in written and b"###" in written


def test_json_is_strict_and_exact():
    data = {
        "x": [
            np.nan,
            np.float32("inf"),
            np.float64("-inf"),
            2**64 + 1,
            np.uint64(2**64 - 1),
            Path("p"),
            Cell("c", order=np.inf),
        ]
    }
    assert json.loads(json_report.render("diff", data), parse_constant=pytest.fail) == {
        "schema": 1,
        "command": "diff",
        "x": ["nan", "inf", "-inf", 2**64 + 1, 2**64 - 1, "p", {"text": "c", "tone": "plain", "order": "inf"}],
    }


def suite_of(document):
    return ElementTree.fromstring(junit.render(document).encode()).find("testsuite")


def test_junit_names_are_unique_and_counted():
    outcomes = {"failed": "a", "passed": "a", "error": "a (2)", "skipped": "a"}
    suite = suite_of(report(cases=[Case(name, outcome) for outcome, name in outcomes.items()]))
    assert len({case.get("name") for case in suite.iter("testcase")}) == 4
    assert [suite.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]


def test_junit_has_only_the_attributes_that_its_schema_allows():
    allowed = {
        "testsuites": {"name", "time", "tests", "failures", "errors"},
        "testsuite": {"name", "time", "tests", "failures", "errors", "skipped"},
        "testcase": {"name", "time", "classname", "group"},
        **{tag: {"type", "message"} for tag in ("failure", "error", "skipped")},
        "system-out": set(),
    }
    cases = [Case(outcome, outcome, source="a.py:3") for outcome in ("failed", "error", "skipped", "passed")]
    elements = list(ElementTree.fromstring(junit.render(report(cases=cases)).encode()).iter())
    assert {element.tag for element in elements} == allowed.keys()
    assert all(element.attrib.keys() <= allowed[element.tag] for element in elements)


def test_junit_is_never_green_for_a_bad_verdict():
    assert suite_of(report(cases=[Case("a", "passed")])).find("testcase/failure").get("message") == "DIFFERENT"
    assert suite_of(report(tone="good")).get("failures") == "0"


@pytest.mark.parametrize("limit", [150, 400, 5000, 9000])
def test_markdown_keeps_to_a_byte_limit(limit):
    text = markdown.render(report(Table(["n", "x"], [["é", "1"]] * 500), Code("line\n" * 2000)), limit)
    assert len(text.encode()) <= limit and text.startswith("## DIFFERENT") and "was cut here" in text
    assert "```" not in text and all(line.endswith("|") for line in text.splitlines() if line.startswith("|"))


def test_html_of_ten_thousand_tensors_is_bounded_and_says_so():
    heat = HeatMap("where", np.random.default_rng(0).random((32, 64)).tolist())
    table = Table(["name", ">ULP"], [[f"t{n}", str(n)] for n in range(10_000)], limit=20)
    page = html.render(report(table, *(Details(f"t{n}", [heat]) for n in range(10_000))))
    assert len(page) < 5 << 20 and "and 8,000 more" in page and "more sections left out" in page


@pytest.mark.parametrize("ys", [[0, 0], [5e-324, 0], [-1.7e308, 1.7e308], [np.nan, 1], [np.inf, 3]])
def test_a_plot_of_any_values_stays_in_its_frame(ys):
    page = html.render(report(Plot("p", [*zip(ys[::-1], ys, strict=True), (1, 1)])))
    dots = re.findall(r"M(-?\d+) (-?\d+)h0", page)
    assert dots and all(0 <= int(x) <= 720 and 0 <= int(y) <= 300 for x, y in dots)


def test_a_list_that_is_written_in_blocks_reads_as_if_it_were_whole():
    blocks = [[{"a": [1, "é"]}, {"a": []}], [{"a": None}]]
    long = json_report.LongList(lambda: blocks)
    streamed, whole = ({"x": [{"rows": rows, "y": 1}], "rows": rows} for rows in (long, long.whole()))
    assert json_report.render("diff", streamed) == json_report.render("diff", whole)
    assert json_report.strict(streamed) == whole


def test_a_table_that_is_made_in_blocks_is_as_wide_as_its_widest_row(monkeypatch):
    rows = [[str(7**number), Cell("fails", "bad") if number == 5 else ""] for number in range(9)]
    whole = terminal.render(report(Table([">n", ""], rows, 8)), colour=True)
    monkeypatch.setattr(terminal, "_ROWS_AT_ONCE", 2)
    lazy = LazyRows(len(rows), lambda start, stop: rows[start:stop])
    assert terminal.render(report(Table([">n", ""], lazy, 8)), colour=True) == whole
