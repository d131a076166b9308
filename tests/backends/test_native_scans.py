import functools

import numpy as np
import pytest
from machine_code import assert_identical, gradient_on_host, natively

from dispatchad.primitives import ordering, reductions
from dispatchad.primitives.layout import swap_last

RNG = np.random.default_rng(0)
VALUES = {
    "f8": [0.0, -0.0, 1.5, -2.25, 0.1, np.inf, -np.inf, np.nan],
    "f4": [0.0, -0.0, 1.5, -2.25, 0.1, np.inf, np.nan],
    "i8": [0, 1, -3, 7, 2**63 - 1, -(2**63)],
    "?": [False, True],
}


def drawn(dtype, *shape):
    return RNG.choice(np.array(VALUES[dtype], dtype), shape)


@pytest.mark.parametrize("dtype", VALUES)
@pytest.mark.parametrize("shape", [(1,), (40,), (100, 3), (4, 5, 6)])
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "argmax", "argmin"])
def test_along_the_last_axis(name, shape, dtype):
    def f(x):
        return getattr(reductions, name)(swap_last(x) if x.ndim > 2 else x)

    x = drawn(dtype, *shape)
    with np.errstate(all="ignore"):
        assert_identical(natively(f, x), np.asarray(f(x)))


@pytest.mark.parametrize("dtype", VALUES)
@pytest.mark.parametrize("length", [1, 2, 3, 4, 7, 8, 33])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side, length, dtype):
    search = functools.partial(ordering.searchsorted, side=side)
    table, keys = np.sort(drawn(dtype, length)), np.array(VALUES[dtype], dtype)
    assert_identical(natively(search, table, keys), search(table, keys))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(np.any(x > 1) | np.all(x), x[0], x[1]),
        lambda x: x[np.argmax(x)] * x[np.argmin(x)] * np.count_nonzero(x),
        lambda x: np.cumsum(x) @ np.cumprod(x),
        lambda x: np.interp(x[0], np.arange(5.0), x),
    ],
)
def test_gradients_leave_nothing_to_numpy(f):
    assert gradient_on_host(f, RNG.random(5)) == []
