"""Annotations, the step summary, JUnit and the composite action."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from repro_audit.cli.github import annotations, append_summary
from repro_audit.report.document import Case, Document, Table
from tests.conftest import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@pytest.fixture
def github(tmp_path):
    files = {name: str(tmp_path / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
    return {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tmp_path), "RUNNER_TEMP": str(tmp_path), **files}


def commands_in(log):
    """The lines that a runner would act on."""
    live = re.sub(r"::stop-commands::(\w+)\n.*?^::\1::\n", "", log, flags=re.DOTALL | re.MULTILINE)
    return [line for line in live.splitlines() if line.lstrip().startswith("::")]


@pytest.mark.parametrize("trace, line", [("true", 8), ("false", 4)])
@pytest.mark.medium
def test_the_annotation_is_at_the_origin_or_else_the_definition(project, github, trace, line):
    project.configure(f"trace = {trace}", "repeat = 1", quick=False)
    project.accept()
    project.nudge()
    project.write("sub/.keep", "")
    done = project.check("--junit", "junit.xml", cwd="sub", env=github)
    (command,) = commands_in(done.out)
    assert command.startswith(f"::error file=project/model.py,line={line},title=repro-audit check%3A model::")
    assert "logits" in command and "logits" in Path(github["GITHUB_STEP_SUMMARY"]).read_text()
    (case,) = ElementTree.parse(project.root / "sub" / "junit.xml").iter("testcase")
    assert case.get("name") == "model" and case.find("failure") is not None
    assert f"model.py:{line}" in ElementTree.tostring(case, "unicode")


@pytest.mark.medium
def test_names_are_never_commands_and_json_keeps_stdout(project, github):
    project.configure()
    project.accept()
    project.write("model.py", "def predict():\n    return {'::warning::x\\n::notice::y': 1.0}\n")
    assert [line.split()[0] for line in commands_in(project.check(env=github).out)] == ["::error"]
    done = project.check("--json", "-", env=github)
    assert done.json["verdict"] == "failed" and len(commands_in(done.err)) == 1


def test_escaping_and_the_limit_on_annotations():
    cases = [Case("a,b:c", "failed", "100%\nnext\r", "x,y.py:3")] * 30
    lines = annotations(Document("check", "", "bad", cases=cases), Path.cwd())
    assert lines == ["::error file=x%2Cy.py,line=3,title=repro-audit check%3A a%2Cb%3Ac::100%25%0Anext\\r"] * 10


def test_the_summary_stays_within_a_mebibyte_whatever_is_there(tmp_path):
    (path := tmp_path / "summary").write_text("earlier\n" * 100_000)
    for _ in range(2):
        append_summary(Document("check", "FAILED", "bad", [Table(["name"], [["é" * 500]] * 2000)]), path)
    assert (1 << 20) - 2000 < path.stat().st_size <= 1 << 20
    assert path.read_text().count("was cut") == 1


def run_step(name, folder, env, tool="", **inputs):
    """One of the action's shell steps, as a runner starts it."""
    (step,) = (step for step in ACTION["runs"]["steps"] if step.get("id") == name)
    values = {name: each["default"] for name, each in ACTION["inputs"].items()} | inputs

    def filled(text):
        text = text.replace("${{ steps.install.outputs.python }}", tool)
        return re.sub(r"\$\{\{ inputs\.([\w-]+) \}\}", lambda match: str(values[match[1]]), text)

    assert "${{" not in step["run"]
    own = {key: filled(text) for key, text in step.get("env", {}).items()}
    variables = os.environ | env | {"GITHUB_ACTION_PATH": str(ROOT)} | own
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    cwd = folder / filled(step.get("working-directory", "."))
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)


@pytest.mark.medium
def test_the_actions_check_step_fails_keeps_the_capture_and_then_passes(project, github):
    project.configure("[audits.broken]", 'target = "absent.py"')

    def step():
        inputs = {"python": sys.executable, "args": "--timeout 60\nmodel", "working-directory": "project"}
        code = run_step("check", project.root.parent, github, **inputs).returncode
        outputs = dict(line.split("=", 1) for line in Path(github["GITHUB_OUTPUT"]).read_text().splitlines())
        assert outputs["exit-code"] == str(code) and (Path(outputs["results"]) / "junit.xml").is_file()
        return code, outputs["results"]

    project.write("click.py", "raise SystemExit('the project has a module of this name')")
    code, results = step()
    (project.root / "click.py").unlink()
    assert code == 1
    assert project.check("--update", "--from", results).code == 0
    assert step()[0] == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")
def test_the_action_installs_the_tool_apart_and_audits_the_projects_python(project, github):
    github |= {"PYTHONPATH": "", "VIRTUAL_ENV": ""}
    done = run_step("install", project.root, github)
    assert done.returncode == 0, done.stderr
    tool = Path(github["GITHUB_OUTPUT"]).read_text().strip().removeprefix("python=")
    assert Path(tool).is_relative_to(github["RUNNER_TEMP"])
    project.write(
        "model.py", f"import sys\n\ndef predict():\n    assert sys.prefix == {sys.prefix!r}\n    return 1.5\n"
    )
    project.configure()
    done = run_step("check", project.root, github, tool, python=sys.executable, args="--update")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint(project):
    """It reads only workflows: one uses the action as the manual does, and another holds the action's own steps."""
    (manual,) = re.findall(r"```yaml\n(on:.*?)```", (ROOT / "docs" / "ci.md").read_text(), re.DOTALL)
    project.write("action.yml", (ROOT / "action.yml").read_text())
    project.write(".github/workflows/manual.yml", manual.replace("OWNER/repro-audit@REF", "./"))
    inputs = {name: {"type": "string", **each} for name, each in ACTION["inputs"].items()}
    outputs = {name: each["value"] for name, each in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    project.write(
        ".github/workflows/steps.yml", yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}})
    )
    done = subprocess.run(["actionlint"], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
