"""Recover a complex signal from the intensities of its masked Fourier transforms.

A detector records no phase, so the signal can be found only up to one constant phase. The data are
simulated. With matplotlib installed, it also shows a plot, and saves it as phase_retrieval.png.
"""

import numpy as np
from scipy.optimize import minimize

import dispatchad as ad

SIZE, MASKS = 128, 12


def intensities(signal, masks):
    return abs(np.fft.fft(masks * signal, norm="ortho")) ** 2


def misfit(signal, masks, measured):
    return np.sum((intensities(signal, masks) - measured) ** 2)


def recover(start, masks, measured):
    """SciPy wants real vectors, and a view of the gradient as floats is just that."""
    model = ad.prepare(misfit)

    def value_and_gradient(parts):
        value, gradient = model.value_and_gradient(parts.view(complex), masks, measured)
        return value, gradient.view(float)

    fit = minimize(value_and_gradient, start.view(float), jac=True, method="L-BFGS-B")
    return fit.x.view(complex), fit.nit


def plot(true, found):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return
    figure, rows = plt.subplots(2, sharex=True, layout="constrained")
    for axes, part, name in zip(rows, (np.abs, np.angle), ("amplitude", "phase"), strict=True):
        axes.plot(part(true), label="true")
        axes.plot(part(found), ".", label="recovered")
        axes.set_ylabel(name)
    rows[0].legend()
    rows[1].set_xlabel("sample")
    figure.savefig("phase_retrieval.png", dpi=120)
    plt.show()
    plt.close(figure)


def main():
    rng, t = np.random.default_rng(0), np.linspace(-1, 1, SIZE)
    true = (0.3 + np.exp(-6 * t**2)) * np.exp(1j * (5 * t**2 - 2))  # a chirped pulse
    masks = np.exp(2j * np.pi * rng.random((MASKS, SIZE)))
    measured = intensities(true, masks) + rng.normal(0, 0.01, masks.shape)

    found, steps = recover(rng.normal(0, 0.5, 2 * SIZE).view(complex), masks, measured)
    found = found * np.exp(1j * np.angle(np.vdot(found, true)))  # the phase that no data can fix
    error = np.linalg.norm(found - true) / np.linalg.norm(true)
    print(f"recovered to {error:.1%} in {steps} steps")
    plot(true, found)


if __name__ == "__main__":
    main()
