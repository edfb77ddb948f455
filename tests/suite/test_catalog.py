import subprocess
import sys

import pytest

from repro_audit.errors import AuditError
from repro_audit.registry import FRAMEWORKS
from repro_audit.suite.catalog import OPS, case_named, cases, select
from tests.conftest import ROOT


def test_the_catalog_imports_no_framework():
    code = "import sys, repro_audit.suite.catalog; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "torch", "tensorflow", "onnx", "onnxruntime", "jax"} & set(modules)


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("sqrt", ["sqrt"]),
        ("t*", ["tan", "tanh", "topk_ties"]),
        ("scan", ["cumsum", "cumprod"]),
        ("torch.erf", ["erf"]),
        ("numpy.log1*.float64", ["log10", "log1p"]),
    ],
)
def test_globs_select_by_name_family_or_full_name(glob, names):
    assert [op.name for op in select([glob])] == names


def test_a_full_name_selects_one_case():
    (case,) = cases(globs=["torch.sqrt.bfloat16"])
    assert case == case_named("torch.sqrt.bfloat16")
    assert case_named("numpy.sqrt.bfloat16") is None


@pytest.mark.parametrize(
    ("frameworks", "glob", "message"),
    [
        (["torch"], "sqr", "Did you mean sqrt"),
        (["numpy"], "erf", "has it for torch, tensorflow, onnx"),
        (["pytorch"], "sqrt", "Did you mean torch"),
    ],
)
def test_a_glob_that_selects_nothing_is_refused(frameworks, glob, message):
    with pytest.raises(AuditError, match=message):
        cases(frameworks, ["exp", glob])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_form_belongs_to_an_op(framework):
    forms = FRAMEWORKS[framework].load("suite_ops").FORMS
    assert {name for names in forms.lacks.values() for name in names} <= forms.ops.keys() <= OPS.keys()


def test_operands_with_one_name_are_one_operand():
    operands = {operand for op in OPS.values() for operand in op.operands}
    assert len(operands) == len({operand.name for operand in operands})


def test_the_docs_list_every_op_under_its_family():
    rows = {
        line.split("`")[1]: line for line in (ROOT / "docs" / "op-suite.md").read_text().splitlines() if "| `" in line
    }
    assert [op.name for op in OPS.values() if f"`{op.name}`" not in rows[op.family].split("|")[2]] == []
