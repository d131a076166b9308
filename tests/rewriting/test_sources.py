"""Finding a function's source: in modules, scripts and notebooks, and where there is none."""

import importlib.util
import math
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from checks import assert_close
from library_sources import check_file, files_of

import dispatchad as ad

X = np.array([0.3, 0.7])
SLOPE = [math.cos(0.3), 0]
SOURCE = "import math\ndef f(x):\n    return math.sin(x[0])\n"


def load(path, source):
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def run(*arguments, typed=None):
    root = os.path.dirname(os.path.dirname(ad.__file__))
    environment = {**os.environ, "PYTHONPATH": root}
    done = subprocess.run(
        [sys.executable, *arguments], input=typed, capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "source",
    [
        SOURCE,
        "from __future__ import annotations\n" + SOURCE.replace("(x)", "(x: Later[int])"),
        "import math\ntry:\n    import absent\nexcept ImportError:\n"
        "    f = lambda x: math.sin(x[0])",
        "import math; g = lambda x: 0; f = lambda x: math.sin(x[0]); h = lambda x: 1",
        SOURCE + "    '\\d'\n    return x is 1\n",
        "\x0c\n# é\u2028\n" + SOURCE.replace("\n", "\r\n"),
        "def make():\n    global f\n    import math\n"
        "    def f(x):\n        return math.sin(x[0])\nmake()",
        SOURCE.replace("x[0])", "x[0])" + " + 0 * x[1]" * 600),
    ],
    ids=["plain", "future", "nested", "one line", "warns", "encoding", "global", "long"],
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_module(tmp_path, source):
    module = load(tmp_path / "model.py", source)
    names = set(vars(module))
    assert_close(ad.gradient(module.f, X), SLOPE)
    assert set(vars(module)) == names


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_newer_syntax(tmp_path):
    source = """
        import math
        class Box[T: (int, float)]:
            def get[U](self, v: U) -> T:
                type Alias = list[U]
                def inner[V: math.inf](w: V): return math.sin(w)
                return inner(v) + 0 * len(f"{f"{v:{4}}"}")
        def f(x):
            return Box[float]().get(x[0])
    """
    assert_close(ad.gradient(load(tmp_path / "model.py", source).f, X), SLOPE)


def test_module_named_as_a_standard_one(tmp_path):
    (tmp_path / "wave.py").write_text(SOURCE)
    (tmp_path / "main.py").write_text(
        "import dispatchad as ad, wave\nprint(ad.gradient(lambda x: wave.f(x), [0.0]))"
    )
    assert run(str(tmp_path / "main.py")) == "[1.]\n"


def test_edited_file_is_not_run(tmp_path):
    module = load(tmp_path / "model.py", SOURCE + "def g(x):\n    return 2 * x[0]\n")
    (tmp_path / "model.py").write_text(SOURCE.replace("sin", "cos") + "def g(x):\n    return 0\n")
    assert_close(ad.gradient(module.g, X), [2, 0])
    assert_close(ad.gradient(module.f, X), SLOPE)


def test_reloaded_file_is_read_again(tmp_path):
    assert_close(ad.gradient(load(tmp_path / "model.py", SOURCE).f, X), SLOPE)
    module = load(tmp_path / "model.py", SOURCE.replace("math.sin", "2 * math.sin"))
    assert_close(ad.gradient(module.f, X), 2 * np.array(SLOPE))


def test_without_source_the_protocols_apply():
    namespace = {"np": np}
    exec(
        SOURCE.replace("math.sin", "[math.sin][0]") + "def g(x):\n    return np.sum(np.sin(x[:1]))",
        namespace,
    )
    assert_close(ad.gradient(namespace["g"], X), SLOPE)
    with pytest.raises(ad.UntrackedError, match="source is missing"):
        ad.gradient(namespace["f"], X)


NOTEBOOK = r"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in [
    "from __future__ import annotations",
    "import math, dataclasses\nimport numpy as np, dispatchad as ad\n%precision 3\n"
    "def f(x: Later):\n    return math.sin(x[0])",
    "@dataclasses.dataclass\nclass Model:\n    v: float\n"
    "    def __post_init__(self):\n        self.v = math.sin(self.v)",
    "print(ad.gradient(f, [0.0]), ad.gradient(lambda x: Model(x[0]).v, [0.0]))",
    "def f(x):\n    y = 0 * np.arange(2.0)\n    y[0] = 2 * math.sin(x[0])\n    return y.sum()\n"
    "print(ad.gradient(f, [0.0]))",
    "import asyncio\nawait asyncio.sleep(0)\nprint(ad.gradient(lambda x: 3 * float(x[0]), [0.0]))",
    "%%capture\ndef g(x):\n    return 4 * math.sin(x[0])",
    "print(ad.gradient(g, [0.0]))",
]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_ipython(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    assert run("-c", NOTEBOOK).split() == ["[1.]", "[1.]", "[2.]", "[3.]", "[4.]"]


SESSION = """import math, dispatchad as ad
def f(x):
    return 2 * math.sin(x[0])

class Model:
    def __call__(self, x):
        return sum(map(lambda v: 3 * math.sin(v), x))

print(ad.gradient(f, [0.0]), ad.gradient(Model(), [0.0]))
def f(x):
    return 4 * math.sin(x[0])

print(ad.gradient(f, [0.0]), ad.gradient(lambda x: 5 * float(x[0]), [0.0]))
"""


@pytest.mark.skipif(sys.version_info < (3, 13), reason="the interpreter keeps no source")
def test_repl_and_command_line():
    expected = ["[2.]", "[3.]", "[4.]", "[5.]"]
    assert run("-i", "-q", typed=SESSION).split() == run("-c", SESSION).split() == expected


def test_annotated_store_that_alone_names_an_outer_variable():
    real = float

    def f(x):
        y = np.zeros(1)
        y[0]: real = math.sin(x[0])
        return y[0]

    assert_close(ad.gradient(f, X), SLOPE)


@pytest.mark.parametrize("library", ["stdlib", "numpy", "scipy"])
def test_sample_of_a_library_rewrites(library):
    paths = [path for path in files_of(library) if 2_000 < path.stat().st_size < 20_000]
    sample = paths[:: len(paths) // 8]
    assert sum(check_file(path)["functions"] for path in sample) > 30


def test_file_that_does_not_compile_is_left_alone(tmp_path):
    (tmp_path / "old.py").write_text("print 'hello'\n")
    assert check_file(tmp_path / "old.py") == {"files left alone": 1}
