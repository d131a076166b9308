"""Rules read state too, and see what their function has left."""

import numpy as np
import pytest
from checks import BACKENDS, assert_close

import dispatchad as ad

X = np.array([0.7, 1.3, -0.4])


def gradients(f, backend):
    """A function of `x` that gives the eager gradient, and that of a tape compiled at `X`."""
    tape = ad.compile(ad.GradientTape(f, X), backend)
    ad.gradient(tape, X)
    return lambda x: [ad.gradient(f, x), ad.gradient(tape, x), ad.gradient(tape, x)]


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_what_a_rule_reads_is_watched(backend):
    table = {"k": np.ones(3)}

    def slope():
        return table["k"]

    class Layer:
        k = 1.0

        @ad.primitive
        def apply(self, x):
            return self.k * table["k"] * x

    @ad.pullback_of(Layer.apply)
    def _(dy, y, self, x):
        return None, self.k * slope() * dy

    layer = Layer()
    at = gradients(lambda x: np.sum(layer.apply(x) ** 2), backend)
    layer.k = 2.0
    assert_close(at(X), [8 * X] * 3)
    table["k"] *= 2
    assert_close(at(X), [32 * X] * 3)

    @ad.pullback_of(Layer.apply)
    def _(dy, y, self, x):
        return None, 0 * dy

    assert_close(at(X), [0 * X] * 3)


class Sine:
    def __init__(self):
        self.buffer, self.notes = np.cos(X), {}

    @ad.primitive
    def in_an_attribute(self, x):
        self.slope = np.cos(x)
        return np.sin(x)

    @ad.primitive
    def in_a_buffer(self, x):
        self.buffer[:] = np.cos(x)
        return np.sin(x)

    @ad.primitive
    def in_a_dict(self, x):
        self.notes.update(slope=np.cos(x))
        return np.sin(x)

    @ad.primitive
    def in_a_global(self, x):
        global LAST_SLOPE
        LAST_SLOPE = np.cos(x)
        return np.sin(x)


ad.pullback_of(Sine.in_an_attribute)(lambda dy, y, self, x: (None, dy * self.slope))
ad.pullback_of(Sine.in_a_buffer)(lambda dy, y, self, x: (None, dy * self.buffer))
ad.pullback_of(Sine.in_a_dict)(lambda dy, y, self, x: (None, dy * self.notes["slope"]))
ad.pullback_of(Sine.in_a_global)(lambda dy, y, self, x: (None, dy * LAST_SLOPE))


@pytest.mark.parametrize("backend", BACKENDS[:2])
@pytest.mark.parametrize("name", [name for name in vars(Sine) if name.startswith("in_")])
def test_a_rule_sees_what_its_own_call_has_left(name, backend):
    sine = getattr(Sine(), name)
    at = gradients(lambda x: np.sum(sine(sine(x))), backend)
    assert_close(at(2 * X), [np.cos(np.sin(2 * X)) * np.cos(2 * X)] * 3)


def test_counters_in_a_function_and_its_rule_change_nothing():
    calls = {"function": 0, "rule": 0}

    @ad.primitive
    def sine(x):
        calls["function"] += 1
        return np.sin(x)

    @ad.pullback_of(sine)
    def _(dy, y, x):
        calls["rule"] += 1
        return dy * np.cos(x)

    model = ad.prepare(lambda x: np.sum(sine(x)), backend="numpy")
    for k in (1, 2, 3):
        assert_close(model.hessian(k * X), np.diag(-np.sin(k * X)))
    assert model.recordings == 1


def test_a_rule_for_nothing():
    with pytest.raises(ad.InputError, match="not None"):
        ad.pullback_of(None)
