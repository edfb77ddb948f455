"""The HTML report in a real browser."""

import html as markup
import json
import os
import re
import shutil
import subprocess

import pytest

from repro_audit.report import html
from repro_audit.report.document import Bars, Cell, Details, Document, HeatMap, Table

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]

# The report's own policy allows no script but its own, so the test works it from a page around it.
DRIVER = """<pre></pre><iframe src="report.html" width="1000"></iframe><script>
onload = () => {
  const frame = frames[0], page = frame.document, find = (selector) => page.querySelector(selector);
  const names = () => [...page.querySelectorAll("tbody tr:not([hidden]) td:first-child")].map((td) => td.textContent);
  const click = () => { find("th.n button").click(); return names(); };
  const seen = { up: click(), down: click() };
  find("input").value = "IMG";
  find("input").dispatchEvent(new Event("input"));
  seen.filtered = names();
  find("summary").click();
  seen.heat = find(".heat").getBoundingClientRect().width;
  seen.bars = [...page.querySelectorAll(".bars rect")].map((bar) => bar.getBoundingClientRect().width);
  seen.styled = frame.getComputedStyle(find("header")).borderLeftWidth;
  seen.loaded = frame.performance.getEntriesByType("resource").length + page.images.length;
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_report_draws_sorts_and_filters(tmp_path):
    hostile = "<img src=x onerror=alert(1)>"
    rows = [
        ["big", "1,000"],
        [hostile, "9"],
        ["none", "-"],
        ["inf", Cell("NaN", order=float("inf"))],
        ["tiny", "2e-07"],
    ]
    rows += [[f"t{number}", str(number)] for number in range(10, 30)]
    details = Details("big", [Bars("ULP", [("1", 40), ("2", 10)]), HeatMap("where", [[0, 1], [0.5, 0]])])
    report = html.render(Document("diff", "DIFFERENT", "bad", [Table(["name", ">max ULP"], rows), details]))
    (tmp_path / "report.html").write_text(report, "utf-8")
    (tmp_path / "driver.html").write_text(DRIVER)
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "driver.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(markup.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))

    ascending = ["tiny", hostile, *(f"t{number}" for number in range(10, 30)), "big", "inf"]
    assert seen["up"] == [*ascending, "none"] and seen["down"] == [*reversed(ascending), "none"]
    assert seen["filtered"] == [hostile]
    assert seen["heat"] > 300 and seen["bars"][0] == pytest.approx(4 * seen["bars"][1], rel=0.01) and seen["bars"][1]
    assert (seen["styled"], seen["loaded"]) == ("6px", 0)
