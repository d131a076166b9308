import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_fork_does_not_hang():
    here = Path(__file__).parent
    environment = {**os.environ, "PYTHONPATH": str(here.parents[1]), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, here / "fork_script.py"]
    subprocess.run(command, check=True, timeout=600, env=environment)
