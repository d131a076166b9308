"""Names and strings of the user's must reach generated code as data, if at all."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

import dispatchad as ad
from dispatchad.backends.native import jit

HOSTILE = "HOSTILE\"'); raise SystemExit #\n}\ndefine void @x() {{0}} %s \\ [("


class Disguised(float):
    def __repr__(self):
        return HOSTILE

    __str__ = hex = __repr__

    def __format__(self, spec):
        return HOSTILE


class Count(int):
    __repr__, __str__, __format__ = Disguised.__repr__, Disguised.__str__, Disguised.__format__


SOURCE = """
import numpy as np

def f(parameters, scale, count, label):
    x = parameters[label]
    for _ in range(count):
        x = x * scale
    return np.sum(x[count:] ** count) + captured * x[0] if x[0] > 0 else 0.0
"""


@pytest.fixture
def hostile_function(tmp_path):
    path = tmp_path / f"{HOSTILE}.py"
    path.write_text(SOURCE)
    spec = importlib.util.spec_from_file_location(HOSTILE, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.captured = Disguised(3.0)
    module.f.__name__ = module.f.__qualname__ = module.f.__doc__ = HOSTILE
    return module.f


@pytest.mark.parametrize("backend", ["native", "numpy", "jax"])
def test_names_keys_and_reprs_stay_out_of_code(hostile_function, backend, monkeypatch):
    texts, compile_text = [], jit.Code.__init__

    def note(code, text, **options):
        texts.append(text)
        compile_text(code, text, **options)

    monkeypatch.setattr(jit.Code, "__init__", note)
    prepared = ad.prepare(hostile_function, backend=backend)
    for start, scale in [(1, 1.5), (2, 1.5), (3, 1.5), (3, 0.5)]:  # the two scales print alike
        x = np.linspace(start, 4, 50)
        found = prepared.gradient({HOSTILE: x}, Disguised(scale), Count(2), HOSTILE)
        np.testing.assert_allclose(found[HOSTILE], [3 * scale**2, 0, *(2 * scale**4 * x[2:])])
    assert bool(texts) == (backend == "native")
    assert not any("HOSTILE" in text for text in texts)


def test_the_package_runs_no_text_of_its_own_making():
    running = re.compile(r"(?<![\w.`])(exec|eval)\(")
    paths = Path(ad.__file__).parent.rglob("*.py")
    found = {path.name for path in paths if running.search(path.read_text())}
    assert found == {"builtins.py"}  # the stand-in for the user's own call to `eval`
