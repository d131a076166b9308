"""The eleven GradBench problems, written from their mathematics as a NumPy user would write them.

The data is synthetic and seeded, in the shapes of GradBench's workloads. Nothing here knows of an
AD package: the two nested problems are handed `gradient(f, x)` by whoever runs them.
"""

# The code is timed as a user would write it, with a plain zip.
# ruff: noqa: B905

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import multigammaln


@dataclass(frozen=True)
class Task:
    operator: str  # "gradient", "jacobian", "sparse", "newton" or "descent"
    f: Callable[..., Any]  # f(*x, *data); for "descent", f(gradient) makes the objective
    x: tuple  # what is differentiated
    data: tuple = ()


def rng(seed=0):
    return np.random.default_rng(seed)


def log_sum_exp(v, axis=None):
    top = np.max(v, axis=axis, keepdims=True)
    return np.squeeze(top, axis) + np.log(np.sum(np.exp(v - top), axis=axis))


def lse(n):
    return Task("gradient", log_sum_exp, (rng().random(n),))


def llsq(n, m=128):
    """Fit a polynomial to the sign function."""

    def f(x):
        t = -1 + 2 * np.arange(n) / (n - 1)
        misfit = np.sign(t) - np.vander(t, m, increasing=True) @ x
        return 0.5 * (misfit @ misfit)

    return Task("gradient", f, (rng().random(m),))


def mixture_constant(d, k, n):
    """The constant terms, for a Wishart prior of unit scale and d + 1 degrees of freedom."""
    prior = -0.5 * (d + 1) * d * np.log(2) - multigammaln((d + 1) / 2, d)
    return k * prior - 0.5 * n * d * np.log(2 * np.pi)


def mixture(alpha, mu, q, lower, points):
    (k, d), n = mu.shape, len(points)
    upper = np.zeros((k, d, d))  # each precision factor, transposed
    upper[:, *np.triu_indices(d, 1)] = lower
    upper[:, np.arange(d), np.arange(d)] = np.exp(q)
    white = (points - mu[:, None]) @ upper
    scores = (alpha + q.sum(axis=1))[:, None] - 0.5 * np.sum(white**2, axis=2)
    likelihood = log_sum_exp(scores, axis=0).sum() - n * log_sum_exp(alpha)
    return likelihood - 0.5 * np.sum(upper**2) + mixture_constant(d, k, n)


def gmm(d, k, n=1000):
    r = rng()
    lower = r.normal(size=(k, d * (d - 1) // 2))
    x = r.normal(size=k), r.random((k, d)), r.normal(size=(k, d)), lower
    return Task("gradient", mixture, x, (r.normal(size=(n, d)),))


def inertia(centres, points):
    squared = np.sum(centres**2, axis=1) - 2 * (points @ centres.T)
    return np.sum(squared.min(axis=1)) + np.sum(points**2)


def kmeans(k, n, d):
    """The Newton step: the gradient over the diagonal of the Hessian."""
    points = rng().random((n, d))
    return Task("newton", inertia, (points[-k:].copy(),), (points,))


def ode(n, steps):
    """Chained integrators under RK4. With n > 4 * steps the gradient is zero, as in GradBench."""
    h = 2 / steps

    def f(x):
        def rates(y):
            return x * np.concatenate([[1.0], y[:-1]])

        y = np.zeros(n)
        for _ in range(steps):
            k1 = rates(y)
            k2 = rates(y + h / 2 * k1)
            k3 = rates(y + h / 2 * k2)
            k4 = rates(y + h * k3)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y[-1]

    return Task("gradient", f, (rng().random(n),))


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def sequence_loss(layers, ends, state, text):
    """An LSTM with diagonal weights. `layers` is (layer, weight or bias, gate, bit)."""
    hidden, cell = list(state[:, 0]), list(state[:, 1])
    gates = [(tuple(weights), tuple(biases)) for weights, biases in layers]
    tops = []
    for signal in text[:-1] * ends[0]:
        for i, (w, b) in enumerate(gates):
            keep = sigmoid(signal * w[0] + b[0])
            write = sigmoid(hidden[i] * w[1] + b[1])
            read = sigmoid(signal * w[2] + b[2])
            cell[i] = cell[i] * keep + write * np.tanh(hidden[i] * w[3] + b[3])
            signal = hidden[i] = read * np.tanh(cell[i])
        tops.append(signal)
    scores = np.array(tops) * ends[1] + ends[2]
    return -np.mean(text[1:] * (scores - np.log(2 + np.exp(scores).sum(axis=1, keepdims=True))))


def lstm(depth, length, bits=14):
    r = rng()
    x = r.random((depth, 2, 4, bits)), r.random((3, bits))
    data = r.random((depth, 2, bits)), r.integers(2, size=(length, bits)).astype(float)
    return Task("gradient", sequence_loss, x, data)


def laplace(a):
    """The determinant, by cofactors along the first row."""
    rows = [list(row) for row in a]

    def minor(columns):
        row = rows[-len(columns)]
        if len(columns) == 1:
            return row[columns[0]]
        total = 0.0
        for i, j in enumerate(columns):
            term = row[j] * minor(columns[:i] + columns[i + 1 :])
            total = total - term if i % 2 else total + term
        return total

    return minor(tuple(range(len(a))))


def det(n):
    return Task("gradient", laplace, (rng().random((n, n)),))


def reprojection(camera, point, weight, seen):
    """One row for each sighting. A camera is rotation, centre, focal length, offset, distortion."""
    angle = np.linalg.norm(camera[:, :3], axis=1, keepdims=True)
    axis, v = camera[:, :3] / angle, point - camera[:, 3:6]
    along = np.sum(axis * v, axis=1, keepdims=True) * axis
    v = along + np.cos(angle) * (v - along) + np.sin(angle) * np.cross(axis, v)
    flat = v[:, :2] / v[:, 2:]
    r2 = np.sum(flat**2, axis=1, keepdims=True)
    zoom = camera[:, 6:7] * (1 + r2 * (camera[:, 9:10] + r2 * camera[:, 10:]))
    return weight[:, None] * (zoom * flat + camera[:, 7:9] - seen)


def scene(n, m, p):
    r = rng()
    typical = np.array([0.3, -0.2, 0.25, 1, -2, -30, 500, 4, -6, 0.05, 0.003])
    cameras = typical * r.uniform(0.8, 1.2, (n, 11))
    seen = 100 * r.normal(size=(p, 2))
    return cameras, r.normal(size=(m, 3)), r.random(p), seen, np.arange(p) % n, np.arange(p) % m


def ba(n, m, p):
    """Bundle adjustment as for `least_squares`: the package has to find the sparsity itself."""
    cameras, points, weights, seen, which_camera, which_point = scene(n, m, p)

    def f(x, seen):
        cameras, points = x[: 11 * n].reshape(n, 11), x[11 * n : -p].reshape(m, 3)
        errors = reprojection(cameras[which_camera], points[which_point], x[-p:], seen)
        return np.concatenate([errors.ravel(), 1 - x[-p:] ** 2])

    x = np.concatenate([cameras.ravel(), points.ravel(), weights])
    return Task("sparse", f, (x,), (seen,))


def ba_blocks(n, m, p):
    """The same non-zeros, with the sparsity worked out by hand: a shift for all sightings."""

    def f(shift, cameras, points, weights, seen, which_camera, which_point):
        camera, point = cameras[which_camera] + shift[:11], points[which_point] + shift[11:14]
        return reprojection(camera, point, weights + shift[14], seen)

    return Task("jacobian", f, (np.zeros(15),), scene(n, m, p))


# A wrist, five fingers of four bones, and a forearm.
# Each finger bends at three bones and spreads at one.
PARENTS = [-1, *(0 if i % 4 == 0 else i for i in range(20)), 0]
BEND = np.array([(4 * f + 2 + j, 6 + 4 * f + (0, 2, 3)[j]) for f in range(5) for j in range(3)]).T
SPREAD = np.array([(4 * f + 2, 7 + 4 * f) for f in range(5)]).T


def turns(angles, i, j):
    """Homogeneous rotations that take axis i towards axis j."""
    out = np.tile(np.eye(4), (len(angles), 1, 1))
    out[:, i, i] = out[:, j, j] = np.cos(angles)
    out[:, j, i], out[:, i, j] = np.sin(angles), -np.sin(angles)
    return out


def hand_misfit(x, rest, unbind, vertices, skin, corners, barycentric, targets):
    """`x` is 26 pose parameters, then a shift of every point's two barycentric coordinates."""
    bend, spread = np.zeros(22), np.zeros(22)
    bend[BEND[0]], spread[SPREAD[0]] = x[BEND[1]], x[SPREAD[1]]
    bones = []
    for parent, local in zip(PARENTS, rest @ turns(spread, 0, 1) @ turns(bend, 1, 2)):
        bones.append(local if parent < 0 else bones[parent] @ local)
    blended = (skin @ (np.array(bones) @ unbind)[:, :3].reshape(22, 12)).reshape(-1, 3, 4)
    posed = np.einsum("vij,vj->vi", blended, vertices)
    angle = np.linalg.norm(x[:3])
    cross = np.cross(np.eye(3), x[:3] / angle)
    rotation = np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    a, b, c = (posed @ rotation.T + x[3:6])[corners.T]
    u = barycentric + x[26:]
    return targets - (c + u[:, :1] * (a - c) + u[:, 1:] * (b - c))


def ht(vertices, points):
    r = rng()
    rest, unbind = np.tile(np.eye(4), (2, 22, 1, 1))
    rest[:, :3] += 0.1 * r.normal(size=(22, 3, 4))
    unbind[:, :3] += 0.1 * r.normal(size=(22, 3, 4))
    mesh = np.column_stack([r.normal(size=(vertices, 3)), np.ones(vertices)])
    skin = r.dirichlet(np.full(22, 0.2), vertices)
    corners = r.integers(vertices, size=(1084, 3))[r.integers(1084, size=points)]
    data = rest, unbind, mesh, skin, corners, r.random((points, 2)) / 2, r.normal(size=(points, 3))
    return Task("jacobian", hand_misfit, (np.append(r.normal(size=26) / 2, [0, 0]),), data)


def descend(value, gradient, x):
    """Gradient descent whose rate doubles after ten good steps and halves after a bad one."""
    y, slope, rate, streak = value(x), gradient(x), 1e-5, 0
    while np.sqrt(slope @ slope) > 1e-5:
        if streak == 10:
            rate, streak = 2 * rate, 0
        step = rate * slope
        if np.sqrt(step @ step) <= 1e-5:
            break
        if (trial := value(x - step)) < y:
            x, y, streak = x - step, trial, streak + 1
            slope = gradient(x)
        else:
            rate, streak = rate / 2, 0
    return x


def particle():
    """Place a charge so that a particle crosses the x axis at the origin."""

    def make(gradient):
        def miss(w):
            charges = np.array([[10.0, 10.0 - w[0]], [10.0, 0.0]])

            def potential(x):
                return np.sum(1 / np.sqrt(np.sum((x - charges) ** 2, axis=1)))

            x, v = np.array([0.0, 8.0]), np.array([0.75, 0.0])
            while (ahead := x + 0.1 * v)[1] > 0:
                x, v = ahead, v - 0.1 * gradient(potential, x)
            return (x[0] - x[1] / v[1] * v[0]) ** 2

        return miss

    return Task("descent", make, (np.zeros(1),))


def saddle():
    """min over x of max over y of x·x - y·y, through the inner descent. The answer is x."""

    def make(gradient):
        def best_reply(x):
            def loss(y):
                return y @ y - x @ x

            return -loss(descend(loss, partial(gradient, loss), np.ones(2)))

        return best_reply

    return Task("descent", make, (np.ones(2),))


SIZES = {
    gmm: [(10, 25), (64, 100)],
    kmeans: [(10, 1000, 8), (1000, 10000, 16)],
    llsq: [(256,), (16392,)],
    lse: [(2500,), (1280000,)],
    # The first is not one of GradBench's sizes. It is there for a gradient that is not zero.
    ode: [(30, 10), (1000, 10), (100000, 100)],
    ht: [(544, 192), (10000, 12800)],
    ba: [(49, 7776, 31843), (257, 65132, 225911)],
    ba_blocks: [(49, 7776, 31843), (257, 65132, 225911)],
    lstm: [(2, 1024), (4, 4096)],
    det: [(6,), (8,)],
    particle: [()],
    saddle: [()],
}
