"""The manual's own snippets, run as they are written."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import yaml

from repro_audit.audit.check.config import Keys, load_config
from tests.conftest import ROOT

MANUAL = (ROOT / "docs" / "ci.md").read_text()


def snippet(start):
    (found,) = re.findall(rf"```\w+\n({re.escape(start)}.*?)```", MANUAL, re.DOTALL)
    return found


def shell(project, script):
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    return subprocess.run(["bash", "-c", script], cwd=project.root, env=env, capture_output=True, text=True).stdout


def test_the_example_config_loads_and_every_key_is_described(project):
    project.write("repro-audit.toml", snippet("baselines ="))
    training = load_config(project.root / "repro-audit.toml").audits["training"]
    assert training.policy.rules.rule_for("grad.w")[1].given() == {"max_scale_ulp": 16}
    assert [key for key in Keys.__struct_fields__ if f"`{key}`" not in MANUAL] == []


def test_difftool_and_textconv(project):
    np.savez(project.root / "weights.npz", w=np.float32([1, 2]))
    project.git("add", ".")
    project.git("commit", "-qm", "weights")
    np.savez(project.root / "weights.npz", w=np.float32([1, 2.0000002]))
    assert "by up to 1 ULP" in shell(project, snippet("git config difftool"))
    shell(project, snippet("git config diff.tensors"))
    assert re.search(r"^\+.* 2\.0000002\b", shell(project, "git diff"), re.MULTILINE)


def test_bash_completes_the_names_of_audits(project):
    project.configure()
    (line,) = re.findall(r'`(eval "[^`]*bash_source[^`]*)`', MANUAL)
    typed = "COMP_WORDS=(repro-audit check mo); COMP_CWORD=2; _repro_audit_completion repro-audit"
    assert shell(project, f'{line}; {typed}; echo "${{COMPREPLY[@]}}"') == "model\n"


def test_gitlabs_job_leaves_the_artifacts_that_it_names(project):
    project.configure()
    job = yaml.safe_load(snippet("numbers:"))["numbers"]
    assert project.check(*shlex.split(job["script"][-1])[2:]).code == 1
    assert (project.root / job["artifacts"]["reports"]["junit"]).is_file()
    assert project.check("--update", "--from", *job["artifacts"]["paths"]).code == 0
