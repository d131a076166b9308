import functools
import pickle
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from checks import BACKENDS, assert_close

import dispatchad as ad

W = np.array([1.0, -2.0])


class Pair(NamedTuple):
    scale: float
    name: str


@dataclass(frozen=True)
class Layer:
    w: np.ndarray
    b: float
    rate: float = ad.no_derivative(default=0.5)
    size: int = 2

    @property
    def total(self):
        return self.rate * self.w @ self.w + self.b**self.size


def model(k=1.0):
    return {"layers": [Layer(k * W, 3, k)], "pair": Pair(2.0, "a"), "counts": np.arange(2)}


def loss(m, shift=0.0):
    return m["pair"].scale * m["layers"][0].total + m["counts"][1] * shift


def forms(kind, f, x):
    tape = kind(f, x)
    return [
        f,
        tape,
        pickle.loads(pickle.dumps(tape)),
        *(ad.compile(tape, name) for name in BACKENDS),
    ]


def test_gradient_has_the_structure():
    for f in forms(ad.GradientTape, loss, model(3.0)):
        y, g = ad.value_and_gradient(f, model())
        assert (y, g["counts"], g["pair"]) == (28, None, Pair(14, None))
        assert list(vars(g["layers"][0])) == ["w", "b"]
        assert_close([*g["layers"][0].w, g["layers"][0].b], [*(4 * W), 12])
        assert getattr(f, "recordings", 1) == 1
        assert_close(ad.jvp(f, model(), g)[1], np.sum(ad.flatten(g)[0] ** 2))
        assert_close(
            ad.flatten(ad.hvp(f, model(), g))[0], ad.hessian(loss, model()) @ ad.flatten(g)[0]
        )


def test_results_are_filled_in_place():
    for f in forms(ad.GradientTape, loss, model(3.0)):
        result, plain = ad.GradientResult(model()), ad.zero_tangent(model())
        storage = result.gradient["layers"][0].w
        assert ad.gradient_(result, f, model()) is result
        assert ad.gradient_(plain, f, model()) is plain
        assert (result.value, result.gradient["pair"].scale, plain["layers"][0].b) == (28, 14, 12)
        assert_close(storage, 4 * W)
        assert_close(ad.gradient_(np.zeros(4), f, model()), [4, -8, 12, 14])
    with pytest.raises(ad.InputError, match="layers"):
        ad.gradient_({"pair": Pair(0.0, "")}, loss, model())


def test_matrices_take_a_structure_as_its_vector():
    vector, rebuild = ad.flatten(model())
    assert list(vector) == [1, -2, 3, 2]
    expected = ad.hessian(lambda v: loss(rebuild(v)), vector)
    assert expected[2, 3] == 6
    for f in forms(ad.HessianTape, loss, model(3.0)):
        assert_close(ad.hessian_(ad.HessianResult(model()), f, model()).hessian, expected)
    assert_close(
        ad.jacobian(lambda a: {"y": a[0] * a[1][0]}, [W, np.ones(1)]), [[1, 0, 1], [0, 1, -2]]
    )


def test_in_a_tuple_prepared_and_nested():
    g, slope = ad.gradient(loss, (model(), 1))
    assert (g["pair"].scale, slope) == (14, 1)
    prepared = ad.prepare(loss)
    assert (prepared(model(), 1.0), prepared.gradient(model(), 1.0)["layers"][0].b) == (29, 12)
    assert ad.derivative(lambda b: ad.gradient(lambda m: m["b"] ** 3, {"b": b})["b"], 2.0) == 12


def test_tangent_arithmetic_and_move():
    layer = Layer(W, 3)
    g = ad.gradient(lambda layer: layer.total, layer)
    assert g + g - np.float64(3) * g == -g == pickle.loads(pickle.dumps(g * -1))
    moved = ad.move(layer, -0.5 * g)
    assert_close([*moved.w, moved.b, moved.rate, moved.size], [*(W / 2), 0, 0.5, 2])
    assert layer.b == 3


@dataclass
class Derived:
    k: float
    square: float = field(init=False)

    def __post_init__(self):
        self.square = self.k**2

    @functools.cached_property
    def cube(self):
        return self.k**3


def test_derived_attributes_follow_the_fields():
    x = Derived(2.0)
    assert x.cube == 8
    assert vars(ad.gradient(lambda x: x.square + x.cube, x)) == {"k": 16}
    assert ad.move(x, {"k": 1.0}).square == 9
    x.square = 5.0
    with pytest.raises(ad.InputError, match="square"):
        ad.gradient(lambda x: x.square, x)


@dataclass
class Direction:
    unit: np.ndarray


@ad.zero_tangent.dispatch
def _(x: Direction):
    return 0.0


@ad.move.dispatch
def _(x: Direction, by: float):
    return Direction(np.array([[np.cos(by), -np.sin(by)], [np.sin(by), np.cos(by)]]) @ x.unit)


def height(x):
    return x["d"].unit[1]


def test_own_tangent_space():
    for f in forms(ad.GradientTape, height, {"d": Direction(np.array([1.0, 0]))}):
        assert_close(ad.gradient(f, {"d": Direction(np.array([0.6, 0.8]))})["d"], 0.6)
        assert getattr(f, "recordings", 1) == 1


def test_structure_without_floats():
    with pytest.raises(ad.InputError, match="no floats"):
        ad.gradient(lambda x: x["n"], {"n": 1})
