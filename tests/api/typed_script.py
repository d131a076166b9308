"""A user's script. `test_types.py` has mypy check it, and then runs it."""

import dataclasses
from typing import Any, NamedTuple, assert_type

import numpy as np
from numpy.typing import NDArray

import dispatchad as ad

Vector = NDArray[np.float64]
Floats = NDArray[Any]
Real = np.float64


@dataclasses.dataclass
class Line:
    slope: float


class Pair(NamedTuple):
    a: Vector
    b: float


def loss(x: Vector) -> np.float64:
    return np.sum(x**3)


def both(a: Vector, b: float) -> np.float64:
    return np.sum(a) * b


def is_array(x: Floats, shape: tuple[int, ...]) -> None:
    assert type(x) is np.ndarray and x.shape == shape


def main(x: Vector, unknown: Any) -> None:
    is_array(assert_type(ad.gradient(loss, x), Floats), (2,))
    is_array(assert_type(ad.gradient(loss, [1.0, 2.0], backend="numpy"), Floats), (2,))
    is_array(assert_type(ad.jacobian(np.sin, x), Floats), (2, 2))
    is_array(assert_type(ad.hessian(ad.HessianTape(loss, x), x), Floats), (2, 2))
    is_array(assert_type(ad.hvp(loss, x, x), Floats), (2,))
    is_array(assert_type(ad.vjp(np.sin, x, x)[1], Floats), (2,))
    assert_type(ad.value_and_gradient(loss, x), tuple[Real, Floats])
    assert isinstance(assert_type(ad.gradient(np.sin, 1.0), Real), np.floating)

    assert type(assert_type(ad.gradient(both, (x, 2.0)), tuple[Vector, float])) is tuple
    assert len(assert_type(ad.jacobian(both, (x, 2.0)), tuple[Floats, ...])) == 2
    assert len(assert_type(ad.hessian(both, (x, 2.0)), tuple[tuple[Floats, ...], ...])[0]) == 2
    assert assert_type(ad.gradient(lambda p: both(*p), Pair(x, 2.0)), Pair).b == 2

    # Where the type cannot be told, nothing that runs is refused.
    assert (2 * assert_type(ad.gradient(lambda line: line.slope, Line(1.0)), Any)).slope == 2
    assert assert_type(ad.jacobian(np.sin, x, sparse=True), Any).nnz == 2
    assert_type(ad.gradient(loss, unknown), Any)
    assert ad.jacobian(lambda p: p.a * p.b, Pair(x, 2.0)).shape == (2, 3)
    assert ad.hessian(lambda p: both(*p), Pair(x, 2.0)).shape == (3, 3)
    assert ad.move(Line(1.0), ad.zero_tangent(Line(1.0))).slope == 1
    value: float = ad.value_and_gradient(loss, x)[0]
    assert value < loss(ad.gradient(loss, x))

    tape = ad.compile(ad.GradientTape(loss, x))
    assert_type(ad.gradient_(ad.GradientResult(x), tape, x), ad.DiffResult)
    assert_type(ad.gradient_((x.copy(), 0.0), both, (x, 2.0))[1], float)

    model: ad.PreparedFunction = ad.prepare(loss)
    assert_type(ad.prepare(both, wrt=(0, 1)), ad.PreparedFunction)
    assert_type(ad.prepare(wrt="b")(both), ad.PreparedFunction)
    is_array(assert_type(ad.prepare(loss).gradient(x), Floats), (2,))
    is_array(assert_type(ad.prepare(loss).hessian(x), Floats), (2, 2))
    assert_type(ad.prepare(both).value_and_gradient(x, 2.0), tuple[Real, Floats])
    assert model(x) == 2


if __name__ == "__main__":
    main(np.ones(2), np.ones(2))
