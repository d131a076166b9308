"""For each of NumPy's products, `linalg` and `fft` functions: pairs (f, x) for `checks.check`."""

import numpy as np
from numpy import fft
from numpy import linalg as la


def draw(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape)


V, TALL, WIDE, CUBE = draw(3), draw(4, 2), draw(2, 3), draw(2, 3, 2)
SQUARE = draw(3, 3) + np.diag([2.0, 4.0, 6.0])
STACK = draw(2, 2, 2) + np.diag([2.0, 5.0])
SPIRAL = np.array([[0.3, -2.0, 0.1], [1.0, 0.1, 0.4], [0.2, 0.3, 2.0]])


def flat(*arrays):
    """The real and imaginary parts of several results, in one vector."""
    return np.concatenate([np.ravel(part(a)) for a in arrays for part in (np.real, np.imag)])


def z(x):
    """A complex array that depends on `x`."""
    return x + 0.4j * np.sin(3 * x[..., ::-1])


def write_diagonal(x):
    a = np.ones((3, 3))
    np.einsum("ii->i", a)[:] = x**2
    return a


def spectra(transform, real=False):
    def f(x):
        x = x if real else z(x)
        return flat(transform(x), transform(x, 5, 0, "ortho"), transform(x, n=2, norm="forward"))

    return [(f, WIDE)]


def plane_spectra(transform, real=False):
    def f(x):
        x = x if real else z(x)
        return flat(transform(x), transform(x, (3, 5), (2, 0), "ortho"))

    return [(f, CUBE)]


CASES = {
    np.matmul: [
        (lambda x: x @ x.T @ x[:, 0], WIDE),
        (lambda x: np.matmul(x, x, axes=[(0, 1), (1, 0), (0, 1)]), CUBE),
    ],
    np.dot: [(lambda x: np.dot(x[0].T, x), CUBE)],
    np.vdot: [(lambda x: flat(np.vdot(z(x), x**2)), WIDE)],
    np.inner: [(lambda x: flat(np.inner(x, x[0]), np.inner(x[0, 0, 0], x)), CUBE)],
    np.outer: [(lambda x: np.outer(x, [x[0, 0], 2.0]), WIDE)],
    np.kron: [(lambda x: flat(np.kron([[1, -1], [2, 1]], x), np.kron(x[0], x)), WIDE)],
    np.cross: [
        (lambda x: flat(np.cross(x, x[0] ** 2), np.cross(x.T, [1, 2, 3], axisa=0, axisc=0)), WIDE)
    ],
    np.trace: [(lambda x: flat(np.trace(x**2), x.trace(1, 2, 1)), CUBE)],
    np.tensordot: [
        (lambda x: flat(np.tensordot(x, x, 1), np.tensordot(x, x, ([0, 1], [2, 1]))), CUBE),
        (lambda x: flat(np.tensordot(x, x), np.tensordot(x[0], x, 0)), WIDE),
    ],
    np.vecdot: [(lambda x: flat(np.vecdot(z(x), x[0]), np.vecdot(x, x, axis=0)), WIDE)],
    np.einsum: [
        (lambda x: flat(np.einsum("ii,i->", x, x[0]), np.einsum("ii", x)), SQUARE),
        (lambda x: flat(np.einsum("iji->j", x), np.einsum("bca", x), np.einsum("ijk->k", x)), CUBE),
        (lambda x: np.einsum("...ij,...kj->...ki", x, x[:1] ** 2), CUBE),
        (lambda x: np.einsum("ij,ij->i", x, x[:, :1]), WIDE),
        (lambda x: np.einsum("ij,kj,kl,l,->li", x, x, x, V, x[0, 0], optimize=True), WIDE),
        (
            lambda x: flat(np.einsum(x, [..., 0], z(x), [1, 0], [1, ...]), np.einsum(x, [1, 0])),
            WIDE,
        ),
        (write_diagonal, V),
    ],
    np.einsum_path: [
        (lambda x: np.einsum("ij,kj", x, x, optimize=np.einsum_path("ij,kj", x, x)[0]), WIDE)
    ],
    la.matmul: [(lambda x: la.matmul(x, x), STACK)],
    la.outer: [(lambda x: la.outer(x, x), V)],
    la.cross: [(lambda x: la.cross(x, x**2), WIDE)],
    la.trace: [(lambda x: la.trace(x**2, offset=-1), CUBE)],
    la.diagonal: [(lambda x: la.diagonal(x**2), CUBE)],
    la.tensordot: [(lambda x: la.tensordot(x, x, axes=1), CUBE)],
    la.vecdot: [(lambda x: la.vecdot(x, x, axis=1), CUBE)],
    la.matrix_transpose: [(lambda x: la.matrix_transpose(x**2), CUBE)],
    la.multi_dot: [(lambda x: la.multi_dot([x[:, 0], x, x.T, x, V]), WIDE)],
    la.matrix_power: [(lambda x: flat(*[la.matrix_power(x, n) for n in (-2, 0, 1, 3)]), STACK)],
    la.solve: [(lambda x: flat(la.solve(x, x[0, 0] ** 2), la.solve(z(x), x[1])), STACK)],
    la.cholesky: [(lambda x: flat(la.cholesky(x), la.cholesky(z(x), upper=True)), STACK)],
    la.inv: [(lambda x: flat(la.inv(x), la.inv(z(x))), STACK)],
    la.tensorinv: [(lambda x: la.tensorinv(x.reshape(3, 1, 3)), SQUARE)],
    la.tensorsolve: [(lambda x: la.tensorsolve(x.reshape(3, 1, 3), x[:1], axes=(0,)), SQUARE)],
    la.det: [
        (lambda x: flat(la.det(x), la.det(z(x))), STACK),
        (lambda x: la.det(x), np.outer([1.0, 2.0, 3.0], [1.0, 0.0, 2.0])),
        (lambda x: la.det(x), np.eye(3)),
    ],
    la.slogdet: [(lambda x: flat(*la.slogdet(-x), *la.slogdet(z(x))), SQUARE)],
    la.eigh: [(lambda x: flat(*la.eigh(x), *la.eigh(z(x), "U")), SQUARE)],
    la.eigvalsh: [(lambda x: flat(la.eigvalsh(x, UPLO="U"), la.eigvalsh(z(x))), STACK)],
    la.eig: [(lambda x: flat(*la.eig(x)), SQUARE), (lambda x: flat(*la.eig(x)), SPIRAL)],
    la.eigvals: [(lambda x: flat(la.eigvals(x), la.eigvals(z(x))), STACK)],
    la.svd: [
        (lambda x: flat(*la.svd(x), *la.svd(x.T)), WIDE),
        (lambda x: flat(*la.svd(z(x), full_matrices=False), la.svd(x).U[:, :2]), TALL),
        (lambda x: flat(la.svd(z(x), False).U * la.svd(z(x), False).Vh[:, 0]), WIDE),
        (lambda x: flat(*la.svd(x - 3 * np.eye(3), hermitian=True)), SQUARE),
    ],
    la.svdvals: [(lambda x: la.svdvals(x), CUBE)],
    la.qr: [
        (lambda x: flat(*la.qr(z(x)), *la.qr(x.T, "complete"), la.qr(x, mode="r")), WIDE),
        (lambda x: flat(*la.qr(x)), CUBE),
    ],
    la.pinv: [
        (lambda x: flat(la.pinv(x), la.pinv(z(x).T)), WIDE),
        (lambda x: la.pinv(np.outer(x, x[:2] + 2), 1e-10), V),
        (lambda x: flat(la.pinv(x, rcond=0.5), la.pinv(x, hermitian=True)), SQUARE),
    ],
    la.lstsq: [
        (lambda x: flat(*la.lstsq(x, x[:, 0] ** 2), *la.lstsq(TALL, x**2, rcond=-1)), TALL),
        (lambda x: flat(*la.lstsq(z(x), V[:2])), WIDE),
    ],
    la.norm: [
        (lambda x: flat(*[la.norm(z(x), p) for p in (None, 0, 1, 3, -1, np.inf, -np.inf)]), V),
        (lambda x: flat(*[la.norm(x, p) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf)]), WIDE),
        (lambda x: la.norm(x, axis=1, keepdims=True) * la.norm(x, 1, (2, 0), True), CUBE),
        (lambda x: la.norm(x) ** 2, np.zeros(3)),
    ],
    la.vector_norm: [(lambda x: la.vector_norm(x, axis=(0, 2), ord=3, keepdims=True), CUBE)],
    la.matrix_norm: [(lambda x: la.matrix_norm(x) + la.matrix_norm(x, ord=2), CUBE)],
    la.cond: [(lambda x: flat(*[la.cond(x, p) for p in (None, -2, 1, "fro")]), STACK)],
    la.matrix_rank: [(lambda x: x * la.matrix_rank(np.outer(x, x)) * la.matrix_rank(x), V)],
    fft.fft: spectra(fft.fft),
    fft.ifft: spectra(fft.ifft),
    fft.rfft: spectra(fft.rfft, real=True),
    fft.irfft: spectra(fft.irfft),
    fft.hfft: spectra(fft.hfft),
    fft.ihfft: spectra(fft.ihfft, real=True),
    fft.fft2: plane_spectra(fft.fft2),
    fft.ifft2: plane_spectra(fft.ifft2),
    fft.rfft2: plane_spectra(fft.rfft2, real=True),
    fft.irfft2: plane_spectra(fft.irfft2),
    fft.fftn: plane_spectra(fft.fftn),
    fft.ifftn: plane_spectra(fft.ifftn),
    fft.rfftn: plane_spectra(fft.rfftn, real=True),
    fft.irfftn: plane_spectra(fft.irfftn),
    fft.fftshift: [(lambda x: fft.fftshift(x) * fft.fftshift(x, axes=1), WIDE)],
    fft.ifftshift: [(lambda x: fft.ifftshift(x) * fft.ifftshift(x, axes=(0,)), WIDE)],
    fft.fftfreq: [(lambda x: fft.fftfreq(5, x[0] + 2), V)],
    fft.rfftfreq: [(lambda x: fft.rfftfreq(4, d=x[0] + 2), V)],
}
if hasattr(np, "matvec"):
    CASES[np.matvec] = [(lambda x: np.matvec(x, x[:, 0]), CUBE)]
    CASES[np.vecmat] = [(lambda x: flat(np.vecmat(z(x[0, :, 0]), x)), CUBE)]
