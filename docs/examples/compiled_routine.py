"""Differentiate through LAPACK's tridiagonal solver, reusing its factorisation in the pullback.

With matplotlib installed, it also shows a plot, and saves it as compiled_routine.png.
"""

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

import dispatchad as ad

CELLS = 40


@ad.primitive(residuals=True)
def steady_state(absorption, source):
    """Solve -u'' + absorption * u = source."""
    neighbours = -np.ones(CELLS - 1)
    *factors, _ = lapack.dgttrf(neighbours, 2 + absorption, neighbours)
    return lapack.dgttrs(*factors, source)[0], factors


@ad.pullback_of(steady_state)
def _(du, result, absorption, source):
    u, factors = result
    dsource = lapack.dgttrs(*factors, du, trans="T")[0]
    return -dsource * u, dsource


def profile(p):
    return steady_state(p[0] + p[1] * np.linspace(0, 1, CELLS), np.ones(CELLS))


def plot(observed, start, found):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(observed, "o", label="observed")
    axes.plot(profile(start), "--", label="first guess")
    axes.plot(profile(found), label="fitted")
    axes.set(xlabel="cell", ylabel="steady state")
    axes.legend()
    figure.savefig("compiled_routine.png", dpi=120)
    plt.show()
    plt.close(figure)


def main():
    observed, start = profile([0.3, 0.5]), [0.2, 0.2]
    misfit = ad.prepare(lambda p: np.sum((profile(p) - observed) ** 2))
    ad.check_derivatives(profile, start, order=1)
    found = minimize(misfit.value_and_gradient, start, jac=True, bounds=[(0.01, 2)] * 2)
    print(f"absorption = {found.x[0]:.3f} + {found.x[1]:.3f} x")
    plot(observed, start, found.x)


if __name__ == "__main__":
    main()
