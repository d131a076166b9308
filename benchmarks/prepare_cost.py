"""How the time to prepare a Runge-Kutta loop grows with its number of steps.

    python prepare_cost.py [STEPS ...]

"First gradient" is `ad.prepare` and its first call, which records and compiles. "Next gradient" is
at a new point. Each row runs in a process of its own, with the imports done.
"""

import argparse
import multiprocessing
import resource

import numpy as np
from long_loops import timed

import dispatchad as ad


def pendulum(steps):
    """The driven pendulum of fit_models.py, over the same span in any number of steps."""

    def rate(t, y, p):
        return np.array([y[1], p[2] * np.cos(p[3] * t) - p[0] * np.sin(y[0]) - p[1] * y[1]])

    def loss(p):
        y, h, total = np.array([p[4], p[5]]), 20 / steps, 0.0
        for n in range(steps):
            t = n * h
            a = rate(t, y, p)
            b = rate(t + h / 2, y + h / 2 * a, p)
            c = rate(t + h / 2, y + h / 2 * b, p)
            d = rate(t + h, y + h * c, p)
            y = y + h / 6 * (a + 2 * b + 2 * c + d)
            total += h * (y[0] - 0.3 * np.sin(t)) ** 2
        return total

    return loss, np.array([2.0, 0.4, 0.5, 1.0, 0.3, 0.1])


def prepared_with_first_call(f, x):
    prepared = ad.prepare(f)
    prepared.gradient(x)
    return prepared


def measure(steps):
    ad.gradient(ad.compile(ad.GradientTape(np.sum, [1.0])), [1.0])
    f, x = pendulum(steps)
    plain = timed(lambda: f(x))[1]
    prepared, first = timed(lambda: prepared_with_first_call(f, x))
    call = timed(lambda: prepared.gradient(1.1 * x))[1]
    cells = [f"{seconds:.3g} s" for seconds in (plain, first, call)]
    return [*cells, f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="*", type=int, default=[10**3, 10**4, 10**5, 10**6])
    counts = parser.parse_args().steps
    print("| Steps | Plain evaluation | First gradient | Next gradient | Peak memory |")
    print("|--:|--:|--:|--:|--:|")
    for steps in counts:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            cells = pool.apply(measure, (steps,))
        print("|", " | ".join([f"{steps:,}", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
