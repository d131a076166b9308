"""Forks after each kind of use. It runs in a process of its own, which has not met JAX."""

import gc
import os
import signal
import threading

import numpy as np

import dispatchad as ad

MATRIX = np.random.default_rng(0).random((300, 300))
X = np.linspace(0, 1, 300 * 3000).reshape(300, 3000)


def heavy(x):
    """Large enough for BLAS's threads and for the native back end's own."""
    return np.sum(np.exp(x)) + np.sum(MATRIX @ x)


def check_heavy(tape):
    assert np.allclose(ad.gradient(tape, X), np.exp(X) + MATRIX.sum(0)[:, None])


def cubes(x):
    return np.sum(x**3)


def check_cubes(tape):
    for scale in (1.0, 2.0, 3.0):
        assert np.allclose(ad.gradient(tape, np.full(50, scale)), 3 * scale**2)


def compiled_cubes(backend):
    return ad.compile(ad.GradientTape(cubes, np.ones(50)), backend)


def in_child(*checks):
    if (child := os.fork()) == 0:
        signal.alarm(120)  # a hang ends the child
        for check in checks:
            check()
        os._exit(0 if gc.isenabled() else 1)
    assert os.waitpid(child, 0)[1] == 0


def after_use(backend):
    tape = ad.compile(ad.GradientTape(heavy, X), backend)
    check_heavy(tape)
    in_child(lambda: check_heavy(tape), lambda: check_cubes(compiled_cubes(backend)))
    check_heavy(tape)


def while_another_thread_compiles(place):
    """The thread stops in the function named `place`, until the fork has begun."""
    tape, arrived, forking = compiled_cubes("native"), threading.Event(), threading.Event()
    tape.reset()

    def stop(frame, event, _):
        if event == "call" and frame.f_code.co_name == place:
            arrived.set()
            forking.wait()

    os.register_at_fork(before=forking.set)
    threading.setprofile(stop)
    thread = threading.Thread(target=check_cubes, args=(tape,))
    thread.start()
    arrived.wait()
    threading.setprofile(None)
    in_child(lambda: check_cubes(tape))
    thread.join()


def check_refusal(use):
    try:
        use()
    except ad.BackendError as error:
        assert "spawn" in str(error)
    else:
        raise AssertionError("JAX ran in a child")


def after_jax():
    import jax.numpy as jnp

    tape, x = compiled_cubes("jax"), jnp.ones(50)
    for point in (x, x, x, np.ones(50)):
        ad.gradient(tape, point)
    in_child(
        lambda: check_refusal(lambda: ad.gradient(tape, x)),
        lambda: check_refusal(lambda: check_cubes(tape)),
        lambda: check_refusal(lambda: ad.gradient(cubes, x)),
        lambda: check_refusal(lambda: check_cubes(compiled_cubes("jax"))),
        lambda: check_cubes(compiled_cubes("native")),
    )


if __name__ == "__main__":
    after_use("native")
    after_use("numpy")
    while_another_thread_compiles("derivative_of")
    while_another_thread_compiles("parse_assembly")
    after_jax()
