"""The README's commands print what it shows, and the manual's links lead somewhere."""

import re
import shlex
import shutil

import pytest

from tests.conftest import ROOT
from tests.support import EXAMPLES, plain_python

README = (ROOT / "README.md").read_text()
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: " ".join(block.split()[2:4]))
def test_the_commands(tmp_path, cli, block):
    """`...` stands for any text, and the digits of a gap such as 3.0e-03 vary with the CPU."""
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    for command, shown in re.findall(r"^\$ repro-audit (.*)\n((?:[^$].*\n|\n)*)", block, re.MULTILINE):
        done = cli(*shlex.split(command), env={"GITHUB_ACTIONS": ""})
        assert done.code == shown.startswith(("DIFFERENT", "BUG", "EXPLAINED")), done
        shown, printed = (re.sub(r"\d\.\de-\d\d", "GAP", text.strip()) for text in (shown, done.out))
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL), done


def test_the_python_example():
    (source,) = blocks("python")
    assert plain_python(source + "print(repro_audit.diff(1 / np.sqrt(x), np.sqrt(1 / x)).verdict)") == "different"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (file or page.name)).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in README
