"""Checking a function's derivatives against finite differences."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dispatchad.api import operators
from dispatchad.api.compiled import CompiledTape, compile
from dispatchad.api.tapes import HessianTape, JacobianTape, RecordedTape
from dispatchad.backends import available_backends
from dispatchad.errors import BackendError, InputError
from dispatchad.ir import Array
from dispatchad.rewriting import see
from dispatchad.runtime.inputs import read_args, read_output
from dispatchad.structures import flatten
from dispatchad.tracking import wrap


def _differences(f: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """The Jacobian by central differences, and how much a longer step changes it."""
    steps = np.finfo(x.dtype).eps ** (1 / 3) * np.where(x == 0, 1, np.clip(abs(x), 1e-3, None))
    short, long = (
        np.stack(
            [(f(x + h) - f(x - h)) / (2 * h.sum()) for h in np.diag(k * steps).astype(x.dtype)], -1
        )
        for k in (1, 2)
    )
    return short, abs(long - short)


def _compare(what: str, found: Array, differences: tuple[Array, Array], precision: float) -> None:
    expected, uncertainty = differences
    allowed = (
        precision * (abs(expected) + abs(expected).max(initial=0) / 100 + 1e-3) + 4 * uncertainty
    )
    excess = np.nan_to_num(abs(found - expected) / allowed, nan=np.inf)
    if excess.max(initial=0) > 1:
        worst = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        raise AssertionError(
            f"{what} is wrong: its worst entry, {worst}, is {found[worst]:.8g}, but finite "
            f"differences give {expected[worst]:.8g}"
        )


def _compiled(tape: RecordedTape) -> Iterator[tuple[str, CompiledTape]]:
    for name in available_backends():
        try:
            yield name, compile(tape, name)
        except BackendError:  # it fails to import, or lacks this dtype
            continue


def _parts(vector: Any) -> Any:
    return np.concatenate([vector.real, vector.imag]) if vector.dtype.kind == "c" else vector


def _flatten_to_reals(x: object) -> tuple[Array, Callable[[Any], Any]]:
    vector, rebuild = flatten(x)
    if vector.dtype.kind != "c":
        return vector, rebuild
    return _parts(vector), lambda parts: rebuild(parts[: len(vector)] + 1j * parts[len(vector) :])


def check_derivatives(
    f: Callable[..., Any], x: object, order: int = 2, *, args: object = None
) -> None:
    """Raise AssertionError, with the worst entry, unless each mode and back end is right.

    The reference is central differences at `x`. `order` is 1 for the Jacobian alone, or 2 for
    second derivatives too. A complex vector counts as its real parts, then its imaginary parts.
    """
    if not callable(f):
        raise InputError(f"check_derivatives(f, x) needs a function first, not {type(f).__name__}")
    if order not in (1, 2):
        raise InputError(f"order must be 1 or 2, not {order!r}")
    point, rebuild = _flatten_to_reals(x)
    precision = 3 * np.finfo(point.dtype).eps ** (1 / 3)

    def flat(vector: Any) -> Any:
        given = rebuild(vector) if type(x) is tuple else (rebuild(vector),)
        return _parts(np.ravel(wrap(read_output(see(f)(*given, *read_args(args))))))

    expected = _differences(flat, point)
    rows, columns = (np.eye(size) for size in expected[0].shape)
    pulled = np.array([operators.vjp(flat, point, w)[1] for w in rows])
    _compare("the Jacobian in reverse mode", pulled, expected, precision)
    pushed = np.stack([operators.jvp(flat, point, v)[1] for v in columns], -1)
    _compare("the Jacobian in forward mode", pushed, expected, precision)
    for name, tape in _compiled(JacobianTape(flat, point)):
        _compare(f"the Jacobian on {name}", operators.jacobian(tape, point), expected, precision)
    if order == 2:
        _check_hessian(flat, point, 1 / (1 + np.arange(len(rows))), precision)


def _check_hessian(f: Callable[[Any], Any], point: Array, weights: Array, precision: float) -> None:
    def total(vector: Any) -> Any:
        return np.sum(weights * f(vector))

    expected = _differences(lambda vector: operators.gradient(total, vector), point)
    _compare("the Hessian", operators.hessian(total, point), expected, precision)
    for name, tape in _compiled(HessianTape(total, point)):
        _compare(f"the Hessian on {name}", operators.hessian(tape, point), expected, precision)
