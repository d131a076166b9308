"""NumPy's products, linear algebra and Fourier transforms."""

import numpy as np
import pytest
from checks import assert_close, check
from overloads.linalg_cases import CASES, SQUARE

import dispatchad as ad

EVERY_CASE = [
    pytest.param(f, x, id=f"{function.__name__}-{i}")
    for function, cases in CASES.items()
    for i, (f, x) in enumerate(cases)
]


@pytest.mark.parametrize(("f", "x"), EVERY_CASE)
def test_derivatives(f, x):
    check(f, x, backends=())


@pytest.mark.parametrize("module", [np.linalg, np.fft])
def test_every_function_has_a_case(module):
    functions = {getattr(module, name) for name in module.__all__} - {np.linalg.LinAlgError}
    assert functions <= set(CASES)


def logarithm(a):
    w, v = np.linalg.eigh(a)
    return ((v * np.log(w)) @ v.T)[1, 0]


def test_vectors_of_a_repeated_value_give_nan_even_for_a_zero_cotangent():
    assert np.isnan(ad.gradient(logarithm, np.eye(2))).any()
    assert np.isnan(ad.gradient(ad.GradientTape(logarithm, SQUARE), np.eye(3))).any()


@pytest.mark.parametrize("a", [np.eye(2), np.array([[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]])])
def test_undetermined_singular_vectors_give_nan(a):
    def f(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return ((u * s * (s - 1)) @ vh)[-1, 1]

    assert np.isnan(ad.gradient(f, a)).any()


def test_repeated_values_keep_their_own_derivative():
    gradient = ad.gradient(lambda a: np.log(np.linalg.eigh(a)[0]).sum(), 2 * np.eye(3))
    assert_close(gradient, np.eye(3) / 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.linalg.eigh(a)[1][:, -1] ** 2,
        lambda a: np.linalg.svd(a)[2][0] ** 2,
        lambda a: np.linalg.svd(a)[0].T[:1] ** 2,
    ],
)
def test_the_vector_of_a_simple_value_beside_repeated_ones(f):
    check(f, np.ones((3, 3)) + np.eye(3), order=1, backends=())


def test_a_replay_finds_that_the_spectrum_became_complex():
    def f(a):
        return np.abs(np.linalg.eigvals(a)).prod()

    rotation = np.array([[1.0, -2.0], [2.0, 1.0]])
    assert_close(ad.gradient(ad.GradientTape(f, np.diag([1.0, 2.0])), rotation), rotation)
