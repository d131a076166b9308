"""Maxima that cancel, and chains of shifted slices."""

import numpy as np
import pytest
from checks import assert_close

import dispatchad as ad
from dispatchad.transforms.optimise.shifts import with_constant_shifts

RNG = np.random.default_rng(0)


def log_sum_exp(x):
    top = np.max(x, axis=1, keepdims=True)
    return np.squeeze(top, 1) + np.log(np.sum(np.exp(x - top), axis=1))


def softmax(x):
    e = np.exp(x - x.max(axis=0))
    return e / e.sum(axis=0)


def log_softmax(x):
    shifted = x - x.max()
    return shifted - np.log(np.exp(shifted).sum())


def soft_minimum(x):
    low = x.min()
    return low - 0.5 * np.log(np.sum(np.exp(-(x - low) / 0.5)))


def along_the_other_axis(x):
    e = np.exp(x - x.max(axis=0))
    return e / e.sum(axis=1, keepdims=True)


def without_keepdims(x):
    return x.max(axis=1) + np.log(np.sum(np.exp(x - x.max(axis=1)), axis=1))


def with_a_floor(x):
    top = x.max()
    return top + np.log(1 + np.sum(np.exp(x - top)))


def half_restored(x):
    top = x.max()
    return top / 2 + np.log(np.sum(np.exp(x - top)))


def also_returned(x):
    top = x.max()
    return np.stack([top, top + np.log(np.sum(np.exp(x - top)))])


CANCELLING = [log_sum_exp, softmax, log_softmax, soft_minimum]
OTHERS = [along_the_other_axis, without_keepdims, with_a_floor, half_restored, also_returned]


@pytest.mark.parametrize("f", CANCELLING + OTHERS)
def test_a_maximum_is_left_out_only_where_it_cancels(f):
    x = RNG.normal(size=(4, 4))
    tape = ad.JacobianTape(f, RNG.normal(size=(4, 4)))
    assert ("stop_gradient" in str(with_constant_shifts(tape._latest().graph))) == (f in CANCELLING)
    steps = 1e-6 * np.eye(16).reshape(16, 4, 4)
    expected = np.array([np.ravel(f(x + h) - f(x - h)) / 2e-6 for h in steps]).T
    assert_close(ad.jacobian(ad.compile(tape), x), expected, 1e-7)


def chain(x):
    y = x
    for _ in range(7):
        y = y + 0.1 * x * np.concatenate([[1.0], y[:-1]]) - 0.2 * np.append(y[2:], [0, x[0]])
    return np.sum(y**2)


def with_ends_set(x):
    y = 2 * x
    y[1:-1] += x[2:] * x[:-2]
    y[0], y[-1] = y[1], 0
    return np.sum(np.sin(y) * np.roll(y, 1))


def image_penalty(x):
    y = x.copy()
    y[1:-1, 1:-1] += 0.1 * (x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:] * x[1:-1, :-2])
    y[0] = x[1] * x[:, 0][0]
    return np.sum(np.sqrt(1 + np.diff(y, axis=0)[:, 1:] ** 2 + np.diff(y, axis=1)[1:] ** 2))


@pytest.mark.parametrize(
    ("f", "shape"), [(chain, (601,)), (with_ends_set, (601,)), (image_penalty, (190, 181))]
)
def test_shifted_slices_in_one_pass(f, shape):
    x, v = RNG.random((2, *shape))
    tape = ad.compile(ad.GradientTape(f, x + 1))
    value, gradient = ad.value_and_gradient(tape, x)
    assert_close(value, f(x))
    assert_close(np.sum(gradient * v), (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6, 1e-6)
    assert_close(gradient, ad.gradient(f, x, backend="numpy"))
    assert_close(ad.hvp(tape, x, v), ad.hvp(f, x, v, backend="numpy"))
