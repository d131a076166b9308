import subprocess
import sys
import zipfile
from pathlib import Path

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
