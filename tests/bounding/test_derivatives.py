"""Bounds as functions of the box and of parameters: eagerly, and from compiled tapes."""

import numpy as np
import pytest

import dispatchad as ad
from dispatchad.bounding import bounds

METHODS = ["interval", "crown-ibp", "crown", "alpha-crown"]
RNG = np.random.default_rng(3)
MIX, POINT = RNG.normal(size=(2, 3)), RNG.normal(size=15)

MODELS = {
    "relu": lambda z, c: np.maximum(z[::-1] - np.maximum(z, 0), c),
    "smooth": lambda z, c: np.tanh(z) * np.sin(c * z) + 1 / (1 + c**2 * np.exp(-z)),
    "powers": lambda z, c: (1 + z**2) ** c + z**3 / (2 + np.cos(z)),
    "choices": lambda z, c: np.where(z > 0, z, c * z) + np.max(z) + np.logaddexp(z, c),
}


def loss(p, model, method):
    """The box, a closed-over matrix and an argument all come from `p`."""
    centre, radius, weights = p[:3], 0.2 + 0.1 * p[3] ** 2, p[6:].reshape(3, 3)

    def f(x, c):
        return MIX @ MODELS[model](weights @ x + p[5], c)

    b = bounds(f, centre - radius, centre + radius, method, args=(p[4],))
    total = np.sum(b.upper) - 2 * b.lower[0]
    if method == "interval":
        return total
    return total + np.sum(b.linear_lower[0]) + b.linear_upper[1][1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", MODELS)
def test_against_finite_differences(model, method):
    args, direction = (model, method), np.cos(np.arange(15))
    value, gradient = ad.value_and_gradient(loss, POINT, args=args)
    ahead, behind = (loss(POINT + h * direction, *args) for h in (1e-7, -1e-7))
    assert value == pytest.approx(loss(POINT, *args))
    assert gradient @ direction == pytest.approx((ahead - behind) / 2e-7, rel=1e-5)
    assert ad.jvp(loss, POINT, direction, args=args)[1] == pytest.approx(gradient @ direction)


@pytest.mark.parametrize(
    ("model", "method", "backend"),
    [
        *[(model, "crown", "numpy") for model in MODELS],
        ("relu", "alpha-crown", "numpy"),
        ("relu", "crown", "native"),
        ("smooth", "interval", "native"),
        ("relu", "interval", "jax"),
    ],
)
def test_replay(model, method, backend):
    fast = ad.compile(ad.GradientTape(loss, POINT, args=(model, method)), backend=backend)
    for seed in range(3):
        p = np.random.default_rng(seed).normal(size=15)
        p[4] = POINT[4] * (1 + seed / 50)  # an exponent, which must stay of its kind
        expected = ad.gradient(loss, p, args=(model, method))
        np.testing.assert_allclose(ad.gradient(fast, p), expected, rtol=1e-7, atol=1e-9)
    assert fast.recordings == 1


def test_second_derivatives():
    hessian = ad.hessian(lambda p: bounds(lambda x: np.exp(p[1] * x), 0, p[0]).upper, [0.5, 2.0])
    np.testing.assert_allclose(hessian, ad.hessian(lambda p: np.exp(p[0] * p[1]), [0.5, 2.0]))


def test_a_replay_checks_the_box_and_the_branches():
    def top(ends):
        return bounds(lambda x: x * x if x > 0 else -x, ends[0], ends[1]).upper

    fast = ad.compile(ad.GradientTape(top, [1.0, 2.0]), backend="numpy")
    np.testing.assert_allclose(ad.gradient(fast, [2.0, 3.0]), [0, 6], atol=1e-12)
    np.testing.assert_allclose(ad.gradient(fast, [-3.0, -2.0]), [-1, 0])
    with pytest.raises(ad.InputError, match="does not decide"):
        ad.gradient(fast, [-1.0, 2.0])
    with pytest.raises(ad.InputError, match="exceeds"):
        ad.gradient(fast, [2.0, 1.0])


def test_a_replay_takes_new_data():
    def width(scale, centre, radius):
        b = bounds(lambda x: np.tanh(scale * MIX @ x), centre - radius, centre + radius)
        return np.sum(b.upper - b.lower)

    fast = ad.compile(ad.GradientTape(width, 1.0, args=(POINT[:3], 0.1)), backend="numpy")
    args = (POINT[3:6], 0.7)
    assert ad.gradient(fast, 0.5, args=args) == pytest.approx(ad.gradient(width, 0.5, args=args))
    assert fast.recordings == 1
