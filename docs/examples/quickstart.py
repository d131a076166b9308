"""Fit the Lotka-Volterra model to the Hudson's Bay Company's pelt counts, 1900 to 1920.

With matplotlib installed, it also shows a plot, and saves it as quickstart.png.
"""

import timeit
from pathlib import Path

import numpy as np
from scipy.optimize import approx_fprime, least_squares

import dispatchad as ad

STEP, STEPS_PER_YEAR = 0.1, 10
NAMES = ["hare births", "predation", "lynx births", "lynx deaths", "hares in 1900", "lynx in 1900"]


def rates(u, p):
    hares, lynx = u
    return np.array([p[0] * hares - p[1] * hares * lynx, p[2] * hares * lynx - p[3] * lynx])


def residuals(p, counts):
    """Plain NumPy: classical Runge-Kutta steps, compared with the counts once a year."""
    u = p[4:]
    model = np.zeros(counts.shape)
    model[0] = u
    for year in range(1, len(counts)):
        for _ in range(STEPS_PER_YEAR):
            k1 = rates(u, p)
            k2 = rates(u + STEP / 2 * k1, p)
            k3 = rates(u + STEP / 2 * k2, p)
            k4 = rates(u + STEP * k3, p)
            u = u + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        model[year] = u
    return (model - counts).ravel()


def seconds(call):
    return min(timeit.repeat(call, number=3, repeat=5)) / 3


def plot(years, counts, model):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return
    figure, axes = plt.subplots(layout="constrained")
    for animal, counted, fitted in zip(["hares", "lynx"], counts.T, model.T, strict=True):
        (line,) = axes.plot(years, fitted, label=f"{animal}, fitted")
        axes.plot(years, counted, "o", color=line.get_color(), label=f"{animal}, counted")
    axes.set(xlabel="year", ylabel="pelts, in thousands", xticks=years[::5])
    axes.legend()
    figure.savefig("quickstart.png", dpi=120)
    plt.show()
    plt.close(figure)


def main():
    table = np.loadtxt(Path(__file__).with_name("lynx_hare.csv"), delimiter=",", skiprows=1)
    years, counts = table[:, 0], table[:, 1:]
    start = np.array([0.5, 0.025, 0.025, 0.8, *counts[0]])

    tape = ad.compile(ad.JacobianTape(residuals, start, args=(counts,)))
    result = ad.JacobianResult(counts.ravel(), start)

    def evaluate(p):
        return ad.jacobian_(result, tape, p)  # fills both the value and the Jacobian

    # SciPy keeps the arrays that it is given, so it gets copies.
    fit = least_squares(
        lambda p: evaluate(p).value.copy(),
        start,
        lambda p: evaluate(p).jacobian.copy(),
        x_scale="jac",
        ftol=1e-13,
        xtol=1e-13,
    )
    squares = fit.fun @ fit.fun
    covariance = squares / (counts.size - start.size) * np.linalg.inv(fit.jac.T @ fit.jac)
    for name, value, error in zip(NAMES, fit.x, np.sqrt(np.diag(covariance)), strict=True):
        print(f"{name:14} {value:#10.4g} +/- {error:#.2g}")
    print(f"sum of squares {squares:10.2f}")

    exact = seconds(lambda: evaluate(fit.x))
    differences = seconds(lambda: approx_fprime(fit.x, residuals, 1e-8, counts))
    print(f"Jacobian on the {tape.backend} back end: {1e6 * exact:,.0f} us")
    print(f"by finite differences: {1e6 * differences:,.0f} us")
    print(f"speed-up {differences / exact:,.0f}x")
    plot(years, counts, counts + fit.fun.reshape(counts.shape))


if __name__ == "__main__":
    main()
