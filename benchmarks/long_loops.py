"""What long loops cost: time to compile beside time to record, and peak memory.

    python long_loops.py

Each row runs in a process of its own, so that its peak memory is its own too.
"""

import multiprocessing
import resource
import time

import numpy as np
import workloads as w

import dispatchad as ad


def predator_prey(steps):
    counts = 1 + w.rng(1).random((steps, 2))

    def f(p):
        u, loss = np.ones(2), 0.0
        for observed in counts:
            u = w.runge_kutta(w.prey_rates(np, p), u, w.PREY_STEP)
            loss += np.sum((u - observed) ** 2)
        return loss

    return f, np.array([1.5, 1.0, 1.0, 3.0])


def heat(steps, size):
    target = w.rng(6).random((size, size))

    def f(start):
        u = start * 1.0
        for _ in range(steps):
            u[1:-1, 1:-1] += w.heat_change(u)
        return np.sum((u - target) ** 2)

    return f, w.rng().random((size, size))


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def compiled_with_first_call(tape, backend, x):
    fast = ad.compile(tape, backend)
    ad.gradient(fast, x)  # XLA compiles at the first call
    return fast


def measure(make, sizes, backend):
    f, x = make(*sizes)
    if backend == "eager":
        cells = ["", "", f"{timed(lambda: ad.gradient(f, x))[1]:.3g} s"]
    else:
        tape, recording = timed(lambda: ad.GradientTape(f, x))
        fast, first = timed(lambda: compiled_with_first_call(tape, backend, x))
        call = timed(lambda: ad.gradient(fast, x))[1]
        cells = [f"{seconds:.3g} s" for seconds in (recording, first, call)]
    return [*cells, f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"]


CASES = [
    ("predator_prey, 200 steps", predator_prey, (200,), ["native", "jax"]),
    ("predator_prey, 10,000 steps", predator_prey, (10_000,), ["native", "jax"]),
    ("heat, 50 steps on 64 x 64", heat, (50, 64), ["native", "jax"]),
    ("heat, 2,000 steps on 512 x 512", heat, (2000, 512), ["native", "jax", "numpy", "eager"]),
]


def main():
    print("| Loop | Back end | Record | Compile and first call | Next call | Peak memory |")
    print("|---|---|---|---|---|---|")
    for name, make, sizes, backends in CASES:
        for backend in backends:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                cells = pool.apply(measure, (make, sizes, backend))
            print("|", " | ".join([name, backend, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
