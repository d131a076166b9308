import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path):
    """The examples hold their own assertions."""
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), "utf-8")
    assert "assert " in script.read_text("utf-8")
    runpy.run_path(str(script))


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "docs/examples/quickstart.py"), run_name="__main__")
    printed = capsys.readouterr().out.split()
    expected = {"0.4812", "0.02483", "0.02753", "0.9260", "34.91", "3.862", "594.74", "native"}
    assert expected <= set(printed)


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("quaternions", "w = 0.8000, v = [0.  0.6 0. ], from 1 recording"),
        ("compiled_routine", "absorption = 0.300 + 0.500 x"),
    ],
)
def test_scripts(example, expected, capsys):
    runpy.run_path(str(ROOT / f"docs/examples/{example}.py"), run_name="__main__")
    assert capsys.readouterr().out.strip() == expected
