"""A tridiagonal Jacobian with a million columns, beside one evaluation of its function."""

import resource
import time
import timeit

import numpy as np

import dispatchad as ad


def residual(u):
    r = np.zeros(len(u))
    r[1:-1] = u[:-2] - 2 * u[1:-1] + u[2:] + 1e-4 * np.exp(u[1:-1])
    r[0], r[-1] = u[0], u[-1]
    return r


def milliseconds(call):
    return 1e3 * min(timeit.repeat(call, number=3, repeat=7)) / 3


def main():
    u = np.random.default_rng(0).random(1_000_000)
    start = time.perf_counter()
    tape = ad.compile(ad.JacobianTape(residual, u, sparse=True))
    result = ad.jacobian(tape, u)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes
    np.testing.assert_allclose(result.diagonal()[1:-1], 1e-4 * np.exp(u[1:-1]) - 2)
    print(f"prepared in {seconds:.1f} s, with a peak of {peak:.2f} GB")
    plain = milliseconds(lambda: residual(u))
    print(f"function          {plain:5.1f} ms")
    for name, call in [
        ("refilled Jacobian", lambda: ad.jacobian_(result, tape, u)),
        ("fresh Jacobian", lambda: ad.jacobian(tape, u)),
    ]:
        cost = milliseconds(call)
        print(f"{name:17} {cost:5.1f} ms = {cost / plain:.1f} evaluations")


if __name__ == "__main__":
    main()
