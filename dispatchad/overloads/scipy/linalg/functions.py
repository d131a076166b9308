"""The exponential, logarithm and powers of a matrix."""

import cmath
import functools
from typing import Any

import numpy as np
import scipy.linalg

from dispatchad.ir import Value
from dispatchad.overloads.numpy.support import demand
from dispatchad.overloads.scipy.linalg import systems
from dispatchad.overloads.scipy.linalg.arguments import square
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.factorisations import chosen_by
from dispatchad.primitives.matrix_functions import frechet, matrix_function
from dispatchad.tracking import overload, wrap
from dispatchad.tracking.exits import PLAIN, no_rule, status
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


def _holds(test: Any, matrix: Value) -> bool:
    return bool(wrap(chosen_by(test, matrix, shape=(), dtype=bool)))


def _has_negative_eigenvalue(a: Any) -> bool:
    values = np.linalg.eigvals(np.where(np.isfinite(a).all(), a, 0))
    noise = a.shape[-1] * np.finfo(a.dtype).eps * np.abs(values).max(-1, keepdims=True, initial=0)
    return bool(np.any((values.imag == 0) & (values.real < -noise)))


def _has_zero_eigenvalue(a: Any) -> bool:
    sizes = np.abs(np.linalg.eigvals(a))
    return bool(np.any(sizes <= np.finfo(a.dtype).eps * sizes.max(-1, keepdims=True, initial=0)))


def _from_above(name: str, matrix: Value) -> Any:
    """With the spectrum turned a little, as rounding could put a negative value below the cut."""
    angle = 1j * float(np.finfo(matrix.dtype).eps) ** (1 / 3)
    turned = wrap(matrix_function(matrix * cmath.exp(-angle), name=name))
    if name == "sqrtm":
        return turned * cmath.exp(angle / 2)
    return turned + angle * np.eye(matrix.shape[-1], dtype=matrix.dtype)


def _principal(name: str, a: Any) -> Any:
    """A function that may be complex for a real matrix."""
    matrix = square(a, name == "logm")
    complex_dtype = np.result_type(matrix.dtype, np.complex64)
    if matrix.dtype.kind == "f" and _holds(_has_negative_eigenvalue, matrix):
        return _from_above(name, cast(matrix, complex_dtype))
    result = wrap(matrix_function(cast(matrix, complex_dtype), name=name))
    return result if matrix.dtype.kind == "c" else result.real.copy()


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
        return np.linalg.matrix_power(wrap(square(A, False)), int(t))
    if _holds(_has_zero_eigenvalue, square(A)):
        raise no_rule("scipy.linalg.fractional_matrix_power of a singular matrix")
    demand(np.isfinite(t), ValueError("the power must be finite"))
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
        lambda A, _unit=_unit: systems.solve(*(_exponential_part(s, _unit, A) for s in (1, -1)))
    )
