"""A few eigenvalues or singular values of a sparse matrix, with their vectors."""

from typing import Any

import numpy as np
from scipy.sparse import linalg

from dispatchad.errors import NoRuleError
from dispatchad.ir import DType
from dispatchad.overloads.numpy.support import demand, without_slope
from dispatchad.overloads.scipy.sparse.arithmetic import apply_entries
from dispatchad.overloads.scipy.sparse.entries import Entries, is_sparse, joined, merged
from dispatchad.overloads.scipy.sparse.plain_calls import (
    Arguments,
    Solver,
    entries_in,
    identity,
    is_operator,
    operator_refused,
    pattern_of,
    solver_overload,
    taken_apart,
)
from dispatchad.overloads.scipy.sparse.searches import (
    GeneralSearch,
    HermitianSearch,
    SingularSearch,
    seed_in,
)
from dispatchad.primitives.arithmetic import cast, complex_dtype
from dispatchad.primitives.sparse_spectra import Pencil, sparse_eigenvalues, sparse_eigenvectors
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import call_numerical
from dispatchad.tracking import plain, strong_operand, wrap
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.exits import ACTIVE, no_rule, reaches_active, status
from dispatchad.tracking.rng_tracking import GENERATORS

# The relative residual that a user's inverse may leave.
_INVERSE_ERROR = 1e-3


def _hermitian_part(entries: Entries) -> Entries:
    """The same matrix, whose every change is Hermitian too. The solvers know of no other."""
    both = merged(joined([entries, entries.adjoint()]))
    return both._replace(data=both.data / 2)


def _dtype_for(*matrices: Entries) -> DType:
    dtype = matrices[0].data.dtype if matrices[0].data.dtype.kind in "fc" else np.dtype(float)
    is_complex = any(one.data.dtype.kind == "c" for one in matrices)
    return np.result_type(dtype, np.complex64 if is_complex else np.float32)


def _matrices(solver: Solver, arguments: Arguments, mass: str) -> tuple[Entries, Entries]:
    """`A`, and the argument named `mass` or else the identity."""
    if is_operator(arguments["A"]) or is_operator(arguments.get(mass)):
        raise operator_refused(solver)
    a = entries_in(arguments["A"])
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"expected square matrix (shape={a.shape})")
    if arguments.get(mass) is None:
        return a, identity(a.shape[0], _dtype_for(a))
    m = entries_in(arguments[mass])
    if m.shape != a.shape:
        raise ValueError(f"wrong {mass} dimensions {m.shape}, should be {a.shape}")
    return a, m


def _pairs(
    kind: type[HermitianSearch],
    solver: Solver,
    arguments: Arguments,
    matrices: tuple[Entries, Entries],
    count: int,
) -> tuple[Any, Any]:
    """The values and vectors that `solver` finds, as solutions of the problem of `matrices`."""
    if isinstance(seed_in(arguments), GENERATORS):
        use_once()  # each call draws from it
    dtype, is_hermitian = _dtype_for(*matrices), kind is not GeneralSearch
    dtype = dtype if is_hermitian else complex_dtype(dtype)
    pencil = Pencil(
        pattern_of(matrices[0]),
        pattern_of(matrices[1]),
        is_symmetric=dtype.kind == "f",
        is_scaled_by_a=arguments.get("mode") == "buckling" and arguments.get("sigma") is not None,
    )
    data = cast(strong_operand(np.concatenate([one.data for one in matrices])), dtype)
    call, settings = taken_apart(solver, arguments)
    search = kind(pencil, count, call)
    values = wrap(sparse_eigenvalues(data, *settings, search=search))
    vectors = wrap(sparse_eigenvectors(data, *settings, search=search, side="right"))
    return np.real(values) if is_hermitian else values, vectors


def _check_inverse(name: str, inverse: Any, a: Entries, m: Entries, shift: Any) -> None:
    """Raise unless `inverse` undoes `M`, or with a shift `A - shift M`."""
    if reaches_active(inverse) and status((a.data, m.data)) is not ACTIVE:
        raise no_rule(f"an {name} that is tracked where the matrices are not")
    probe = np.random.default_rng(0).normal(size=a.shape[0]).astype(_dtype_for(a))
    x = (
        see(inverse.matvec)(probe)
        if is_operator(inverse)
        else apply_entries(entries_in(inverse), probe)
    )
    image = apply_entries(m, x)
    image = image if shift is None else apply_entries(a, x) - shift * image
    error = np.linalg.norm(without_slope(image) - probe) / np.linalg.norm(probe)
    message = f"{name} is not the inverse that the matrices call for, so there is no derivative"
    demand(error < _INVERSE_ERROR, NoRuleError(message))


def _without_inverses(arguments: Arguments, a: Entries, m: Entries) -> Arguments:
    """A tape cannot hold the user's own inverse, so once that is checked SciPy makes its own."""
    shift = arguments.get("sigma")
    name = "Minv" if shift is None else "OPinv"
    if arguments.get(name) is None or (shift is None and arguments.get("M") is None):
        return arguments
    _check_inverse(name, arguments[name], a, m, shift)
    return arguments | {name: None}


@solver_overload(linalg.eigsh, linalg.eigs)
def _arpack(solver: Solver, arguments: Arguments) -> Any:
    (a, m), count = _matrices(solver, arguments, "M"), int(plain(arguments.get("k", 6)))
    is_lanczos = solver is linalg.eigsh and a.data.dtype.kind != "c"
    if count >= a.shape[0] - (not is_lanczos) and not is_sparse(arguments["A"]):
        return call_numerical(solver, **arguments)  # SciPy hands it to a dense solver
    if count <= 0:
        raise ValueError("k must be greater than 0.")
    arguments = _without_inverses(arguments, a, m) | {"k": count}
    if solver is linalg.eigs:
        values, vectors = _pairs(GeneralSearch, solver, arguments, (a, m), count)
    else:
        matrices = _hermitian_part(a), _hermitian_part(m)
        values, vectors = _pairs(HermitianSearch, solver, arguments, matrices, count)
    return (values, vectors) if arguments.get("return_eigenvectors", True) else values


@solver_overload(linalg.lobpcg)
def _lobpcg(solver: Solver, arguments: Arguments) -> Any:
    for name in ("Y", "retLambdaHistory", "retResidualNormsHistory"):
        if arguments.get(name) is not None and arguments[name] is not False:
            raise no_rule(f"lobpcg with {name}")
    if is_operator(arguments.get("M")) and reaches_active(arguments["M"]):
        raise operator_refused(solver)
    a, m = map(_hermitian_part, _matrices(solver, arguments, "B"))
    return _pairs(HermitianSearch, solver, arguments, (a, m), np.shape(arguments["X"])[-1])


@solver_overload(linalg.svds)
def _svds(solver: Solver, arguments: Arguments) -> Any:
    if is_operator(arguments["A"]):
        raise operator_refused(solver)
    a, count = entries_in(arguments["A"]), int(plain(arguments.get("k", 6)))
    wanted = arguments.get("return_singular_vectors", True)
    if wanted not in (True, False, "u", "vh") or count <= 0:
        raise ValueError("`k` must be positive, and `return_singular_vectors` a bool, 'u' or 'vh'")
    height, size = a.shape[0], sum(a.shape)
    corner = Entries(a.data, a.rows, a.columns.astype(np.intp) + height, (size, size))
    matrices = joined([corner, corner.adjoint()]), identity(size, _dtype_for(a))
    values, vectors = _pairs(SingularSearch, solver, arguments | {"k": count}, matrices, count)
    if not wanted:
        return values
    u, vh = vectors[:height], np.conj(vectors[height:]).T
    return None if wanted == "vh" else u, values, None if wanted == "u" else vh
