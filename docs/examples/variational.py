"""Variational inference for a Bayesian linear regression, by reparameterised gradients.

The posterior of the weights is approximated by independent normals. Here the best such
approximation is known in closed form, so the fit can be checked.
With matplotlib installed, it also shows a plot, and saves it as variational.png.
"""

import numpy as np
from scipy.stats import norm

import dispatchad as ad

NOISE, PRIOR = 0.5, 2.0  # standard deviations
source = np.random.default_rng(0)
features = np.column_stack([np.ones(60), source.normal(size=(60, 2))])
targets = features @ [1.0, -2.0, 0.5] + source.normal(0, NOISE, 60)


def negative_elbo(q, rng):
    mean, log_spread = q
    weights = rng.normal(mean, np.exp(log_spread), size=(16, 3))
    misfit = np.sum((weights @ features.T - targets) ** 2, axis=1) / NOISE**2
    penalty = np.sum(weights**2, axis=1) / PRIOR**2
    return np.mean(misfit + penalty) / 2 - np.sum(log_spread)


def fit(steps=2000):
    rng = np.random.default_rng(1)
    loss = ad.prepare(negative_elbo)  # recorded once; each call draws new weights
    q, mean_square = np.zeros((2, 3)), np.ones((2, 3))
    for step in range(steps):  # RMSprop, with a rate that falls to zero
        gradient = loss.gradient(q, rng)
        mean_square = 0.95 * mean_square + 0.05 * gradient**2
        q -= 0.03 * (1 - step / steps) * gradient / np.sqrt(mean_square)
    return q[0], np.exp(q[1]), loss.recordings


def exact():
    precision = features.T @ features / NOISE**2 + np.eye(3) / PRIOR**2
    return np.linalg.solve(precision, features.T @ targets / NOISE**2), np.diag(precision) ** -0.5


def plot(rows):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return
    figure, panels = plt.subplots(1, len(rows), figsize=(10, 3), layout="constrained")
    for index, (mean, spread, exact_mean, exact_spread) in enumerate(rows):
        weight = exact_mean + exact_spread * np.linspace(-4, 4, 200)
        panels[index].plot(weight, norm.pdf(weight, exact_mean, exact_spread), label="exact")
        panels[index].plot(weight, norm.pdf(weight, mean, spread), "--", label="fitted")
        panels[index].set(xlabel=f"weight {index}")
    panels[0].legend()
    figure.savefig("variational.png", dpi=120)
    plt.show()
    plt.close(figure)


def main():
    rows = np.column_stack([*fit()[:2], *exact()])
    print("      fitted            exact")
    for row in rows:
        print("{:7.3f} +- {:.3f}  {:7.3f} +- {:.3f}".format(*row))
    plot(rows)


if __name__ == "__main__":
    main()
