"""A framework is one folder and one row of the registry. These tests take the frameworks from the registry."""

import ast
import functools
import re

import pytest

from repro_audit.profiles.table import TABLE
from repro_audit.registry import BASE, FRAMEWORKS
from tests.conftest import ROOT
from tests.support import plain_python

PACKAGE = ROOT / "repro_audit"


@functools.cache
def code_of(path):
    """The names and the strings in a file, with their lines. Comments and docstrings may speak of anything."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    code = [node for node in nodes if node not in docstrings and hasattr(node, "lineno")]
    return [(node.lineno, text) for node in code for _, text in ast.iter_fields(node) if isinstance(text, str)]


def is_own_submodule(spec, path, text):
    """A framework may have a submodule that is named after another, as torch has `torch.onnx`."""
    owners = [each for each in FRAMEWORKS.values() if path.is_relative_to(PACKAGE / "frameworks" / each.name)]
    return any(text == f"{owner.module}.{spec.name}" for owner in owners)


def mentions(spec, paths):
    words = "|".join({spec.name, spec.module, *spec.aliases, *spec.companions})
    # Underscores and dots separate words, but `torchrun`, `tf32` and `sort` are other words.
    pattern = re.compile(rf"(?<![a-z0-9])({words})(?![a-z0-9])", re.IGNORECASE)
    return [
        f"{path.name}:{line}: {text[:60]}"
        for path in paths
        for line, text in code_of(path)
        if pattern.search(text) and not is_own_submodule(spec, path, text)
    ]


# repro-audit itself is written in the framework that is always loaded.
@pytest.mark.parametrize("name", [name for name in FRAMEWORKS if name != BASE.name])
@pytest.mark.medium
def test_a_framework_is_named_only_in_its_folder_the_registry_and_the_readers(name):
    folder = PACKAGE / "frameworks" / name
    allowed = folder, PACKAGE / "registry.py", PACKAGE / "storage" / "readers", PACKAGE / "storage" / "reading"
    outside = [path for path in PACKAGE.rglob("*.py") if not any(map(path.is_relative_to, allowed))]
    assert mentions(FRAMEWORKS[name], outside) == []
    assert mentions(FRAMEWORKS[name], folder.glob("*.py"))


def test_specs_and_suite_ops_import_no_framework():
    source = """
        import sys
        from repro_audit.registry import FRAMEWORKS
        print([spec.module for spec in FRAMEWORKS.values() if spec.load("suite_ops") and spec.module in sys.modules])
    """
    assert plain_python(source) == "[]"


@pytest.mark.parametrize("spec", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_a_folder_is_complete(spec):
    assert all(map(spec.has, ("runtime", "suite_ops", "suite")))
    assert {row.key for row in spec.settings} <= spec.meanings.keys() <= TABLE.keys()
    assert all(set(meaning.needs) <= {"cuda", *spec.needs} for meaning in spec.meanings.values())
    assert all(TABLE[row.key] == row for row in spec.settings), "two frameworks define one setting differently"
