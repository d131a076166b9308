"""The steps that native code leaves to NumPy and SciPy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dispatchad.backends.lowering.buffers import Buffer, View
from dispatchad.backends.lowering.steps import Step
from dispatchad.backends.numpy.forms import bind
from dispatchad.ir import Array
from dispatchad.primitives import linalg

_Routine: TypeAlias = Callable[..., tuple[Any, ...]]  # it gives arrays, then a status
_BY_LAPACK = (linalg.cholesky, linalg.solve, linalg.solve_triangular, linalg.inverse_from_factor)


def _lapack(name: str, like: Array) -> _Routine:
    from scipy.linalg import get_lapack_funcs

    routine: _Routine = get_lapack_funcs(name, (like,))
    return routine


class _Factorisations:
    """LAPACK for single matrices. It is SciPy's, as the BLAS is: two thread pools would fight.

    A system and its transpose, which the reverse sweep solves, share one factorisation.
    """

    def __init__(self, workspace: Array) -> None:
        self._workspace = workspace
        self._shared: dict[View, list[Array]] = {}

    def bind(self, step: Step) -> Callable[[], object] | None:
        views = [x for x in (step.out, *step.operands) if type(x) is View]  # none is a scalar
        if any(len(x.shape) != 2 or 0 in x.shape or x.dtype.char not in "fd" for x in views):
            return None
        arrays = [x.array(self._workspace) for x in views]
        if step.primitive is linalg.cholesky:
            return functools.partial(_cholesky, _lapack("potrf", arrays[0]), *arrays)
        if step.primitive is linalg.inverse_from_factor:
            return functools.partial(_inverse, _lapack("potri", arrays[0]), *arrays)
        if step.primitive is linalg.solve_triangular:
            return functools.partial(
                _triangular, _lapack("trtrs", arrays[0]), *arrays, **step.params
            )
        return self._solve(views[1], *arrays) if step.primitive is linalg.solve else None

    def _solve(self, matrix: View, out: Array, a: Array, b: Array) -> Callable[[], None]:
        is_transposed = matrix.permuted((1, 0)) in self._shared
        key = matrix.permuted((1, 0)) if is_transposed else matrix
        factor = None if key in self._shared else _lapack("getrf", a)
        factors, substitute = self._shared.setdefault(key, []), _lapack("getrs", a)

        def solve() -> None:
            if factor is not None:
                *factors[:], info = factor(a)
                _check(info)
            out[...] = substitute(*factors, b, trans=int(is_transposed))[0]

        return solve

    def overwritten(self, view: View) -> None:
        self._shared = {
            key: item for key, item in self._shared.items() if key.buffer is not view.buffer
        }


def _check(info: int) -> None:
    if info:
        raise np.linalg.LinAlgError


def _cholesky(routine: _Routine, out: Array, a: Array) -> None:
    upper, info = routine(a.T, lower=False, clean=True)  # LAPACK sees C order as the transpose
    _check(info)
    out[...] = upper.T


def _inverse(routine: _Routine, out: Array, factor: Array) -> None:
    half, info = routine(factor.T, lower=False)
    _check(info)
    out[...] = np.where(np.tri(len(out), dtype=bool), half.T, half)


def _triangular(routine: _Routine, out: Array, a: Array, b: Array, *, lower: bool) -> None:
    flipped = a.flags.c_contiguous
    out[...], info = routine(a.T if flipped else a, b, lower=lower != flipped, trans=int(flipped))
    _check(info)


def _reporting(call: Callable[[], object]) -> bool:
    try:
        with np.errstate(all="ignore"):
            call()
    except MemoryError:
        raise
    except Exception:  # it counts as a failed guard, and the caller records again
        return False
    return True


def bind_all(
    steps: Sequence[Step], workspace: Array, updated: set[Buffer]
) -> list[Callable[[], bool]]:
    """A call for each step. `updated` buffers hold different matrices at different times."""
    lapack = _Factorisations(workspace)
    calls: list[Callable[[], bool]] = []
    for step in steps:
        is_linalg = step.primitive in _BY_LAPACK
        call = (lapack.bind(step) if is_linalg else None) or bind(step, workspace)
        calls.append(functools.partial(_reporting, call))
        if is_linalg and type(matrix := step.operands[0]) is View and matrix.buffer in updated:
            lapack.overwritten(matrix)
    return calls
