"""Fit a drug's absorption and elimination to blood levels over three doses, with `solve_ivp`.

Each dose enters the gut over half an hour, after a lag that is fitted too. The levels are
simulated. With matplotlib installed, it also shows a plot, and saves it as dosing.png.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import dispatchad as ad

DOSES = [(0.0, 100.0), (12.0, 100.0), (24.0, 50.0)]  # hours, and milligrams
RELEASE = 0.5  # hours
NAMES = ["lag, h", "absorption, 1/h", "capacity, mg/h", "half-saturation, mg/L", "volume, L"]
TRUE = np.array([0.6, 1.1, 9.0, 1.5, 30.0])
NOISE = 0.03  # mg/L


def rates(t, amounts, lag, absorption, capacity, saturation, volume):
    gut, blood = amounts
    released = 0.0
    for time, dose in DOSES:
        if time + lag <= t < time + lag + RELEASE:  # a jump whose time is a parameter
            released += dose / RELEASE
    level = blood / volume
    return [released - absorption * gut, absorption * gut - capacity * level / (saturation + level)]


def levels(p, times):
    """Plain SciPy. `max_step` keeps it from stepping over a dose."""
    options = {"t_eval": times, "rtol": 1e-8, "atol": 1e-8, "max_step": RELEASE / 2}
    return solve_ivp(rates, (0, times[-1]), [0, 0], args=p, **options).y[1] / p[4]


def residuals(p, times, measured):
    return levels(p, times) - measured


def plot(times, measured, p, covariance):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return
    grid = np.linspace(0, times[-1], 400)
    fitted, slopes = levels(p, grid), ad.jacobian(levels, p, args=(grid,))
    band = 2 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(grid, fitted, label="fitted")
    axes.fill_between(grid, fitted - band, fitted + band, alpha=0.3, label="two standard errors")
    axes.plot(times, measured, "o", label="measured")
    axes.set(xlabel="hours", ylabel="level in the blood, mg/L")
    axes.legend()
    figure.savefig("dosing.png", dpi=120)
    plt.show()
    plt.close(figure)


def main():
    after_dose = [0.75, 1, 1.5, 2, 3, 5, 8, 11]
    times = np.append(np.add.outer([time for time, _ in DOSES], after_dose), [40, 48, 56])
    measured = levels(TRUE, times) + np.random.default_rng(0).normal(0, NOISE, times.size)

    model = ad.prepare(residuals)
    start = [0.4, 0.7, 6.0, 1.0, 40.0]
    fit = least_squares(model, start, model.jacobian, (0, np.inf), args=(times, measured))
    variance = fit.fun @ fit.fun / (times.size - TRUE.size)
    covariance = variance * np.linalg.inv(fit.jac.T @ fit.jac)
    errors = np.sqrt(np.diag(covariance))
    for name, value, error, true in zip(NAMES, fit.x, errors, TRUE, strict=True):
        print(f"{name:22} {value:#7.3g} +/- {error:<#8.2g} (true {true})")
    print(f"{fit.njev} Jacobians from {model.recordings} recording")
    plot(times, measured, fit.x, covariance)


if __name__ == "__main__":
    main()
