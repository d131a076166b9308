"""Further workloads, of other kinds, which show whether a lead is general."""

import numpy
from workloads import Workload, rng


def mixture(np):
    points = np.asarray(rng(10).normal(size=(2000, 3)))

    def f(logits, means, log_scales):
        z = (points[:, None, :] - means) * np.exp(-log_scales)
        log_p = logits - np.sum(0.5 * z**2 + log_scales, axis=2)
        top = np.max(log_p, axis=1, keepdims=True)
        log_likelihood = top[:, 0] + np.log(np.sum(np.exp(log_p - top), axis=1))
        return np.log(np.sum(np.exp(logits))) - np.mean(log_likelihood)

    return f


def charges(np):
    eye = np.asarray(numpy.eye(200))

    def f(x):
        squared = np.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=-1)
        return np.sum((1 - eye) / np.sqrt(squared + eye))

    return f


def total_variation(np):
    noisy = np.asarray(rng(11).random((256, 256)))

    def f(u):
        down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        return np.sum((u - noisy) ** 2) + 0.1 * np.sum(np.sqrt(down**2 + across**2 + 1e-6))

    return f


def ratings(np):
    users, items = rng(12).integers(500, size=(2, 20_000))
    stars = np.asarray(rng(13).uniform(1, 5, 20_000))
    return lambda p, q: np.mean((np.sum(p[users] * q[items], axis=1) - stars) ** 2)


def recurrent(np):
    signal = np.asarray(rng(14).normal(size=(30, 8)))

    def f(w, u, b):
        h, loss = np.zeros(32), 0.0
        for step in range(29):
            h = np.tanh(w @ h + u @ signal[step] + b)
            loss = loss + np.sum((h[:8] - signal[step + 1]) ** 2)
        return loss

    return f


def bratu(np):
    return lambda u: u[:-2] - 2 * u[1:-1] + u[2:] + 1e-4 * np.exp(u[1:-1])


def poisson_regression(np):
    features = np.asarray(0.2 * rng(15).normal(size=(1000, 20)))
    counts = np.asarray(rng(16).poisson(2.0, 1000) + 0.0)
    return lambda b: np.sum(np.exp(features @ b) - counts * (features @ b))


def oscillators(np):
    t = np.asarray(numpy.linspace(0, 10, 3000))
    return lambda p: p[0] * np.exp(-p[1] * t) * np.sin(p[2] * t + p[3]) + p[4] * np.cos(p[5] * t)


def _normal(*shapes):
    return tuple(0.2 * rng(17).normal(size=shape) for shape in shapes)


MORE_WORKLOADS = [
    Workload("mixture", "gradient", mixture, _normal(5, (5, 3), (5, 3))),
    Workload("charges", "gradient", charges, rng().random((200, 3))),
    Workload("total_variation", "gradient", total_variation, rng().random((256, 256))),
    Workload("ratings", "gradient", ratings, _normal((500, 8), (500, 8))),
    Workload("recurrent", "gradient", recurrent, _normal((32, 32), (32, 8), 32)),
    Workload("bratu", "jacobian", bratu, rng().random(300)),
    Workload("poisson_regression", "hessian", poisson_regression, 0.1 * rng().normal(size=20)),
    Workload("oscillators", "jacobian", oscillators, 1 + rng().random(6)),
]
