"""Variational inference for a Bayesian linear regression, by reparameterised gradients.

The posterior of the weights is approximated by independent normals. Here the best such
approximation is known in closed form, so the fit can be checked.
"""

import numpy as np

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


if __name__ == "__main__":
    print("      fitted            exact")
    for row in zip(*fit()[:2], *exact(), strict=True):
        print("{:7.3f} +- {:.3f}  {:7.3f} +- {:.3f}".format(*row))
