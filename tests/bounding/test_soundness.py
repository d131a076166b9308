"""Every method's bounds hold at sampled points, and close in on the value as the box shrinks."""

import itertools

import numpy as np
import pytest
from scipy import fft, sparse, special

from dispatchad.bounding import bounds

METHODS = ["interval", "crown-ibp", "crown", "alpha-crown"]
RNG = np.random.default_rng(0)
A, B, C = RNG.normal(size=(5, 3)), RNG.normal(size=(4, 5)), RNG.normal(size=(2, 4))
SQUARE = RNG.normal(size=(3, 3)) + 3 * np.eye(3)

CURVES = {
    "relu": lambda z: np.maximum(z, 0),
    "floor first": lambda z: np.maximum(0.3, z),
    "minimum": lambda z: np.minimum(z, 0.5),
    "leaky": lambda z: np.maximum(z, 0.1 * z),
    "leaky by parts": lambda z: np.maximum(z, 0) + 0.1 * np.minimum(z, 0),
    "leaky by where": lambda z: np.where(z > 0, z, 0.1 * z),
    "relu by mask": lambda z: z * (z >= 0),
    "jump": lambda z: np.where(z <= 0.2, 1 - z, 2 * z),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "window": lambda z: np.where((z > -1) & ~(z > 1) | (z > 2), z, -1.0),
    "clip": lambda z: np.clip(z, -0.5, 1),
    "open clip": lambda z: np.clip(z, -np.inf, np.inf),
    "abs": np.abs,
    "tanh": np.tanh,
    "expit": special.expit,
    "logistic": lambda z: 1 / (1 + np.exp(-z)),
    "logistic as a ratio": lambda z: np.exp(z) / (2 + 3 * np.exp(z)),
    "softplus": lambda z: np.logaddexp(0, z),
    "log1p of exp": lambda z: np.log1p(np.exp(z)),
    "log_expit": special.log_expit,
    "silu": lambda z: z * special.expit(z),
    "gelu": lambda z: z * (1 + special.erf(z / np.sqrt(2))) / 2,
    "erfc": special.erfc,
    "heaviside": lambda z: np.heaviside(z, 0.5) + np.fmax(z, 0) - np.fmin(z, 1),
    "ndtr": special.ndtr,
    "exp": np.exp,
    "exp2": np.exp2,
    "constant base": lambda z: 0.7**z,
    "log": lambda z: np.log(z * z + 0.1) + np.log2(1 + z**2) - np.log10(2 + np.sin(z)),
    "sqrt": lambda z: np.sqrt(np.abs(z)),
    "hypot": lambda z: np.hypot(z, 2),
    "pole": lambda z: 1 / z,
    "quotient": lambda z: z / (1 + np.abs(z)),
    "square": np.square,
    "cube": lambda z: z**3,
    "powers": lambda z: z**0 + z**1 + z**4 + z**-2,
    "fractions": lambda z: np.abs(z) ** 1.5 - np.abs(z) ** 0.3 + (1 + z * z) ** -0.5,
    "variable exponent": lambda z: (2 + np.cos(z)) ** np.tanh(z),
    "sin": np.sin,
    "cos": lambda z: np.cos(3 * z),
    "arctan": np.arctan,
    "hyperbolic": lambda z: np.sinh(z) - 2 * np.cosh(z) + np.arcsinh(z),
    "arcsin": lambda z: np.arcsin(np.sin(z)) + np.arctanh(0.9 * np.cos(z)),
    "stairs": lambda z: np.floor(z) + np.sign(z) - np.round(z) + z.astype(int),
}


def writes(x):
    y = np.ones(5)
    y[1:4] = np.tanh(x)
    y[[0, 0, 2]] = x * x[::-1]
    y[4] += y[0]
    np.add.at(y, [1, 1], x[:2])
    y *= y[::-1].copy()
    x[0] = 2.0
    return y + x.sum()


def masked_write(x):
    z = A @ x
    z[z < 0] = 0
    return B @ z


FUNCTIONS = {
    "network": lambda x: C @ np.maximum(B @ np.maximum(A @ x + 0.2, 0) - 0.1, 0),
    "residual": lambda x: np.tanh(x + np.abs(x @ SQUARE)) @ SQUARE - x,
    "product": lambda x: x[0] * x[1] - x[2] * np.sin(x[0]),
    "outer": lambda x: np.outer(x, np.tanh(x)) @ x,
    "norm": lambda x: np.linalg.norm(x) + np.sqrt(x @ x),
    "prod": lambda x: np.prod(A @ x),
    "max": lambda x: np.max(A @ x) - np.min(x),
    "pool": lambda x: (B @ A * x).reshape(2, 3, 2).max(axis=(0, 2)),
    "pairs": lambda x: np.minimum(x, x[::-1]) + np.logaddexp(x, x[0]),
    "builtin max": lambda x: max(x[0], x[1]) + np.where(x[0] < x[2], x[0], x[2]),
    "logaddexp.reduce": lambda x: np.logaddexp.reduce(A @ x),
    "softmax": lambda x: special.softmax(x),
    "monomials": lambda x: x[:, None] ** np.array([0, 1, 2, 3, -1]),
    "broadcast floor": lambda x: np.maximum(x[0], np.array([[-np.inf], [0.5]])),
    "joined": lambda x: np.abs(np.concatenate([x, [1.0], np.cumsum(x)]) - 0.5),
    "solve": lambda x: np.linalg.solve(SQUARE, np.tanh(x)),
    "dct": lambda x: fft.dct(np.abs(x)),
    "convolve": lambda x: np.convolve(np.abs(x), [1.0, -2.0]),
    "sparse": lambda x: sparse.csr_array(A) @ np.tanh(x),
    "counts": lambda x: np.sum(x > 0) + np.any(x > 1) * 2.0 + np.all(x != 0.5),
    "constant": lambda x: np.ones(2),
    "empty": lambda x: np.tanh(A[:0] @ x),
    "writes": writes,
    "masked write": masked_write,
}


def assert_sound(f, low, high, method, rng):
    b = bounds(f, low, high, method)
    shares = [*itertools.product([0, 1], repeat=3), *rng.uniform(size=(40, 3))]
    for share in shares:
        x = low + share * (high - low)
        y = np.asarray(f(x.copy()))
        slack = 1e-9 * (1 + np.abs(y))
        assert b.lower.shape == b.upper.shape == y.shape
        assert np.all(b.lower <= y + slack) and np.all(y - slack <= b.upper)
        if method != "interval":
            (below, under), (above, over) = b.linear_lower, b.linear_upper
            assert np.all(below @ x + under <= (y + slack).ravel())
            assert np.all(above @ x + over >= (y - slack).ravel())
    return b


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    f, rng = FUNCTIONS[name], np.random.default_rng(1)
    for radius in (0, 1e-6, 0.3, 2):
        centre = rng.normal(size=3)
        found = [assert_sound(f, centre - radius, centre + radius, m, rng) for m in METHODS]
        widths = [b.upper - b.lower for b in found]
        assert np.all(widths[3] <= widths[2] + 1e-9) and np.all(widths[2] <= widths[0] + 1e-9)
        if radius < 1e-3:
            assert all(np.all((width >= 0) & (width < 1e-2)) for width in widths)


@pytest.mark.parametrize("name", CURVES)
def test_curves_in_a_network(name):
    curve, rng = CURVES[name], np.random.default_rng(2)
    for method, radius in itertools.product(METHODS, (0.05, 0.7)):
        centre = rng.normal(size=3) / 2
        assert_sound(lambda x: B @ curve(A @ x), centre - radius, centre + radius, method, rng)


@pytest.mark.parametrize("name", CURVES)
def test_lines_hold_over_many_intervals(name):
    ends = [-30, -7, -2, -1, -0.3, -1e-9, 0, 1e-9, 0.2, 0.5, 1, np.pi / 2, 4, 25]
    low, high = np.array(list(itertools.combinations_with_replacement(ends, 2))).T
    x = np.clip(np.linspace(low, high, 301), low, high)
    with np.errstate(all="ignore"):
        b, y = bounds(CURVES[name], low, high), CURVES[name](x)
        slack = 1e-9 * (1 + np.abs(y)) + 1e-13 * np.abs(np.nan_to_num(y, posinf=0)).max(0)
        below, above = (x * np.diag(m) + c for m, c in (b.linear_lower, b.linear_upper))
        for lower, upper in [(b.lower, b.upper), (below, above)]:
            assert np.all((lower <= y + slack) & (y - slack <= upper) | np.isinf(y))


def random_function(rng):
    """Steps that each apply a curve to one earlier result, and join it to another."""
    joins = [np.add, np.multiply, np.maximum, np.minimum, lambda a, b: np.where(a > b, a, b * 0.5)]
    names = [name for name in CURVES if name not in ("pole", "powers")]
    steps = [
        (CURVES[rng.choice(names)], joins[rng.integers(5)], *rng.integers(count, size=2))
        for count in (2, 3, 4)
    ]

    def f(x):
        results = [x, SQUARE @ x / 3]
        for curve, join, first, second in steps:
            results.append(join(curve(np.clip(results[first], -4, 4)), results[second]))
        return A @ (results[-1] - results[-2])

    return f


@pytest.mark.parametrize("seed", [*range(20), 106, 145])  # the last two compare equal values
def test_random_compositions(seed):
    rng = np.random.default_rng(seed)
    f, centre, radius = random_function(rng), rng.normal(size=3), rng.uniform(size=3) ** 2
    for method in METHODS:
        assert_sound(f, centre - radius, centre + radius, method, rng)
