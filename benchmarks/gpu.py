"""Run the GPU tests, then time gradients on a GPU beside jax.jit and PyTorch.

    python benchmarks/gpu.py            the tests and the benchmark, on the first GPU
    python benchmarks/gpu.py --smoke    the benchmark alone, tiny and on the CPU

Every contestant has its inputs on the device, multiplies matrices in full precision, and is
checked against the others before it is timed. Its best turn counts.
"""

import argparse
import functools
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

# JAX would otherwise reserve most of the GPU's memory, and leave PyTorch too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import dispatchad as ad


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def logistic(xp, w, features, labels):
    return xp.mean(xp.log1p(xp.exp(-labels * (features @ w))))


def network(xp, weights, inputs, targets):
    for layer in range(len(weights)):
        inputs = xp.tanh(inputs @ weights[layer])
    return xp.mean((inputs - targets) ** 2)


def problems(smoke):
    """Each function, with the shapes of its arguments. The first is differentiated."""
    n, rows, width = (1000, 200, 16) if smoke else (30_000_000, 200_000, 2048)
    return [
        (rosenbrock, [(n,)]),
        (logistic, [(width // 2,), (rows, width // 2), (rows,)]),
        (network, [(4, width, width), (4 * width, width), (4 * width, width)]),
    ]


def ours(f, arrays, device):
    x, *args = jax.device_put(arrays, device)
    tape = ad.GradientTape(functools.partial(f, np), x, args=tuple(args))
    fast, result = ad.compile(tape, ad.JaxBackend(device)), ad.GradientResult(x)
    return lambda: ad.gradient_(result, fast, x).gradient.block_until_ready()


def jax_jit(f, arrays, device):
    given = jax.device_put(arrays, device)
    jitted = jax.jit(jax.value_and_grad(functools.partial(f, jax.numpy)))
    return lambda: jitted(*given)[1].block_until_ready()


def pytorch(f, arrays, device):
    import torch

    place = "cpu" if device.platform == "cpu" else "cuda"
    x, *args = (torch.tensor(array, device=place) for array in arrays)
    x.requires_grad_()

    def call():
        (gradient,) = torch.autograd.grad(f(torch, x, *args), x)
        if place == "cuda":
            torch.cuda.synchronize()
        return gradient

    return call


def contestants(device):
    found = {"dispatchad": ours, "jax.jit": jax_jit}
    if importlib.util.find_spec("torch"):
        import torch

        if device.platform == "cpu" or torch.cuda.is_available():
            return {**found, "pytorch": pytorch}
    print("PyTorch is left out: it is not installed for this device", file=sys.stderr)
    return found


def best_time(call, turns):
    times = []
    for _ in range(turns):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def race(f, arrays, device, builders, turns):
    """Each contestant's time, in seconds."""
    times, first = [], None
    for name, builder in builders.items():
        print(f"  {f.__name__}, {arrays[0].dtype}: {name} ...", file=sys.stderr, flush=True)
        call = builder(f, arrays, device)
        gradient = call()
        gradient = np.asarray(gradient.cpu() if hasattr(gradient, "cpu") else gradient)
        first = gradient if first is None else first
        tolerance = np.finfo(gradient.dtype).eps ** 0.5 * abs(first).max()
        np.testing.assert_allclose(gradient, first, 0, tolerance, err_msg=name)
        times.append(best_time(call, turns))
    return times


def benchmark(device, smoke):
    jax.config.update("jax_enable_x64", True)  # for the peer; dispatchad needs neither
    jax.config.update("jax_default_matmul_precision", "highest")
    builders, rng = contestants(device), np.random.default_rng(0)
    print(f"{device.device_kind}, JAX {jax.__version__}; milliseconds per gradient\n")
    print(f"| workload | dtype | {' | '.join(builders)} |\n|{'---|' * (2 + len(builders))}")
    for f, shapes in problems(smoke):
        numbers = [rng.normal(size=shape) for shape in shapes]
        numbers[0] /= shapes[0][-1] ** 0.5
        for dtype in ("float32", "float64"):
            arrays = [array.astype(dtype) for array in numbers]
            times = race(f, arrays, device, builders, turns=2 if smoke else 20)
            cells = " | ".join(f"{1e3 * seconds:.3f}" for seconds in times)
            print(f"| {f.__name__} | {dtype} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--smoke", action="store_true", help="a tiny run on the CPU, no tests")
    smoke = parser.parse_args().smoke
    try:
        device = ad.JaxBackend("cpu" if smoke else "gpu").device
    except ad.BackendError as error:
        sys.exit(f"{error.args[0]}, or pass --smoke")
    if not smoke:
        tests = [sys.executable, "-m", "pytest", "-m", "gpu", "-v"]
        if status := subprocess.call(tests, cwd=Path(__file__).parents[1]):
            sys.exit(status)
    benchmark(device, smoke)


if __name__ == "__main__":
    main()
