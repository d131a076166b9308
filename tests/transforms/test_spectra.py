"""Hessians of functions of eigenvalues and singular values, where those repeat."""

import numpy as np
import pytest
import scipy.linalg
from checks import BACKENDS, assert_close, finite_differences

import dispatchad as ad

RNG = np.random.default_rng(0)
TURN = np.linalg.qr(RNG.normal(size=(3, 3)))[0]
DIRECTIONS = RNG.normal(size=(4, 3, 3))
SYMMETRIC = DIRECTIONS + DIRECTIONS.mT
ZERO, AWAY = np.zeros(4), np.array([0.01, -0.02, 0.015, 0.03])
eigvalsh, svdvals = np.linalg.eigvalsh, np.linalg.svdvals


def matrix(x, values=(2, 2, 2), directions=SYMMETRIC):
    return TURN * values @ TURN.T + np.tensordot(x, directions, 1)


def log_det(a):
    return np.linalg.slogdet(a)[1]


def in_a_loop(x, energy):
    total, a = 0.0, matrix(x)
    for _ in range(40):
        a = a + 0.01 * a @ a
        total = total + energy(a)
    return total**2 / 1e4


def values_from_a_loop(x):
    rows, a = [], matrix(x)
    for _ in range(40):
        a = a + 0.01 * a @ a
        rows.append(eigvalsh(a))
    return np.sum(np.log(np.array(rows)))


def hermitian(x):
    return matrix(x) + 1j * np.tensordot(x, DIRECTIONS - DIRECTIONS.mT, 1)


def tall(x, values=(2, 2, 2)):
    return matrix(x, values, DIRECTIONS + 0.5j * DIRECTIONS[::-1])[:, :2]


# Each function, and an equal one that needs no factorisation.
CASES = {
    "all equal": (lambda x: np.sum(np.log(eigvalsh(matrix(x)))), lambda x: log_det(matrix(x))),
    "two equal": (
        lambda x: np.sum(1 / np.linalg.eigh(matrix(x, (2, 5, 2)), "U")[0]),
        lambda x: np.trace(np.linalg.inv(matrix(x, (2, 5, 2)))),
    ),
    "nearly equal": (
        lambda x: np.sum(np.log(eigvalsh(matrix(x, (2, 2 + 1e-13, 2 + 1e-10))))),
        lambda x: log_det(matrix(x)),
    ),
    "zero matrix": (
        lambda x: sum(np.exp(v) for v in scipy.linalg.eigvalsh(matrix(x, (0, 0, 0)))),
        lambda x: np.trace(scipy.linalg.expm(matrix(x, (0, 0, 0)))),
    ),
    "not a plain sum": (
        lambda x: (1 + x[0]) * np.prod(eigvalsh(matrix(x))) + np.sum(eigvalsh(matrix(x))) ** 2,
        lambda x: (1 + x[0]) * np.linalg.det(matrix(x)) + np.trace(matrix(x)) ** 2,
    ),
    "stack": (
        lambda x: np.sum(np.log(eigvalsh(np.stack([matrix(x), matrix(x, (1, 2, 3))])))) ** 2,
        lambda x: (log_det(matrix(x)) + log_det(matrix(x, (1, 2, 3)))) ** 2,
    ),
    "complex": (lambda x: np.sum(np.log(eigvalsh(hermitian(x)))), lambda x: log_det(hermitian(x))),
    "loop": (
        lambda x: in_a_loop(x, lambda a: np.sum(np.log(eigvalsh(a)))),
        lambda x: in_a_loop(x, log_det),
    ),
    "singular values": (
        lambda x: np.sum(np.log(svdvals(matrix(x, directions=DIRECTIONS)))),
        lambda x: log_det(matrix(x, directions=DIRECTIONS)),
    ),
    "tall": (
        lambda x: 2 * np.sum(np.log(np.linalg.svd(tall(x))[1])),
        lambda x: log_det(tall(x).conj().T @ tall(x)),
    ),
    "wide, of low rank": (
        lambda x: np.sum(np.log1p(svdvals(tall(x, (2, 0, 0)).T) ** 2)),
        lambda x: log_det(np.eye(2) + tall(x, (2, 0, 0)).conj().T @ tall(x, (2, 0, 0))),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_hessian(name):
    f, equal = CASES[name]
    backends = BACKENDS if name == "two equal" else ["numpy"]
    tapes = [ad.compile(ad.HessianTape(f, AWAY), backend) for backend in backends]
    for x in (ZERO, AWAY):
        expected = ad.hessian(equal, x)
        for differentiated in (f, *tapes):
            assert_close(ad.hessian(differentiated, x), expected, 1e-8)
        assert_close(ad.hvp(f, x, AWAY), expected @ AWAY, 1e-8)
        assert_close(ad.gradient(lambda x: ad.gradient(f, x) @ AWAY, x), expected @ AWAY, 1e-8)


def test_float32():
    def f(x):
        return np.sum(np.log(eigvalsh(matrix(x).astype(np.float32))))

    assert_close(ad.hessian(f, ZERO), ad.hessian(CASES["all equal"][1], ZERO), 1e-4)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: eigvalsh(matrix(x))[0],
        lambda x: (eigvalsh(matrix(x))[0] - 2) ** 2,
        lambda x: (eigvalsh(matrix(x)) - 2) ** 2 @ [1, 2, 1],
        lambda x: eigvalsh(matrix(x)) @ x[:3],
        lambda x: (eigvalsh(matrix(x)) - 2) @ (eigvalsh(matrix(x[::-1])) - 2),
        lambda x: np.sum(svdvals(matrix(x, (1, 0, 0), DIRECTIONS))),
    ],
)
def test_no_hessian_without_symmetry(f):
    for differentiated in (f, ad.compile(ad.HessianTape(f, AWAY), "numpy")):
        assert np.isnan(ad.hessian(differentiated, ZERO)).all()
        expected = finite_differences(lambda x: ad.gradient(f, x), AWAY, 1e-5)
        assert_close(ad.hessian(differentiated, AWAY), expected, 1e-6)


def test_right_or_nan_where_the_function_of_the_values_is_out_of_sight():
    expected = ad.hessian(lambda x: in_a_loop(x, log_det) ** 0.5 * 100, ZERO)
    found = ad.hessian(ad.compile(ad.HessianTape(values_from_a_loop, AWAY), "numpy"), ZERO)
    assert np.all(np.isnan(found) | np.isclose(found, expected))


def test_third_derivative_is_right_or_nan():
    def third(f, x):
        return ad.jacobian(lambda x: ad.hessian(f, x), x)

    f, equal = CASES["all equal"]
    assert np.isnan(third(f, ZERO)).all()
    tape = ad.compile(ad.JacobianTape(lambda x: ad.hessian(f, x), AWAY), "numpy")
    assert np.isnan(ad.jacobian(tape, ZERO)).all()
    assert_close(ad.jacobian(tape, AWAY), third(equal, AWAY), 1e-7)
