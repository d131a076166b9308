"""Comparing a prepared function, at points that it has not seen, with something independent."""

import numpy as np
from checks import assert_close

import dispatchad as ad


def differences(f, x, step=1e-4):
    """Of fourth order, in steps relative to each element."""
    shifts = np.diag(step * np.where(x == 0, 1, abs(x)))
    columns = [
        (8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h)) / (12 * h.sum()) for h in shifts
    ]
    return np.stack(columns, -1)


def replays(f, x, *, exact=None, tolerance=1e-6, values=1e-11, spread=0.1, recordings=1, **options):
    """`exact` is a formula for `f`, or a more accurate solve. Returns the tape."""
    x = np.array(x, float)
    tape = ad.compile(ad.GradientTape(f, x), **options)
    for point in x * np.random.default_rng(0).uniform(1 - spread, 1 + spread, (2, len(x))):
        value, gradient = ad.value_and_gradient(tape, point)
        assert_close(value, f(point), values)
        assert_close(gradient * point, differences(exact or f, point) * point, tolerance)
    assert tape.recordings <= recordings, tape.reasons
    return tape
