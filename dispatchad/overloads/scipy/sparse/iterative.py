"""Iterative solvers of linear systems: SciPy's value, with the derivative of the exact solution.

The derivative of the iterations converges later than they do, and not at all if none is needed.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import linalg

from dispatchad.errors import NoRuleError
from dispatchad.ir import Array, DType, refuse
from dispatchad.ir.instruction import concrete
from dispatchad.overloads.numpy.support import times, with_value, without_slope
from dispatchad.overloads.scipy.sparse.arithmetic import apply_entries, dense_operand
from dispatchad.overloads.scipy.sparse.entries import Entries, joined
from dispatchad.overloads.scipy.sparse.plain_calls import (
    Arguments,
    PlainCall,
    Solver,
    entries_in,
    identity,
    is_operator,
    operator_refused,
    pattern_of,
    solver_overload,
    taken_apart,
)
from dispatchad.primitives.arithmetic import real_dtype
from dispatchad.primitives.factorisations import as_column, chosen_by
from dispatchad.primitives.krylov import krylov_solve
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import call_numerical
from dispatchad.tracking import plain, strong_operand, wrap
from dispatchad.tracking.conditions import use_once, warn_about
from dispatchad.tracking.exits import ACTIVE, reaches_active, status
from dispatchad.tracking.values import common_dtype

# A recording can follow the source of these. The others call compiled code.
_TRACEABLE = (
    linalg.cg,
    linalg.bicg,
    linalg.bicgstab,
    linalg.cgs,
    linalg.minres,
    linalg.qmr,
    linalg.tfqmr,
    linalg.lsqr,
    linalg.lsmr,
)
_LEAST_SQUARES = (linalg.lsqr, linalg.lsmr)
_PRECONDITIONERS = ("M", "M1", "M2")
# The solver calls these arguments or writes to them, which a replay would not.
_WITH_EFFECTS = ("callback", "outer_v", "CU")


def _numbers(x: Any) -> Array:
    return np.array(concrete(strong_operand(x)))


def _has_converged(solver: Solver, code: Any) -> bool:
    return bool((code != 3) & (code < 6) if solver in _LEAST_SQUARES else code == 0)


def _warn_unconverged(solver: Solver) -> None:
    meaning = "the iterations that it made" if solver in _TRACEABLE else "the exact solution"
    warn_about(solver.__name__, f"has not converged, and the derivative is that of {meaning}")


def _start(arguments: Arguments) -> Any:
    x0 = arguments.get("x0")
    return 0 if x0 is None or isinstance(x0, str) else dense_operand(x0).ravel()


def _through_iterations(solver: Solver, arguments: Arguments) -> Any:
    """For a `LinearOperator`, whose entries cannot be read."""
    if solver not in _TRACEABLE:
        raise operator_refused(solver)
    start = _numbers(_start(arguments))
    results = call_numerical(solver, **arguments)
    found = _numbers(results[0])
    if not _has_converged(solver, results[1]):
        _warn_unconverged(solver)
    elif not found.any() or (found == start).all():
        warn_about(
            solver.__name__,
            "made no iteration to differentiate, so its derivative is wrong. "
            "Pass a sparse or dense matrix in place of the LinearOperator",
        )
    return results


def _on_numbers(operator: Any) -> Any:
    """A preconditioner that reads tracked values, as one that gives plain numbers."""

    def product(name: str) -> Callable[[Array], Array]:
        return lambda x: _numbers(see(getattr(operator, name))(x.copy()))

    return linalg.LinearOperator(
        operator.shape, product("matvec"), product("rmatvec"), dtype=operator.dtype
    )


def _packed(*operands: Array, call: PlainCall) -> Array:
    return np.concatenate([np.ravel(x) for x in call.solver(**call.arguments(operands))])


def _replayed(solver: Solver, arguments: Arguments, size: int, dtype: DType) -> tuple[Any, ...]:
    """SciPy's results, from a call that the tape makes again."""
    call, operands = taken_apart(solver, arguments)
    scalars = {linalg.lsqr: 8, linalg.lsmr: 7}.get(solver, 1)
    length = size + scalars + (size if solver is linalg.lsqr else 0)
    wide = np.result_type(dtype, float)
    packed = wrap(chosen_by(_packed, *operands, shape=(length,), dtype=wide, call=call))
    x, rest = packed[:size].astype(dtype), np.real(packed[size:])
    counts = [rest[i].astype(int) for i in range(min(scalars, 2))]
    variances = [rest[scalars:]] if solver is linalg.lsqr else []
    return x, *counts, *(rest[i] for i in range(2, scalars)), *variances


def _results(solver: Solver, arguments: Arguments, size: int, dtype: DType) -> tuple[Any, ...]:
    """What SciPy returns, whatever its derivative."""
    operators = {name: x for name in _PRECONDITIONERS if is_operator(x := arguments.get(name))}
    tracked = {name: x for name, x in operators.items() if reaches_active(x)}
    if not tracked and all(arguments.get(name) is None for name in _WITH_EFFECTS):
        return _replayed(solver, arguments, size, dtype)
    if solver in _TRACEABLE:
        return tuple(call_numerical(solver, **arguments))
    use_once()
    effects = {name: arguments[name] for name in _WITH_EFFECTS if name in arguments}
    if effects.get("callback") is not None:
        effects["callback"] = see(effects["callback"])
    effects |= {name: _on_numbers(x) for name, x in tracked.items()}
    call, operands = taken_apart(solver, arguments | dict.fromkeys(effects))
    return tuple(solver(**call.arguments([concrete(x) for x in operands]) | effects))


def _solution(matrix: Entries, b: Any) -> Any:
    data, right = common_dtype([strong_operand(matrix.data), strong_operand(b)])
    solve = functools.partial(krylov_solve, pattern=pattern_of(matrix), transposed=False)
    return wrap(solve(data, as_column(right)))[:, 0]


def _problem(arguments: Arguments) -> tuple[Entries, Any, DType]:
    """`A`, `b`, and the dtype of the solution."""
    a, b = entries_in(arguments["A"]), dense_operand(arguments["b"])
    if b.shape not in ((a.shape[0],), (a.shape[0], 1)):
        raise ValueError(f"shapes of A {a.shape} and b {b.shape} are incompatible")
    dtypes = [x.dtype if x.dtype.kind in "fc" else np.dtype(float) for x in (a.data, b)]
    dtype = np.result_type(*dtypes, np.float32)
    return a, b.ravel().astype(dtype), dtype


@solver_overload(*(one for one in _TRACEABLE if one not in _LEAST_SQUARES))
@solver_overload(linalg.gmres, linalg.lgmres, linalg.gcrotmk)
def _square(solver: Solver, arguments: Arguments) -> Any:
    if is_operator(arguments["A"]):
        return _through_iterations(solver, arguments)
    a, b, dtype = _problem(arguments)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"expected square matrix, but got shape={a.shape}")
    x, info = _results(solver, arguments, len(b), dtype)
    if _has_converged(solver, info):
        info = 0
    elif status((a.data, b, arguments.get("shift"), arguments.get("x0"))) is not ACTIVE:
        return x, int(info)
    else:
        _warn_unconverged(solver)
        if solver in _TRACEABLE:
            is_traced = reaches_active(x)
            return (x, info) if is_traced else call_numerical(solver, **arguments)
        info = int(info)
    if "shift" in arguments:
        unit = identity(len(b), dtype)
        a = joined([a, unit._replace(data=unit.data * -arguments["shift"])])
    return with_value(x, _solution(a, b).astype(x.dtype)), info


def _least_squares_solution(a: Entries, b: Any, damp: Any) -> Any:
    """From `[[s I, T], [Tᴴ, -damp² I / s]]`, where `T` is `A` or `Aᴴ`, whichever is not wide."""
    is_wide = a.shape[0] < a.shape[1]
    tall = a.adjoint() if is_wide else a
    (height, width), size = tall.shape, sum(a.shape)
    largest = np.max(np.abs(without_slope(a.data)), initial=0)
    scale = np.where(largest > 0, largest, 1).astype(real_dtype(b.dtype))
    diagonal = np.concatenate([np.full(height, 1) * scale, np.full(width, -1) * damp**2 / scale])
    corner = Entries(tall.data, tall.rows, tall.columns.astype(np.intp) + height, (size, size))
    system = joined([identity(size, b.dtype)._replace(data=diagonal), corner, corner.adjoint()])
    blank = np.zeros(a.shape[1], b.dtype)
    both = _solution(system, np.concatenate([blank, b] if is_wide else [b, blank]))
    return both[:height] if is_wide else both[height:]


@solver_overload(*_LEAST_SQUARES)
def _least_squares(solver: Solver, arguments: Arguments) -> Any:
    if is_operator(arguments["A"]):
        return _through_iterations(solver, arguments)
    a, b, dtype = _problem(arguments)
    found, reason, count, *estimates = _replayed(
        solver, arguments, a.shape[1], np.result_type(dtype, float)
    )
    if not _has_converged(solver, reason):
        _warn_unconverged(solver)
        return call_numerical(solver, **arguments)
    # SciPy damps, or makes least, the step from the start.
    start, damp = _start(arguments) + np.zeros(a.shape[1], dtype), arguments.get("damp", 0.0)
    step = _least_squares_solution(a, b - apply_entries(a, start), damp)
    x = start + step
    residual = b - apply_entries(a, x)
    damped = np.linalg.norm(np.concatenate([residual, damp * step]))
    unknown = times(np.nan, np.real(np.sum(x)))  # the estimates that only the iterations define
    if solver is linalg.lsqr:
        formulas = [
            np.linalg.norm(residual),
            damped,
            *[unknown] * 3,
            np.linalg.norm(step),
            unknown + np.zeros(len(x)),
        ]
    else:
        formulas = [damped, *[unknown] * 3, np.linalg.norm(x)]
    pairs = zip([found, *estimates], [x, *formulas], strict=True)
    found, *estimates = (with_value(value, exact.astype(value.dtype)) for value, exact in pairs)
    return found, reason, count, *estimates


@solver_overload(linalg.spilu)
def _spilu(solver: Solver, arguments: Arguments) -> Any:
    entries = entries_in(arguments["A"])
    if status(entries.data) is ACTIVE:
        raise refuse(
            NoRuleError(
                "spilu has no derivative rule. A preconditioner needs none, so build its matrix "
                "from `ad.value(v)`"
            )
        )
    matrix = pattern_of(entries).matrix(plain(entries.data)).tocsc()
    return solver(**plain(arguments | {"A": None}) | {"A": matrix})
