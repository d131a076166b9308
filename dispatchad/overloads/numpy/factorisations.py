"""Eigenvalues, singular values and QR."""

from typing import Any

import numpy as np

from dispatchad.ir import Instruction, Shape, Value
from dispatchad.overloads.numpy.linalg import matrices, square_matrices
from dispatchad.primitives import factorisations, ufuncs
from dispatchad.primitives.arithmetic import imag, real, scale, with_slope_of
from dispatchad.primitives.factorisations import Vectors, adjoint_product, chosen_by
from dispatchad.primitives.indexing import concatenate, part_along
from dispatchad.primitives.layout import broadcast_to, swap_last, zeros
from dispatchad.primitives.linalg import adjoint, matmul
from dispatchad.tracking import TrackedArray, overload, wrap
from dispatchad.tracking.conditions import decide, every
from dispatchad.tracking.exits import no_rule
from dispatchad.tracking.storage import Steps, Storage, follow, take_at

# NumPy does not export the classes of its results.
_EigResult: Any = type(np.linalg.eig(np.eye(1)))
_EighResult: Any = type(np.linalg.eigh(np.eye(1)))
_QRResult: Any = type(np.linalg.qr(np.eye(1)))
_SVDResult: Any = type(np.linalg.svd(np.eye(1)))
# Whether NumPy returns real arrays for a real spectrum.
_NARROWS_EIGENVALUES = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"


class _VectorStorage(Storage):
    """Marks vectors only as they are read, so that those left unread spoil no derivative."""

    __slots__ = ("initial", "vectors")

    def __init__(self, vectors: Vectors) -> None:
        super().__init__(vectors.marked())
        self.initial, self.vectors = self.value, vectors

    def read(self, steps: Steps, shape: Shape) -> Value:
        moves = all(step is take_at or getattr(step, "linear", False) for step, _ in steps)
        if self.value is not self.initial or not moves:
            return super().read(steps, shape)
        undefined = broadcast_to(self.vectors.undefined, self.value.shape)
        return Vectors(follow(self.vectors.unmarked, steps), follow(undefined, steps)).marked()


def wrap_vectors(vectors: Vectors) -> Any:
    if type(vectors.unmarked) is not Instruction:
        return wrap(vectors.unmarked)
    return TrackedArray(_VectorStorage(vectors), (), vectors.unmarked.shape)


@overload(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    values, vectors = factorisations.eigh_factors(square_matrices(a), UPLO.upper() == "L")
    return _EighResult(wrap(values), wrap_vectors(vectors))


overload(np.linalg.eigvalsh)(lambda a, UPLO="L": eigh(a, UPLO)[0])


def is_real(x: Value) -> bool:
    return decide(every(ufuncs.equal(imag(x), 0)))


@overload(np.linalg.eig)
def eig(a: Any) -> Any:
    matrix = square_matrices(a)
    values, vectors = factorisations.eig_factors(matrix)
    if _NARROWS_EIGENVALUES and matrix.dtype.kind == "f" and is_real(values):
        values, vectors = real(values), real(vectors)
    return _EigResult(wrap(values), wrap(vectors))


overload(np.linalg.eigvals)(lambda a: eig(a)[0])


def completed(basis: Value, function: Any, a: Value) -> Value:
    """Orthonormal columns, and the further ones with which `function(a)` makes them square."""
    size, known = basis.shape[-2:]
    if size == known:
        return basis
    square = chosen_by(function, a, shape=(*basis.shape[:-1], size), dtype=basis.dtype)
    rest = part_along(square, -1, range(known, size))
    rejection = rest - matmul(basis, adjoint_product(basis, rest))
    if size - known == 1 and basis.dtype.kind == "f":
        formula = rejection / ufuncs.sqrt(adjoint_product(rejection, rejection))
    else:
        formula = scale(rejection, np.nan)  # any rotation of them would serve as well
    return concatenate([basis, with_slope_of(rest, formula)], -1)


def _all_vectors(vectors: Vectors, function: Any, a: Value) -> Vectors:
    basis, undefined = vectors
    extra = basis.shape[-2] - basis.shape[-1]
    if not extra:
        return vectors
    # The further columns mix with the last one if its value is zero, and then that is marked.
    last = range(basis.shape[-1])[-1:]
    further = broadcast_to(part_along(undefined, -1, last), (*undefined.shape[:-1], extra))
    return Vectors(completed(basis, function, a), concatenate([undefined, further], -1))


def _all_left_vectors(a: Any) -> Any:
    return np.linalg.svd(a).U


def _all_right_vectors(a: Any) -> Any:
    return adjoint(np.linalg.svd(a).Vh)


def _complete_q(a: Any) -> Any:
    return np.linalg.qr(a, "complete").Q


def _hermitian_svd(a: Any, compute_uv: bool) -> Any:
    values, vectors = eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    if not compute_uv:
        return abs(values)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return _SVDResult(u, abs(values), np.where(values[..., None, :] < 0, -u, u).conj().mT)


@overload(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    matrix = matrices(a)
    if not compute_uv:
        return wrap(factorisations.singular_values(matrix))
    s, u, v = factorisations.svd_vectors(matrix)
    if full_matrices:
        u = _all_vectors(u, _all_left_vectors, matrix)
        v = _all_vectors(v, _all_right_vectors, matrix)
    vh = Vectors(adjoint(v.unmarked), swap_last(v.undefined))
    return _SVDResult(wrap_vectors(u), wrap(s), wrap_vectors(vh))


overload(np.linalg.svdvals)(lambda x: svd(x, compute_uv=False))


@overload(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise no_rule(f"np.linalg.qr with mode={mode!r}")
    matrix = matrices(a)
    q, r = factorisations.qr_factors(matrix)
    rows, columns = matrix.shape[-2:]
    if mode == "complete" and rows > columns:
        q = completed(q, _complete_q, matrix)
        r = concatenate([r, zeros((*r.shape[:-2], rows - columns, columns), r.dtype)], -2)
    return wrap(r) if mode == "r" else _QRResult(wrap(q), wrap(r))
