"""SciPy's dense linear algebra and transforms."""

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack
import scipy.linalg as la
from checks import assert_close, check
from overloads.linalg_cases import CUBE, SPIRAL, SQUARE, STACK, TALL, WIDE, V, flat, z

import dispatchad as ad

STRUCTURES = [None, "gen", "sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular"]
BAND = np.array([[0.3, 0.5, -0.2, 0.1], [3.0, 4.0, 5.0, 3.5], [0.7, -0.4, 0.2, 0.9]])
MASS = np.diag([1.0, 2.0, 1.5])

CASES = {
    "solve": (lambda x: flat(*[la.solve(x, x[0], assume_a=s) for s in STRUCTURES]), SQUARE),
    "solve lower": (lambda x: flat(la.solve(z(x), x, lower=True, assume_a="sym")), SQUARE),
    "solve transposed": (lambda x: la.solve(x, V, transposed=True), SQUARE),
    "inv, det": (lambda x: flat(la.inv(x), la.det(z(x))), SQUARE),
    "triangular": (
        lambda x: flat(
            la.solve_triangular(x, V),
            la.solve_triangular(z(x), x, "C", lower=True),
            la.solve_triangular(x, x[0], 1, unit_diagonal=True),
        ),
        SQUARE,
    ),
    "cholesky": (lambda x: flat(la.cholesky(z(x)), la.cholesky(x, lower=True)), SQUARE),
    "cho_solve": (
        lambda x: flat(
            la.cho_solve(la.cho_factor(z(x)), V), la.cho_solve(la.cho_factor(x, True), x)
        ),
        SQUARE,
    ),
    "cho_factor": (lambda x: la.cho_factor(x)[0], SQUARE),
    "lu": (lambda x: flat(*la.lu(x), *la.lu(x.T, True), *la.lu(x, p_indices=True)), TALL),
    "lu_solve": (
        lambda x: flat(*[la.lu_solve(la.lu_factor(z(x[[2, 0, 1]])), V, t) for t in range(3)]),
        SQUARE,
    ),
    "constant lu": (lambda x: la.lu_solve(la.lu_factor(SPIRAL), x), V),
    "banded": (lambda x: la.solve_banded((1, 1), x, x[0] ** 2), BAND),
    "hermitian band": (
        lambda x: flat(la.solveh_banded(z(x[:2]), x.T), la.solveh_banded(x[1:], x[0], lower=True)),
        BAND,
    ),
    "pinv": (lambda x: flat(la.pinv(x), *la.pinv(x, atol=1e-3, return_rank=True)), TALL),
    "pinvh": (lambda x: la.pinvh(x, lower=False), SQUARE),
    "lstsq": (lambda x: flat(*la.lstsq(x, x[:, 0] ** 2), *la.lstsq(x.T, V[:2])), TALL),
    "sylvester": (lambda x: la.solve_sylvester(x, x[:2, :2], x[:, 1:]), SQUARE),
    "lyapunov": (
        lambda x: flat(
            la.solve_continuous_lyapunov(z(x), x),
            la.solve_discrete_lyapunov(x / 9, x),
            la.solve_discrete_lyapunov(z(x) / 9, x, "bilinear"),
        ),
        SQUARE,
    ),
    "eigh": (
        lambda x: flat(*la.eigh(x, driver="ev"), *la.eigh(x, lower=False, subset_by_index=[1, 2])),
        SQUARE,
    ),
    # The default driver flips signs at random.
    "eigh by default": (lambda x: la.eigh(x)[1] ** 2, SQUARE),
    "riccati": (
        lambda x: flat(
            la.solve_continuous_are(x, x[:, :1], MASS, x[:1, :1]),
            la.solve_discrete_are(x / 5, x[:, :2], x @ x.T, np.eye(2)),
        ),
        SQUARE,
    ),
    "pencil": (lambda x: flat(*la.eigh(x, MASS + x / 9), *la.eigh(x, MASS, type=3)), SQUARE),
    "eigvalsh": (lambda x: la.eigvalsh(z(x), MASS, type=2, subset_by_value=(0, 7)), SQUARE),
    "tridiagonal": (lambda x: flat(*la.eigh_tridiagonal(x[1], x[0, 1:])), BAND),
    "eig": (lambda x: flat(*la.eig(x), la.eigvals(x), la.eigvals(x, SQUARE)), SPIRAL),
    "svd": (lambda x: flat(*la.svd(x), la.svdvals(x), *la.svd(x, lapack_driver="gesvd")), WIDE),
    "qr": (lambda x: flat(*la.qr(x.T), *la.qr(x, mode="economic", pivoting=True)), WIDE),
    "polar": (lambda x: flat(*la.polar(x), *la.polar(x.T, "left")), WIDE),
    "polar of a rotation": (lambda x: la.polar(x)[0], 2 * np.eye(2)),
    "norm": (lambda x: la.norm(x) + la.norm(x, 1, axis=0), WIDE),
    "expm": (lambda x: flat(la.expm(-x), la.expm(1j * x[0])), STACK),
    "expm of zero": (lambda x: la.expm(x), np.zeros((2, 2))),
    "expm_frechet": (lambda x: flat(*la.expm_frechet(-x[0], x[1])), STACK),
    "sqrtm": (lambda x: la.sqrtm(x), SQUARE),
    "sqrtm of the identity": (lambda x: la.sqrtm(x), np.eye(2)),
    "logm": (lambda x: flat(la.logm(x), la.fractional_matrix_power(x, 0.3)), STACK[0]),
    "trigonometric": (lambda x: flat(la.cosm(x), la.sinm(x), la.tanhm(x)), STACK[0]),
    "block_diag": (lambda x: la.block_diag(x, 2.0, x[0], [[x[0, 0]]]), WIDE),
    "toeplitz": (lambda x: flat(la.toeplitz(z(x)), la.toeplitz(x, r=x[:2] ** 2)), V),
    "others": (
        lambda x: flat(la.hankel(x), la.circulant(x), la.companion(x), la.diagsvd(x, 3, 4)),
        V,
    ),
    "solve_toeplitz": (lambda x: la.solve_toeplitz((x[0], x[1]), x[2]), SQUARE),
    "symmetry": (lambda x: x * la.issymmetric(x + x.T) * (2 - la.ishermitian(x)), SQUARE),
    "khatri_rao": (lambda x: la.khatri_rao(x, x), WIDE),
    "fft": (lambda x: flat(scipy.fft.fft(x, workers=1), scipy.fft.irfft(scipy.fft.rfft(x))), WIDE),
    "fftn": (lambda x: flat(scipy.fft.hfftn(z(x)), scipy.fft.ihfft2(x), scipy.fft.rfftn(x)), CUBE),
    "shifts": (lambda x: scipy.fft.fftshift(x) * scipy.fft.fftfreq(3, x[0] + 2), V),
    "dctn": (lambda x: flat(scipy.fft.dctn(z(x), norm="ortho"), scipy.fft.idstn(x, axes=1)), WIDE),
    "fftpack": (lambda x: flat(scipy.fftpack.ifft2(x), scipy.fftpack.idct(x, axis=0)), WIDE),
}


@pytest.mark.parametrize(("f", "x"), CASES.values(), ids=CASES)
def test_derivatives(f, x):
    check(f, x, backends=())


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_real_transforms(name, type):
    transform = getattr(scipy.fft, name)

    def f(x):
        norms = [transform(x, type, 4, norm=norm) for norm in (None, "ortho", "forward")]
        return flat(*norms, transform(x, type, orthogonalize=True))

    check(f, V, order=1, backends=())


@pytest.mark.parametrize("bad", [np.full((2, 2), np.nan), -np.eye(2)])
def test_a_replay_takes_the_branch_of_an_error(bad):
    def f(x):
        try:
            la.solve(x, np.ones(2), assume_a="pos")
        except ValueError:
            return 3 * x[0, 0]
        return x[1, 1]

    assert_close(ad.gradient(ad.GradientTape(f, np.eye(2)), bad), [[3, 0], [0, 0]])
