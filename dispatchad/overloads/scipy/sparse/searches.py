"""SciPy's sparse eigensolvers on plain numbers, made to give the same answer every time."""

import copy
import inspect
import warnings
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import linalg

from dispatchad.errors import NoRuleError
from dispatchad.ir import Array
from dispatchad.overloads.scipy.sparse.plain_calls import Arguments, PlainCall
from dispatchad.primitives.sparse_spectra import EigenSearch, Pencil, with_fixed_phases


def seed_in(arguments: Arguments) -> object:
    return arguments.get("random_state") if arguments.get("rng") is None else arguments["rng"]


def _is_seeded(arguments: Arguments) -> bool:
    """Whether SciPy's answer is repeatable, so that its signs should be kept."""
    return any(x is not None for x in (seed_in(arguments), arguments.get("v0"), arguments.get("X")))


def _repeatable(solver: Any, arguments: Arguments) -> Arguments:
    """With a fixed start in place of a random one."""
    fixed, is_unseeded = dict(arguments), seed_in(arguments) is None
    if is_unseeded and "rng" in inspect.signature(solver).parameters:
        fixed.pop("random_state", None)
        fixed["rng"] = 0
    ignores_seed = solver is linalg.eigsh and np.iscomplexobj(fixed["A"])
    takes_start = solver in (linalg.eigsh, linalg.eigs) and fixed.get("v0") is None
    if takes_start and (is_unseeded or ignores_seed):
        fixed["v0"] = np.random.default_rng(0).uniform(-1, 1, fixed["A"].shape[0])
    return fixed


def _matching(wanted: Array, values: Array) -> Array:
    """The order that brings `values` nearest to `wanted`."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    order: Array = linear_sum_assignment(np.abs(np.subtract.outer(wanted, values)) ** 2)[1]
    return order


def _duals(left: Array, weighted: Array) -> Array:
    """The combinations of the columns of `left` that each meet just one column of `weighted`."""
    try:
        return np.linalg.solve(left.T @ weighted, left.T).T
    except np.linalg.LinAlgError:  # a defective value, which has no derivative
        return np.full_like(left, np.nan)


def _check_hermitian(name: str, matrix: Any) -> None:
    eps = np.finfo(np.result_type(matrix.dtype, np.float32)).eps
    matrix = matrix.astype(np.result_type(matrix.dtype, float))
    if abs(matrix - matrix.T.conj()).max() > eps**0.5 * abs(matrix).max():
        raise NoRuleError(
            f"{name} was given a matrix that is not symmetric or Hermitian, so its result has no "
            "derivative. Pass (A + A.T.conj()) / 2, or use eigs"
        )


class HermitianSearch(EigenSearch):
    """`eigsh` or `lobpcg`."""

    def __init__(self, pencil: Pencil, count: int, call: PlainCall) -> None:
        super().__init__(pencil, count)
        self.call = call

    def matrices(self, data: Array) -> tuple[Any, Any]:
        a, m = self.pencil.split(data)
        return self.pencil.a.matrix(np.asarray(a)), self.pencil.m.matrix(np.asarray(m))

    def find(self, data: Array, *settings: Array) -> tuple[Array, Array]:
        given = self.call.arguments(settings)
        values, vectors = self.pairs(_repeatable(self.call.solver, given))
        return values, with_fixed_phases(vectors.astype(data.dtype), _is_seeded(given))

    def find_left(self, values: Array, right: Array, data: Array, *settings: Array) -> Array:
        # For a complex matrix ARPACK does not make the vectors of a repeated value orthogonal.
        return _duals(right.conj(), self.matrices(data)[1] @ right)

    def pairs(self, arguments: Arguments) -> tuple[Array, Array]:
        for name in ("A", "B" if self.call.solver is linalg.lobpcg else "M"):
            if arguments.get(name) is not None:
                _check_hermitian(self.call.solver.__name__, arguments[name])
        return self.in_order(arguments)

    def in_order(self, arguments: Arguments) -> tuple[Array, Array]:
        solver = self.call.solver
        if arguments.get("return_eigenvectors", True):
            values, vectors = solver(**arguments)
            return values, vectors
        if self.count == 1:
            values, vectors = solver(**arguments | {"return_eigenvectors": True})
            return values, vectors
        # ARPACK orders the values differently when it is asked for no vectors.
        spare = {"rng": copy.deepcopy(arguments["rng"])} if "rng" in arguments else {}
        values = solver(**arguments)
        others, vectors = solver(**arguments | spare | {"return_eigenvectors": True})
        return values, vectors[:, _matching(values, others)]


class SingularSearch(HermitianSearch):
    """`svds`. Its pairs are those of `[[0, A], [Aᴴ, 0]]`, whose vectors are `u` on top of `v`."""

    def pairs(self, arguments: Arguments) -> tuple[Array, Array]:
        u, s, vh = linalg.svds(**arguments | {"return_singular_vectors": True})
        return s, np.concatenate([u, vh.T.conj()])


class GeneralSearch(HermitianSearch):
    """`eigs`."""

    def pairs(self, arguments: Arguments) -> tuple[Array, Array]:
        return self.in_order(arguments)

    def find_left(self, values: Array, right: Array, data: Array, *settings: Array) -> Array:
        (a, m), arguments = self.matrices(data), self.call.arguments(settings)
        weighted, eps = m @ right, np.finfo(data.dtype).eps
        # Without a shift nothing was factorised, and perhaps nothing can be.
        if arguments.get("sigma") is None and (found := _of_transpose(arguments)) is not None:
            left = _duals(found, weighted)
            errors = np.linalg.norm(a.T @ left - (m.T @ left) * values, axis=0)
            sizes = np.linalg.norm(abs(a).T @ np.abs(left), axis=0)
            if (errors <= max(eps**0.75, 10 * arguments.get("tol", 0)) * sizes).all():
                return left
        columns = [_inverse_iteration(a, m, *pair) for pair in zip(values, right.T, strict=True)]
        return _duals(np.stack(columns, -1).astype(data.dtype), weighted)


def _of_transpose(arguments: Arguments) -> Array | None:
    """The vectors that `eigs` finds for the transposed problem. They may be of other values."""
    flipped = {name: arguments[name].T for name in ("A", "M") if arguments.get(name) is not None}
    same = {
        name: arguments[name]
        for name in ("k", "which", "ncv", "maxiter", "tol")
        if name in arguments
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # the first call has given them
            vectors: Array = linalg.eigs(**_repeatable(linalg.eigs, flipped | same))[1]
    except linalg.ArpackError:
        return None
    return vectors


def _inverse_iteration(a: Any, m: Any, value: complex, right: Array) -> Array:
    """A left vector for a known value."""
    if not (value.imag or right.imag.any() or a.data.imag.any() or m.data.imag.any()):
        a, m, value, right = a.real, m.real, value.real, right.real  # real factors cost less
    size = np.abs(right) @ (abs(a) @ np.abs(right)) / abs(np.vdot(right, m @ right))
    # Slightly off the value, so that the matrix is not exactly singular.
    shift = value + 16 * np.finfo(right.dtype).eps * (max(size, abs(value)) or 1)
    try:
        factors = linalg.splu(scipy.sparse.csc_array(a - shift * m))
    except RuntimeError:
        return np.full_like(right, np.nan)
    left = right.conj()
    for _ in range(4):
        left = factors.solve(m.T @ left, "T")
        left /= np.abs(left).max()
    return left
