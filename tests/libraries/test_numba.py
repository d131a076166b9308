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


BYTES, SHORTS = np.array([200, 100, 250], np.uint8), np.array([3000, -200], np.int16)


@numba.njit
def counts(x):
    return x[0] * ((x[0] > 0.71) + (x[1] > 0) + (x[2] > 0)) + x[1] * ((x[0] > 0) & (x[1] > 0))


@numba.njit
def widens(x, small, shorts):
    total = small[0]
    total *= small[1]
    return x[0] * (shorts[0] - shorts[1]) ** 2 / 1e6 + x[1] * total / 1e4 + np.sum(small * 200 * x)


@numba.njit
def wraps(x):
    state, total = 12345, 0.0
    for i in range(60):
        state = state * 6364136223846793005 + 1442695040888963407
        total += x[i % 3] * ((state >> 33) % 100)
    return total


def in_a_staged_loop(x):
    total = 0.0
    for k in range(200):
        total += counts(x + k % 5 - 2) + widens(x, BYTES, SHORTS) / 1e5
    return total


@named(
    lambda x: counts(x),
    lambda x: widens(x, BYTES, SHORTS),
    lambda x: wraps(x),
    in_a_staged_loop,
    lambda x: np.sum(softened(x + 1, BYTES) + smoothed(BYTES, x[0])[0]),
    numba.njit(lambda x: numba.float64(x[0]) ** 2),
)
def test_numbas_own_types(f):
    agrees(f)


def test_a_count_is_replayed():
    prepared = ad.prepare(lambda x: counts(x))
    for x in ([-1.0, -1.0, 1.0], [1.0, 1.0, 1.0]):
        assert prepared(np.array(x)) == counts(np.array(x))


def test_another_result_than_the_sources_is_not_silent():
    scale = np.ones(3)
    frozen = numba.njit(lambda x: np.sum(scale * x))
    assert_close(ad.gradient(frozen, scale), scale)
    scale[0] = 10
    truncating = numba.njit("f8(f8[:], i8)")(lambda x, n: np.sum(x**n))
    for f in (frozen, lambda x: truncating(x, 2.7)):
        with pytest.warns(ad.FragileDerivativeWarning, match="Python source"):
            ad.gradient(f, np.full(3, 2.0))


def test_a_stencil_is_named():
    kernel = numba.stencil(lambda a: a[-1] * a[1])
    with pytest.raises(ad.NoRuleError, match=r"finite_difference\(kernel\)"):
        ad.gradient(lambda x: kernel(x).sum(), np.ones(3))
