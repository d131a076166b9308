"""What a user's type checker sees, and how much of the package says more than `Any`."""

import ast
import runpy
from pathlib import Path

import pytest
from mypy import api

ROOT = Path(__file__).parents[2]
SCRIPT = Path(__file__).with_name("typed_script.py")


@pytest.mark.slow
def test_mypy_accepts_a_users_script(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    options = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path}"]
    report, errors, status = api.run([*options, str(SCRIPT)])
    assert status == 0, report + errors


def test_the_types_are_those_that_it_gets():
    assert runpy.run_path(str(SCRIPT), run_name="__main__")["Pair"]


def test_at_most_a_fifth_of_the_annotations_are_any():
    paths = [p for p in (ROOT / "dispatchad").rglob("*.py") if "overloads" not in p.parts]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    values = [node.value for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign)]
    assert not [one for one in values if isinstance(one, ast.Name) and one.id == "Any"]
    found = [getattr(node, "annotation", None) or getattr(node, "returns", None) for node in nodes]
    texts = [ast.unparse(one) for one in found if one is not None]
    assert texts.count("Any") <= 0.2 * len(texts)
