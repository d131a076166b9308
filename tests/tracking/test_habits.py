"""Habits of library code."""

import numpy as np
import pytest
from checks import check
from scipy import sparse

import dispatchad as ad

X = np.array([0.3, 0.7, 1.9])


class Observed:
    def __setattr__(self, name, value):
        super().__setattr__(name, value)

    def __getattribute__(self, name):
        return super().__getattribute__(name)

    @property
    def level(self):
        return np.asarray(self.stored, float) ** 2

    @level.setter
    def level(self, value):
        object.__setattr__(self, "stored", np.asarray(value, float))


def test_properties_behind_attribute_hooks():
    def f(x):
        observed = Observed()
        observed.level = x
        return observed.level

    check(f, X)


def test_closure_over_a_variable_that_is_never_assigned():
    def f(x, scaled=False):
        if scaled:
            scale = 2

        def inner():
            return x * scale if scaled else x**2

        return inner()

    check(f, X)


def test_element_of_a_real_part():
    def f(x):
        z = np.exp(1j * x)
        part = z.real
        first = part[0]
        z[0] = x[1] ** 2
        return first * part[0]

    check(f, X)


def test_dense_matrix_is_updated_in_place():
    def f(x):
        matrix = alias = sparse.csr_matrix(np.diag(x)).todense()
        matrix += 1
        matrix *= x[0]
        return np.asarray(alias) * np.asarray(matrix != x[0])[0, 0]

    check(f, X, recordings=None)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: eval(f"2 * {x[0]}"),
        lambda x: np.array([str(x[0])], float)[0],
        lambda x: np.float64(str(x[0])),
        lambda x: complex(str(x[0])).real,
        lambda x: float(str(x / 7)[1:].split()[0]),
    ],
)
def test_number_read_back_from_text_is_refused(f):
    with pytest.raises(ad.UntrackedError, match="from its text"):
        ad.gradient(f, X)


def test_other_text_can_be_read_after_printing():
    def f(x):
        print(x, f"{x[0]}")
        return eval("x * 2.5") * float("0.125") * np.array(["1.5"], float)

    check(f, X)


class Squares:
    def __init__(self, roots):
        self.roots = roots

    def __len__(self):
        return len(self.roots)

    def __getitem__(self, i):
        return np.asarray(self.roots)[i : i + 1].repeat(2) ** 2 + self.roots[i]


def test_sequence_class_converts_to_an_array():
    check(lambda x: np.asarray(Squares(x)), X)


def test_python_complex_left_of_a_zero_dimensional_array():
    def f(x):
        t = x.reshape(())
        return ((1j * t) + (1j + t) + (2j - t) ** 2 + 1j / t + 1j**t).imag

    slope = 1 - 4 - 1 / 0.5**2 + np.pi / 2 * np.cos(np.pi / 4)
    assert np.allclose(ad.gradient(f, [0.5]), slope)


def test_numpy_bool_indexes_as_a_mask():
    check(lambda x: x[np.True_] ** 2 + x[np.False_].sum(), X)
