"""Python's integers have no range, and must not wrap beside an array whose dtype has one."""

import numpy as np
import pytest
from checks import BACKENDS

import dispatchad as ad

X = np.array([1.0, 2.0, 3.0])
LABELS = np.array([0, 44, 255], np.uint8)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64])
def test_comparisons_with_ints_beyond_the_dtype(backend, dtype):
    def weights(k):
        return (k > -1) + 2 * np.equal(65536, k) + 4 * (k != 300) + 8 * (k < 10**30)

    labels = LABELS.astype(dtype)
    tape = ad.GradientTape(lambda x, k: x @ weights(k), X, args=(labels[::-1],))
    assert np.array_equal(ad.gradient(ad.compile(tape, backend), X, args=(labels,)), [13, 13, 13])


@pytest.mark.parametrize("backend", BACKENDS)
def test_computed_int_that_leaves_the_dtype(backend):
    def below(x, k):
        return x @ (k < round(x[0]))

    def shifted(x, k):
        return x @ (k + round(x[0]))

    compared, added = (
        ad.compile(ad.GradientTape(f, X, args=(LABELS,)), backend) for f in (below, shifted)
    )
    for first in (50, 300, -1, 2):
        assert np.array_equal(ad.gradient(compared, [first, 0, 0]), first > LABELS)
    with pytest.raises(OverflowError):
        ad.gradient(added, [300, 0, 0])


def test_integer_beyond_64_bits_is_read_as_a_float():
    assert ad.derivative(lambda t: t * t, 10**30) == 2e30
    assert ad.value_and_gradient(lambda t: 10**30, 1.0) == (1e30, 0)


def test_clipping_to_bounds_beyond_the_dtype():
    tape = ad.GradientTape(lambda x, k: x @ np.clip(k, -1, 300), X, args=(LABELS[::-1],))
    assert np.array_equal(ad.gradient(tape, X, args=(LABELS,)), LABELS)
