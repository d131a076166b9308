"""Differentiate through LAPACK's tridiagonal solver, reusing its factorisation in the pullback."""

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


def main():
    observed = profile([0.3, 0.5])
    misfit = ad.prepare(lambda p: np.sum((profile(p) - observed) ** 2))
    ad.check_derivatives(profile, [0.2, 0.2], order=1)
    found = minimize(misfit.value_and_gradient, [0.2, 0.2], jac=True, bounds=[(0.01, 2)] * 2)
    print(f"absorption = {found.x[0]:.3f} + {found.x[1]:.3f} x")


if __name__ == "__main__":
    main()
