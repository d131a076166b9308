"""Loops whose iterations are independent become operations on whole arrays."""

import math

import numpy as np
import pytest
from checks import BACKENDS, assert_close, finite_differences, gradient_graph, nearby

import dispatchad as ad

pytestmark = pytest.mark.usefixtures("step_by_step")

RNG = np.random.default_rng(0)
N = 60
X = RNG.uniform(0.2, 1.0, N)
DATA, ROWS, PAIRS = RNG.normal(size=N), RNG.normal(size=(N, 3)), RNG.integers(N // 3, size=(N, 2))


def likelihood(x):
    total = 0.0
    for k, observed in enumerate(DATA):
        total -= math.log(x[0]) + (observed - x[1] * k) ** 2 / x[0]
        total = x[2] + total
        total += 0.25
    return total


def neighbours(x):
    return sum((x[i - 1] - x[i] ** 2) ** 2 + x[-1 - i] for i in range(1, N))


def bonds(x):
    atoms = x.reshape(-1, 3)
    return sum(np.linalg.norm(atoms[i] - atoms[j] + 2) ** 2 * atoms[i, 1] for i, j in PAIRS)


def rotated_rows(x):
    matrix, total = x[:9].reshape(3, 3), np.zeros(3)
    for row in ROWS:
        last = np.concatenate([np.tanh(matrix @ row), x[9:11]])
        total += last[::-2] * last.max()
    return total @ total + last.prod()


def filled(x):
    y, z = np.zeros(2 * N), np.ones((2, N, 2))
    for i in range(N):
        y[2 * i], y[2 * i + 1] = np.sin(x[i]), x[i] * x[0]
        z[:, (7 * i) % N] = np.outer(x[:2], ROWS[i, :2])
    return y @ np.cos(y[::-1]) + np.sum(z**2 * x[:, None])


def columns(x):
    table = np.outer(x[:3], x)
    return np.sum(np.array([np.exp(-table[:, j]) * j for j in range(N)]) ** 2 * ROWS)


def guarded(x):
    return sum(v**2 if v > 0 else -3 * v for v in x)


# Each of these looks independent, but is not.
def overwritten(x):
    y = np.zeros(N + 1)
    for i in range(N):
        y[i], y[i + 1] = np.sin(x[i]), x[i] ** 2
    return y @ y


def running_total(x):
    total, totals = 0.0, []
    for v in x:
        total += np.sin(v) * v
        totals.append(total)
    return np.sum(np.cos(totals))


def alternating_sign(x):
    total = 0.0
    for v in x:
        total = np.sin(v) * v - total
    return total


def doubled(x):
    total = x[0] * 1e-15
    for v in x:
        total = total + total + 1e-18 * v
    return total


def previous_value(x):
    total, previous = 0.0, x[0]
    for v in x:
        root = np.sqrt(v)
        total, previous = total + root * previous, root
    return total


def ticking(x):
    t = x[0]
    for _ in range(3 * N):
        t += x[1]
    return t


INDEPENDENT = [likelihood, neighbours, bonds, rotated_rows, filled, columns, guarded]
DEPENDENT = [overwritten, running_total, alternating_sign, doubled, previous_value, ticking]


@pytest.mark.parametrize("f", INDEPENDENT + DEPENDENT)
def test_derivatives(f):
    tape, other = ad.GradientTape(f, X), nearby(X)
    version = tape._latest()
    instructions = gradient_graph(version).instructions
    assert len(instructions) < len(tape)
    assert any(x.primitive.graphs for x in instructions) == (f in DEPENDENT)
    for backend in BACKENDS:
        value, gradient = ad.value_and_gradient(ad.compile(tape, backend), other)
        assert_close(value, f(other), 1e-12)
        assert_close(gradient, finite_differences(f, other)[0], 1e-7)
    assert_close(ad.hessian(ad.compile(ad.HessianTape(f, X)), other), ad.hessian(f, other))


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_iteration_keeps_its_guard(backend):
    compiled, other = ad.compile(ad.GradientTape(guarded, X), backend), X.copy()
    other[N // 2] = -1.0
    assert_close(ad.gradient(compiled, other), np.where(other > 0, 2 * other, -3))
    assert compiled.recordings == 2
