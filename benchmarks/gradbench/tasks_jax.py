"""Each task of `tasks.py` as a skilled JAX user would write it, in float64.

A builder takes the task's sizes and returns one or more forms, each `form(*x, *data) -> answer`, to
be compiled whole. The race times every form and keeps the fastest.
"""

# The code is timed as a user would write it, with named lambdas and a plain zip.
# ruff: noqa: B905, E731

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy
import tasks
from jax import lax

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # no hand-over to another thread


def log_sum_exp(v, axis=None):
    top = lax.stop_gradient(jnp.max(v, axis=axis, keepdims=True))
    return jnp.squeeze(top, axis) + jnp.log(jnp.sum(jnp.exp(v - top), axis=axis))


def lse(n):
    return [jax.grad(log_sum_exp)]


def llsq(n, m=128):
    t = -1 + 2 * numpy.arange(n) / (n - 1)
    powers = jnp.asarray(numpy.vander(t, m, increasing=True))  # a constant, as it is on a tape
    return [jax.grad(lambda x: 0.5 * jnp.sum((numpy.sign(t) - powers @ x) ** 2))]


def gmm(d, k, n=1000):
    place = numpy.zeros((d, d), int)
    place[numpy.diag_indices(d)] = 1 + numpy.arange(d)
    place[numpy.triu_indices(d, 1)] = 1 + d + numpy.arange(d * (d - 1) // 2)

    def f(alpha, mu, q, lower, points):
        entries = jnp.concatenate([jnp.zeros((k, 1)), jnp.exp(q), lower], axis=1)
        white = (points - mu[:, None]) @ entries[:, place]
        scores = (alpha + q.sum(axis=1))[:, None] - 0.5 * jnp.sum(white**2, axis=2)
        likelihood = log_sum_exp(scores, axis=0).sum() - n * log_sum_exp(alpha)
        return likelihood - 0.5 * jnp.sum(entries**2) + tasks.mixture_constant(d, k, n)

    return [jax.grad(f, (0, 1, 2, 3))]


def kmeans(k, n, d):
    def squared(centres, points):
        return jnp.sum(centres**2, axis=1) - 2 * (points @ centres.T)

    def by_min(centres, points):
        return jnp.sum(squared(centres, points).min(axis=1))

    def by_argmin(centres, points):
        return jnp.sum((points - centres[squared(centres, points).argmin(axis=1)]) ** 2)

    def newton(f):
        def step(centres, points):
            slope = lambda c: jax.grad(f)(c, points)
            return jnp.divide(*jax.jvp(slope, (centres,), (jnp.ones_like(centres),)))

        return step

    return [newton(by_min), newton(by_argmin)]


def ode(n, steps):
    h = 2 / steps

    def solver(wrap):
        def f(x):
            def rates(y):
                return x * jnp.concatenate([jnp.ones(1), y[:-1]])

            def step(y, _):
                k1 = rates(y)
                k2 = rates(y + h / 2 * k1)
                k3 = rates(y + h / 2 * k2)
                k4 = rates(y + h * k3)
                return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

            return lax.scan(wrap(step), jnp.zeros(n), length=steps)[0][-1]

        return jax.grad(f)

    return [solver(lambda step: step), solver(lambda step: jax.checkpoint(step, prevent_cse=False))]


def lstm(depth, length, bits=14):
    def loss(top, ends, text):
        scores = top * ends[1] + ends[2]
        return -jnp.mean(text[1:] * (scores - jnp.log(2 + jnp.exp(scores).sum(1, keepdims=True))))

    def by_time(layers, ends, state, text):
        def step(state, signal):
            new = []
            for (w, b), (hidden, cell) in zip(layers, state):
                keep, read = jax.nn.sigmoid(signal * w[::2] + b[::2])
                write = jax.nn.sigmoid(hidden * w[1] + b[1])
                cell = cell * keep + write * jnp.tanh(hidden * w[3] + b[3])
                signal = read * jnp.tanh(cell)
                new.append((signal, cell))
            return new, signal

        step = jax.checkpoint(step, prevent_cse=False)
        return loss(lax.scan(step, [tuple(s) for s in state], text[:-1] * ends[0])[1], ends, text)

    def by_layer(layers, ends, state, text):
        signal = text[:-1] * ends[0]
        for (w, b), start in zip(layers, state):

            def step(state, gates, w=w, b=b):
                (hidden, cell), (keep, read) = state, gates
                write = jax.nn.sigmoid(hidden * w[1] + b[1])
                cell = cell * keep + write * jnp.tanh(hidden * w[3] + b[3])
                hidden = read * jnp.tanh(cell)
                return (hidden, cell), hidden

            gates = jax.nn.sigmoid(signal * w[0] + b[0]), jax.nn.sigmoid(signal * w[2] + b[2])
            signal = lax.scan(step, tuple(start), gates)[1]
        return loss(signal, ends, text)

    return [jax.grad(by_time, (0, 1)), jax.grad(by_layer, (0, 1))]


def det(n):
    """Minors of one size at a time, each computed once: n 2^(n-1) products, not n!."""

    def f(a):
        minors, index = jnp.ones(1), {(): 0}
        for size in range(1, n + 1):
            sets = list(combinations(range(n), size))
            smaller = numpy.array([[index[s[:i] + s[i + 1 :]] for i in range(size)] for s in sets])
            terms = a[-size][numpy.array(sets)] * minors[smaller] * (-1.0) ** numpy.arange(size)
            minors, index = terms.sum(axis=1), {s: i for i, s in enumerate(sets)}
        return minors[0]

    return [jax.grad(f)]


def reprojection(z, seen):
    """One sighting, in scalars, so that vmap makes long loops: `z` is camera, point and weight."""
    angle = jnp.sqrt(z[0] ** 2 + z[1] ** 2 + z[2] ** 2)
    axis, v = [r / angle for r in z[:3]], [z[11 + i] - z[3 + i] for i in range(3)]
    c, s = jnp.cos(angle), jnp.sin(angle)
    along = (1 - c) * sum(a * b for a, b in zip(axis, v))
    cross = [axis[i - 2] * v[i - 1] - axis[i - 1] * v[i - 2] for i in range(3)]
    v = [along * axis[i] + c * v[i] + s * cross[i] for i in range(3)]
    flat = v[0] / v[2], v[1] / v[2]
    r2 = flat[0] ** 2 + flat[1] ** 2
    zoom = z[6] * (1 + r2 * (z[9] + r2 * z[10]))
    return [z[14] * (zoom * flat[i] + z[7 + i] - seen[i]) for i in range(2)]


def blocks(cameras, points, weights, seen, which_camera, which_point):
    z = [*cameras[which_camera].T, *points[which_point].T, weights]
    rows = [jax.vmap(jax.grad(lambda *a, i=i: reprojection(*a)[i]))(z, seen) for i in range(2)]
    return jnp.stack(rows[0] + rows[1], axis=1)


def ba_blocks(n, m, p):
    return [lambda _, *data: blocks(*data)]


def ba(n, m, p):
    """The values of the CSR matrix. Its indices never change, so they are not timed."""

    def values(x, seen):
        cameras, points = x[: 11 * n].reshape(n, 11), x[11 * n : -p].reshape(m, 3)
        which = jnp.arange(p) % n, jnp.arange(p) % m
        slopes = jax.vmap(jax.grad(lambda w: 1 - w**2))(x[-p:])
        return blocks(cameras, points, x[-p:], seen, *which), slopes

    return [values]


def ht(vertices, points):
    def turns(angles, i, j):
        out, c, s = jnp.tile(jnp.eye(4), (22, 1, 1)), jnp.cos(angles), jnp.sin(angles)
        return out.at[:, i, i].set(c).at[:, j, j].set(c).at[:, j, i].set(s).at[:, i, j].set(-s)

    def f(x, rest, unbind, mesh, skin, corners, barycentric, targets):
        bend, spread = (jnp.zeros(22).at[to].set(x[of]) for to, of in (tasks.BEND, tasks.SPREAD))
        bones = []
        for parent, local in zip(tasks.PARENTS, rest @ turns(spread, 0, 1) @ turns(bend, 1, 2)):
            bones.append(local if parent < 0 else bones[parent] @ local)
        blended = (skin @ (jnp.array(bones) @ unbind)[:, :3].reshape(22, 12)).reshape(-1, 3, 4)
        posed = jnp.sum(blended * mesh[:, None], axis=2)
        angle = jnp.linalg.norm(x[:3])
        cross = jnp.cross(jnp.eye(3), x[:3] / angle)
        rotation = jnp.eye(3) + jnp.sin(angle) * cross + (1 - jnp.cos(angle)) * cross @ cross
        a, b, c = (posed @ rotation.T + x[3:6])[corners.T]
        u = barycentric + x[26:]
        return targets - (c + u[:, :1] * (a - c) + u[:, 1:] * (b - c))

    return [jax.jacfwd(f)]


def descend(value, gradient, x):
    def rate_now(rate, streak):
        return jnp.where(streak == 10, 2 * rate, rate)

    def moving(state):
        _, _, slope, rate, streak = state
        size = jnp.sqrt(jnp.sum(slope**2))
        return (size > 1e-5) & (rate_now(rate, streak) * size > 1e-5)

    def step(state):
        x, y, slope, rate, streak = state
        rate, streak = rate_now(rate, streak), streak % 10
        ahead = x - rate * slope
        trial = value(ahead)
        good = lambda: (ahead, trial, gradient(ahead), rate, streak + 1)
        return lax.cond(trial < y, good, lambda: (x, y, slope, rate / 2, 0 * streak))

    return lax.while_loop(moving, step, (x, value(x), gradient(x), 1e-5, 0))[0]


def particle():
    def miss(w):
        charges = jnp.array([[10.0, 10.0 - w[0]], [10.0, 0.0]])
        pull = jax.grad(lambda x: jnp.sum(1 / jnp.sqrt(jnp.sum((x - charges) ** 2, axis=1))))
        x, v = lax.while_loop(
            lambda s: s[0][1] + 0.1 * s[1][1] > 0,
            lambda s: (s[0] + 0.1 * s[1], s[1] - 0.1 * pull(s[0])),
            (jnp.array([0.0, 8.0]), jnp.array([0.75, 0.0])),
        )
        return (x[0] - x[1] / v[1] * v[0]) ** 2

    return [lambda w: descend(miss, jax.jacfwd(miss), w)]  # while_loop has no reverse mode


def saddle():
    def best_reply(x):
        loss = lambda y: jnp.sum(y**2) - jnp.sum(x**2)
        return -loss(descend(loss, jax.grad(loss), jnp.ones(2)))

    return [lambda x: descend(best_reply, jax.jacfwd(best_reply), x)]
