"""The exponential, logarithm and powers of a matrix."""

import functools
from typing import Any

import numpy as np
import scipy.linalg

from dispatchad.overloads.scipy.linalg.arguments import square
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.matrix_functions import frechet, matrix_function
from dispatchad.tracking import overload, wrap
from dispatchad.tracking.exits import PLAIN, status
from dispatchad.tracking.values import common_dtype


@overload(scipy.linalg.expm)
def expm(A: Any) -> Any:
    return wrap(matrix_function(square(A, False), name="expm"))


@overload(scipy.linalg.expm_frechet)
def expm_frechet(
    A: Any, E: Any, method: Any = None, compute_expm: bool = True, check_finite: bool = True
) -> Any:
    operands = common_dtype([square(A, check_finite), square(E, check_finite)])
    derivative = wrap(frechet(*operands, name="expm"))
    return (expm(A), derivative) if compute_expm else derivative


def _principal(name: str, a: Any) -> Any:
    """A function that may be complex for a real matrix."""
    matrix = square(a, name == "logm")
    complex_dtype = np.result_type(matrix.dtype, np.complex64)
    result = wrap(matrix_function(cast(matrix, complex_dtype), name=name))
    if matrix.dtype.kind == "c":
        return result
    noise = 1e3 * np.finfo(matrix.dtype).eps * (1 + np.max(abs(result), initial=0))
    return result if np.any(abs(result.imag) > noise) else result.real.copy()


@overload(scipy.linalg.sqrtm)
def sqrtm(A: Any, disp: bool = True, blocksize: Any = None) -> Any:
    root = _principal("sqrtm", A)
    return root if disp else (root, np.linalg.norm(root @ root - A) ** 2 / np.linalg.norm(A))


@overload(scipy.linalg.logm)
def logm(A: Any, disp: bool = True) -> Any:
    log = _principal("logm", A)
    return log if disp else (log, np.linalg.norm(expm(log) - A, 1) / np.linalg.norm(A, 1))


@overload(scipy.linalg.fractional_matrix_power)
def fractional_matrix_power(A: Any, t: Any) -> Any:
    if status(t) is PLAIN and t == int(t):
        return np.linalg.matrix_power(wrap(square(A)), int(t))
    return expm(t * logm(A))


def _exponential_part(sign: int, unit: complex, /, A: Any) -> Any:
    """The even or odd part of `expm(unit * A)`."""
    matrix = wrap(square(A, False))
    part = (expm(unit * matrix) + sign * expm(-unit * matrix)) / (2 if sign > 0 else 2 * unit)
    return part.real.copy() if matrix.dtype.kind == "f" else part


for _even, _odd, _ratio, _unit in [
    (scipy.linalg.cosm, scipy.linalg.sinm, scipy.linalg.tanm, 1j),
    (scipy.linalg.coshm, scipy.linalg.sinhm, scipy.linalg.tanhm, 1),
]:
    overload(_even)(functools.partial(_exponential_part, 1, _unit))
    overload(_odd)(functools.partial(_exponential_part, -1, _unit))
    overload(_ratio)(
        lambda A, _unit=_unit: np.linalg.solve(*(_exponential_part(s, _unit, A) for s in (1, -1)))
    )
