"""`ad.vmap` beside `jax.jit(jax.vmap(...))` and the plain Python loop, after checking they agree.

    python batches.py [CASE ...]

The loop computes values alone, with no derivative. Each side's best turn counts, and the first
call, which records and compiles, is in brackets. JAX has its inputs on its device already.
"""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import dispatchad as ad

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)
rng = np.random.default_rng(0)


class Case(NamedTuple):
    plain: Callable
    rewritten: Callable  # for JAX
    args: tuple
    in_axes: tuple
    is_gradient: bool = True
    tolerance: float = 1e-9


def huber():
    def plain(w, x, y):
        miss = w @ x - y
        if abs(miss) < 1:
            return 0.5 * miss**2
        return abs(miss) - 0.5

    def rewritten(w, x, y):
        miss = w @ x - y
        return jnp.where(abs(miss) < 1, 0.5 * miss**2, abs(miss) - 0.5)

    args = rng.normal(size=8) / 3, rng.normal(size=(2000, 8)), rng.normal(size=2000)
    return Case(plain, rewritten, args, (None, 0, 0))


def logistic():
    def model(xp):
        return lambda w, x, y: xp.logaddexp(0, -y * (w @ x))

    args = rng.normal(size=100) / 10, rng.normal(size=(5000, 100)), rng.choice([-1.0, 1.0], 5000)
    return Case(model(np), model(jnp), args, (None, 0, 0))


def network():
    def model(xp):
        def loss(p, x, y):
            hidden = xp.tanh(p["first"] @ x + p["bias"])
            return xp.sum((p["second"] @ hidden - y) ** 2)

        return loss

    shapes = {"bias": 32, "first": (32, 16), "second": (4, 32)}
    p = {name: rng.normal(size=shape) / 4 for name, shape in shapes.items()}
    args = p, rng.normal(size=(512, 16)), rng.normal(size=(512, 4))
    return Case(model(np), model(jnp), args, (None, 0, 0))


def ensemble(is_gradient=False):
    """Predators and prey, by the same method and tolerances on both sides."""

    def rates(t, u, p):
        return [p[0] * u[0] - p[1] * u[0] * u[1], p[3] * u[0] * u[1] - p[2] * u[1]]

    def plain(p):
        return solve_ivp(rates, (0, 10), [1.0, 1.0], args=(p,), rtol=1e-8, atol=1e-8).y[0, -1]

    def rewritten(p):
        term = diffrax.ODETerm(lambda t, u, p: jnp.stack(rates(t, u, p)))
        steps = diffrax.PIDController(rtol=1e-8, atol=1e-8)
        found = diffrax.diffeqsolve(
            term, diffrax.Dopri5(), 0.0, 10.0, None, jnp.ones(2), p, stepsize_controller=steps
        )
        return found.ys[-1, 0]

    rows = np.array([1.5, 1.0, 3.0, 1.0]) * rng.uniform(0.7, 1.3, (500, 4))
    return Case(plain, rewritten, (rows,), (0,), is_gradient, 1e-4)


CASES = {
    "huber": huber,
    "logistic": logistic,
    "network": network,
    "ensemble": ensemble,
    "ensemble_gradients": lambda: ensemble(is_gradient=True),
}


def timed(call):
    started = time.perf_counter()
    found = call()
    return found, time.perf_counter() - started


def best_of_turns(calls, seconds=2.0):
    best, deadline = [np.inf] * len(calls), time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for k, call in enumerate(calls):
            best[k] = min(best[k], *[timed(call)[1] for _ in range(5)])
    return best


def in_python(case):
    count = max(len(x) for x, axis in zip(case.args, case.in_axes, strict=True) if axis == 0)
    pairs = zip(case.args, case.in_axes, strict=True)
    columns = [x if axis == 0 else [x] * count for x, axis in pairs]
    return [case.plain(*row) for row in zip(*columns, strict=True)]


def measure(case):
    prepared, on_device = ad.prepare(case.plain), jax.device_put(case.args)
    ours = ad.vmap(prepared.gradient if case.is_gradient else prepared, case.in_axes)
    each = jax.grad(case.rewritten) if case.is_gradient else case.rewritten
    theirs = jax.jit(jax.vmap(each, case.in_axes))
    calls = [lambda: ours(*case.args), lambda: jax.block_until_ready(theirs(*on_device))]
    (found, first), (expected, their_first) = map(timed, calls)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, case.tolerance, case.tolerance * np.abs(b).max())
    best, their_best = best_of_turns(calls)
    loop = min(timed(lambda: in_python(case))[1] for _ in range(3))
    return [
        f"{1e3 * loop:,.1f} ms",
        f"{1e3 * best:.3g} ms ({first:.2f} s)",
        f"{1e3 * their_best:.3g} ms ({their_first:.2f} s)",
        f"{their_best / best:.2f}x",
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES))
    ad.gradient(ad.compile(ad.GradientTape(np.sum, [1.0])), [1.0])  # imports are not timed
    jax.jit(jnp.sin)(1.0)
    print("| Case | Python loop | dispatchad | JAX | Lead |")
    print("|---|--:|--:|--:|--:|")
    for name in parser.parse_args().cases:
        print("|", " | ".join([name, *measure(CASES[name]())]), "|", flush=True)


if __name__ == "__main__":
    main()
