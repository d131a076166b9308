"""numba's functions, through their Python source."""

import math

import numpy as np
import pytest
from checks import agrees, assert_close, named

import dispatchad as ad

numba = pytest.importorskip("numba")


@numba.vectorize(["f8(f8, f8)"])
def softened(v, scale):
    return math.exp(v * scale) if v < 1 else v * scale


@numba.vectorize
def cubed(v):
    return v**3


@numba.guvectorize(["void(f8[:], f8, f8[:], f8[:])"], "(n),()->(n),()")
def smoothed(values, rate, out, last):
    level = 0.0
    for i in range(len(values)):
        level += rate * (values[i] - level)
        out[i] = level
    last[0] = level


@numba.guvectorize(["void(f8[:], f8[:], f8[:])"], "(n),()->(n)")
def shifted(values, shift, out):
    out[:] = values**2 + shift[0]


def fills_out(x):
    out = np.zeros(3)
    shifted(x, x[0], out)
    return softened(x, 2.0, out=np.empty(3)) * out


def defines_its_own(x):
    table = np.zeros(3) + np.arange(3)

    @numba.njit(fastmath=True)
    def looked_up(v):
        return v * table[2]

    @numba.vectorize(["f8(f8)"])
    def twice(v):
        return 2 * v

    return looked_up(3.0) * looked_up(x) * twice(x) * twice(np.arange(3.0))


@named(
    lambda x: softened(x[:, None], x) * cubed(x) * cubed(x[0]),
    lambda x: smoothed(np.outer(x, x), x[2])[0] * smoothed(x, x)[1],
    fills_out,
)
def test_ufuncs(f):
    agrees(f, recordings=1)


@pytest.mark.slow
@named(defines_its_own, lambda x: x * numba.njit(lambda v: v * v)(np.arange(3.0)))
def test_numba_gets_code_as_it_was_written(f):
    x = np.array([0.7, 1.3, 0.4])
    slopes = ad.jvp(f, x, np.ones(3))[1]
    assert_close(slopes, (f(x + 1e-6) - f(x - 1e-6)) / 2e-6, 1e-7)
