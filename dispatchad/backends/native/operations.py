"""The IR for each elementwise primitive. No fast-math, and no fused multiply-add."""

import math
from collections.abc import Callable

import numpy as np

from dispatchad.backends.native import integer_math
from dispatchad.backends.native.ir import Function, literal

Emit = Callable[..., str]
_ZERO, _ONE, _INF = literal(0.0), literal(1.0), literal(float("inf"))
_ORDERINGS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_FROM_LIBM = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"hypot": "hypot", "fmod": "fmod", "power": "pow"},
}
# The operations that call a function for each element.
CALLS = frozenset({*_FROM_LIBM, "remainder", "floor_divide"})


def _instruction(opcode: str) -> Emit:
    return lambda f, kind, a, b: f.pure(f"{opcode} {kind} {a}, {b}")


def _intrinsic(name: str) -> Emit:
    return lambda f, kind, *operands: f.intrinsic(name, kind, *operands)


def _libm(name: str) -> Emit:
    return lambda f, kind, *operands: f.call(
        name + ("f" if kind == "float" else ""), kind, *operands
    )


def _scale(f: Function, kind: str, a: str, b: str) -> str:
    if a == _ZERO or b == _ZERO:
        return _ZERO
    zeros = [f.pure(f"fcmp oeq {kind} {x}, {_ZERO}") for x in (a, b)]
    return f.select(f.pure(f"or i1 {zeros[0]}, {zeros[1]}"), kind, _ZERO, _multiply(f, kind, a, b))


def _multiply(f: Function, kind: str, a: str, b: str) -> str:
    return b if a == _ONE else a if b == _ONE else f.pure(f"fmul {kind} {a}, {b}")


def _relaxed_scale(f: Function, kind: str, a: str, b: str) -> str:
    return _ZERO if a == _ZERO or b == _ZERO else _multiply(f, kind, a, b)


def _accumulate(f: Function, kind: str, total: str, term: str) -> str:
    """A sum in which the sign of a zero does not matter."""
    return (
        term
        if total == _ZERO
        else total
        if term == _ZERO
        else f.pure(f"fadd {kind} {total}, {term}")
    )


def _sign(f: Function, kind: str, x: str) -> str:
    is_nonzero = f.pure(f"fcmp one {kind} {x}, {_ZERO}")
    return f.select(
        is_nonzero, kind, f.intrinsic("copysign", kind, _ONE, x), f.intrinsic("fabs", kind, x)
    )


def _against_infinity(predicate: str) -> Emit:
    return lambda f, kind, x: f.pure(
        f"fcmp {predicate} {kind} {f.intrinsic('fabs', kind, x)}, {_INF}"
    )


def _test(f: Function, predicate: str, kind: str, a: str, b: str = _ZERO) -> str:
    return f.pure(f"fcmp {predicate} {kind} {a}, {b}")


def _truncated_remainder(f: Function, kind: str, a: str, b: str) -> tuple[str, str]:
    """C's remainder, and whether its quotient is one more than the floor."""
    rest = _libm("fmod")(f, kind, a, b)
    signs_differ = f.pure(f"xor i1 {_test(f, 'olt', kind, rest)}, {_test(f, 'olt', kind, b)}")
    return rest, f.pure(f"and i1 {signs_differ}, {_test(f, 'one', kind, rest)}")


def _remainder(f: Function, kind: str, a: str, b: str) -> str:
    rest, is_above = _truncated_remainder(f, kind, a, b)
    moved = f.select(is_above, kind, f.pure(f"fadd {kind} {rest}, {b}"), rest)
    return f.intrinsic("copysign", kind, moved, b)


def _floor_divide(f: Function, kind: str, a: str, b: str) -> str:
    """From the exact remainder, as `floor(a / b)` is wrong where the division rounds up."""
    rest, is_above = _truncated_remainder(f, kind, a, b)
    near = f.pure(f"fdiv {kind} {f.pure(f'fsub {kind} {a}, {rest}')}, {b}")
    near = f.select(is_above, kind, f.pure(f"fsub {kind} {near}, {_ONE}"), near)
    below = f.intrinsic("floor", kind, near)
    rounds_up = _test(f, "ogt", kind, f.pure(f"fsub {kind} {near}, {below}"), literal(0.5))
    whole = f.select(rounds_up, kind, f.pure(f"fadd {kind} {below}, {_ONE}"), below)
    plain = f.pure(f"fdiv {kind} {a}, {b}")
    return f.select(
        _test(f, "oeq", kind, b), kind, plain, f.intrinsic("copysign", kind, whole, plain)
    )


def _signbit(f: Function, kind: str, x: str) -> str:
    bits = "i64" if kind == "double" else "i32"
    return f.pure(f"icmp slt {bits} {f.pure(f'bitcast {kind} {x} to {bits}')}, 0")


def _heaviside(f: Function, kind: str, x: str, at_zero: str) -> str:
    y = f.select(_test(f, "oeq", kind, x), kind, at_zero, x)  # a NaN stays
    y = f.select(_test(f, "olt", kind, x), kind, _ZERO, y)
    return f.select(_test(f, "ogt", kind, x), kind, _ONE, y)


def _times_ratio(numerator: float, denominator: float) -> Emit:
    """NumPy works out the ratio in the operand's precision."""
    ratios = {
        "double": numerator / denominator,
        "float": float(np.float32(numerator) / np.float32(denominator)),
    }
    return lambda f, kind, x: _multiply(f, kind, x, literal(ratios[kind]))


def _logaddexp(f: Function, kind: str, a: str, b: str) -> str:
    gap = f.intrinsic("fabs", kind, f.pure(f"fsub {kind} {a}, {b}"))
    gap = f.select(_test(f, "oeq", kind, a, b), kind, _ZERO, gap)  # between equal infinities too
    excess = _libm("log1p")(f, kind, _libm("exp")(f, kind, f.pure(f"fneg {kind} {gap}")))
    return f.pure(f"fadd {kind} {f.select(_test(f, 'ogt', kind, a, b), kind, a, b)}, {excess}")


def _expit(f: Function, kind: str, x: str) -> str:
    odds = _libm("exp")(f, kind, f.pure(f"fneg {kind} {x}"))
    return f.pure(f"fdiv {kind} {_ONE}, {f.pure(f'fadd {kind} {_ONE}, {odds}')}")


def _logical(opcode: str) -> Emit:
    return lambda f, kind, a, b: f.pure(
        f"{opcode} i1 {convert(f, kind, 'i1', a)}, {convert(f, kind, 'i1', b)}"
    )


def _same(f: Function, kind: str, x: str) -> str:
    return x


_ANY: dict[str, Emit] = {
    "copy": _same,
    **{f"logical_{name}": _logical(name) for name in ("and", "or", "xor")},
    "logical_not": lambda f, kind, x: f.pure(f"xor i1 {convert(f, kind, 'i1', x)}, 1"),
    "where": lambda f, kind, c, a, b: f.select(c, kind, a, b),
}
_FLOAT: dict[str, Emit] = {
    **_ANY,
    "add": _instruction("fadd"),
    "accumulate": _accumulate,
    "subtract": _instruction("fsub"),
    "multiply": _multiply,
    "divide": _instruction("fdiv"),
    "scale": _scale,
    "relaxed_scale": _relaxed_scale,
    "negative": lambda f, kind, x: f.pure(f"fneg {kind} {x}"),
    "reciprocal": lambda f, kind, x: f.pure(f"fdiv {kind} {_ONE}, {x}"),
    "sign": _sign,
    "equal": _instruction("fcmp oeq"),
    "not_equal": _instruction("fcmp une"),
    **{name: _instruction(f"fcmp o{code}") for name, code in _ORDERINGS.items()},
    "isnan": lambda f, kind, x: f.pure(f"fcmp uno {kind} {x}, {x}"),
    "isinf": _against_infinity("oeq"),
    "isfinite": _against_infinity("olt"),
    "absolute": _intrinsic("fabs"),
    "fmax": _intrinsic("maxnum"),
    "fmin": _intrinsic("minnum"),
    **{
        name: _intrinsic(name)
        for name in (
            "sqrt",
            "fabs",
            "floor",
            "ceil",
            "trunc",
            "rint",
            "copysign",
            "maximum",
            "minimum",
        )
    },
    **{name: _libm(own) for name, own in _FROM_LIBM.items()},
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "signbit": _signbit,
    "heaviside": _heaviside,
    "logaddexp": _logaddexp,
    "expit": _expit,
    "deg2rad": _times_ratio(math.pi, 180),
    "rad2deg": _times_ratio(180, math.pi),
}
_BITS: dict[str, Emit] = {
    **_ANY,
    "equal": _instruction("icmp eq"),
    "not_equal": _instruction("icmp ne"),
    **{f"bitwise_{name}": _instruction(name) for name in ("and", "or", "xor")},
    **dict.fromkeys(["floor", "ceil", "trunc"], _same),
    **dict.fromkeys(["isnan", "isinf"], lambda f, kind, x: "0"),
    "isfinite": lambda f, kind, x: "1",
}
_INTEGER: dict[str, Emit] = {
    **_BITS,
    "add": _instruction("add"),
    "accumulate": _instruction("add"),
    "subtract": _instruction("sub"),
    "multiply": _instruction("mul"),
    "negative": lambda f, kind, x: f.pure(f"sub i64 0, {x}"),
    **{name: _instruction(f"icmp s{code}") for name, code in _ORDERINGS.items()},
    **dict.fromkeys(["maximum", "fmax"], _intrinsic("smax")),
    **dict.fromkeys(["minimum", "fmin"], _intrinsic("smin")),
    "invert": lambda f, kind, x: f.pure(f"xor i64 {x}, -1"),
    "floor_divide": integer_math.floor_divide,
    "remainder": integer_math.remainder,
    "fmod": integer_math.fmod,
    "absolute": integer_math.absolute,
    "sign": integer_math.sign,
    "left_shift": integer_math.left_shift,
    "right_shift": integer_math.right_shift,
    "power": integer_math.power,
}
_BOOLEAN: dict[str, Emit] = {
    **_BITS,
    "invert": _ANY["logical_not"],
    "absolute": _same,
    **dict.fromkeys(["maximum", "add", "accumulate"], _instruction("or")),
    **dict.fromkeys(["minimum", "multiply"], _instruction("and")),
    **{name: _instruction(f"icmp u{code}") for name, code in _ORDERINGS.items()},
}
# By the type that an operation computes in, then by its name.
OPERATIONS = {"double": _FLOAT, "float": _FLOAT, "i64": _INTEGER, "i1": _BOOLEAN}


def _to_integer(f: Function, kind: str, x: str) -> str:
    """Out of range the instruction is undefined, and NumPy gives whatever the processor does."""
    with np.errstate(invalid="ignore"):
        for_nan, above, below = map(str, np.array([np.nan, np.inf, -np.inf]).astype(np.int64))
    outside = f.select(f.pure(f"fcmp ogt {kind} {x}, {_ZERO}"), "i64", above, for_nan)
    outside = f.select(f.pure(f"fcmp olt {kind} {x}, {_ZERO}"), "i64", below, outside)
    fits = f.pure(f"fcmp olt {kind} {f.intrinsic('fabs', kind, x)}, {literal(2.0**63)}")
    return f.select(fits, "i64", f.pure(f"fptosi {kind} {x} to i64"), outside)


def convert(f: Function, source: str, target: str, x: str) -> str:
    if source == target:
        return x
    if target == "i1":
        return f.pure(
            f"icmp ne i64 {x}, 0" if source == "i64" else f"fcmp une {source} {x}, {_ZERO}"
        )
    if target == "i64" and source != "i1":
        return _to_integer(f, source, x)
    opcodes = {
        "i1": "zext" if target == "i64" else "uitofp",
        "i64": "sitofp",
        "float": "fpext",
        "double": "fptrunc",
    }
    return f.pure(f"{opcodes[source]} {source} {x} to {target}")
