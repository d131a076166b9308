import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import dispatchad as ad
from dispatchad import backends
from dispatchad.backends.choice import OLDEST, REQUIRES

ROOT = Path(__file__).parents[1]


def test_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "dispatchad/py.typed" in wheel.namelist()
        wheel.extractall(tmp_path)
    code = "import dispatchad as ad; print(ad.__file__, ad.prepare(lambda t: t**3).derivative(2))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.strip() == f"{tmp_path / 'dispatchad' / '__init__.py'} 12.0"


def test_back_ends_ask_for_the_declared_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert {f"{name}>={floor}" for name, floor in OLDEST.items()} <= set(project["dependencies"])


@pytest.mark.parametrize(("backend", "version"), [("jax", "0.9.0.1"), ("native", "0.44.0rc2")])
def test_package_that_is_too_old(backend, version, monkeypatch):
    monkeypatch.setattr(f"{REQUIRES[backend]}.__version__", version)
    monkeypatch.delitem(backends.LOADED, backend, raising=False)
    with pytest.raises(ad.BackendError, match=f"or later, not {version}. Upgrade"):
        ad.compile(ad.GradientTape(sum, [1.0]), backend)
