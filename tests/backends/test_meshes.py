import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import dispatchad as ad

SCRIPTS = Path(__file__).with_name("mesh_scripts.py")


def run_together(commands, devices):
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # they take most of the time
        "XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}",
        "PYTHONPATH": str(Path(ad.__file__).parents[1]),
    }
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    processes = [subprocess.Popen([sys.executable, SCRIPTS, *one], **options) for one in commands]
    try:
        for process in processes:
            output = process.communicate(timeout=300)[0]
            assert process.returncode == 0, output.decode()
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_four_host_devices():
    run_together([["four_devices"]], devices=4)


@pytest.mark.slow
def test_two_processes():
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("gloo listens at the host name's address, which is not loopback here")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run_together([["one_of_two_processes", rank, address] for rank in "01"], devices=1)
