"""A routine for the derivatives of erfcx, by the same two formulas as their primitive."""

import math

from dispatchad.backends.native.ir import Function, literal
from dispatchad.backends.native.routines import Block
from dispatchad.primitives.special.basic import ROOT_PI

_FAR, _TERMS = 12.0, 20


def _times(f: Function, a: str, b: str) -> str:
    return f.pure(f"fmul double {a}, {b}")


def _times_plus(f: Function, a: str, b: str, term: str) -> str:
    return f.pure(f"fadd double {_times(f, a, b)}, {term}")


def _by_recurrence(f: Function, x: str, erfcx: str, order: int) -> str:
    twice = _times(f, literal(2.0), x)
    before, found = erfcx, _times_plus(f, twice, erfcx, literal(-2 / ROOT_PI))
    for n in range(1, order):
        before, found = found, _times_plus(f, twice, found, _times(f, literal(2.0 * n), before))
    return found


def _by_series(f: Function, x: str, order: int) -> str:
    coefficients = [(-1) ** order * math.factorial(order) / ROOT_PI]
    for k in range(1, _TERMS):
        coefficients.append(-coefficients[-1] * (2 * k + order) * (2 * k + order - 1) / (4 * k))
    inverse = f.pure(f"fdiv double {literal(1.0)}, {x}")
    total = literal(coefficients.pop())
    for coefficient in reversed(coefficients):
        total = _times_plus(f, total, _times(f, inverse, inverse), literal(coefficient))
    for _ in range(order + 1):
        total = _times(f, total, inverse)
    return total


def erfcx_derivative(f: Function, out: Block, operand: Block, erfcx: Block, order: int) -> None:
    x = operand.load()
    out.store(_by_recurrence(f, x, erfcx.load(), order))
    is_far = f.pure(f"fcmp ogt double {x}, {literal(_FAR)}")
    f.lines += [f"br i1 {is_far}, label %far, label %done", "far:"]
    out.store(_by_series(f, x, order))
    f.lines += ["br label %done", "done:"]
