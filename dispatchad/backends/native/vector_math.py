"""exp, log, tanh, sin, cos and kin without branches or calls, so that loops over them vectorise.

Each reduces its argument to a short interval and sums a Taylor series there, in float64.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal, getcontext, localcontext

from dispatchad.backends.native.ir import Function, literal

# Beyond this, sin and cos need more bits of pi than three doubles hold.
LARGEST_ANGLE = 2.0**30
# Adding this rounds to an integer, which is then in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # short enough for exact multiples
with localcontext(getcontext(), prec=60):
    _LN2_LOW = float(Decimal(2).ln() - Decimal(_LN2_HIGH))
    _rest = Decimal("1.57079632679489661923132169163975144209858469968755291048747")
    _HALF_PI = []
    for _ in range(3):
        _HALF_PI.append(float(_rest))
        _rest -= Decimal(_HALF_PI[-1])


class _Double:
    """A value in a function, with Python's operators."""

    def __init__(self, f: Function, name: str) -> None:
        self.f, self.name = f, name

    def _new(self, name: str) -> "_Double":
        return _Double(self.f, name)

    def _binary(self, opcode: str, other: "_Double | float") -> "_Double":
        return self._new(self.f.pure(f"{opcode} double {self.name}, {_name(other)}"))

    def __add__(self, other: "_Double | float") -> "_Double":
        return self._binary("fadd", other)

    def __sub__(self, other: "_Double | float") -> "_Double":
        return self._binary("fsub", other)

    def __mul__(self, other: "_Double | float") -> "_Double":
        return self._binary("fmul", other)

    def __truediv__(self, other: "_Double | float") -> "_Double":
        return self._binary("fdiv", other)

    def test(self, predicate: str, other: "_Double | float") -> str:
        return self._binary(f"fcmp {predicate}", other).name

    def unless(self, condition: str, other: "_Double | float") -> "_Double":
        return self._new(self.f.select(condition, "double", _name(other), self.name))

    def apply(self, intrinsic: str, *others: "_Double | float") -> "_Double":
        return self._new(self.f.intrinsic(intrinsic, "double", self.name, *map(_name, others)))

    def times_plus(self, factor: "_Double | float", term: "_Double | float") -> "_Double":
        return self.apply("fmuladd", factor, term)

    def bits(self, *steps: tuple[str, int | str]) -> str:
        """The bits, put through integer instructions."""
        name = self.f.pure(f"bitcast double {self.name} to i64")
        for opcode, other in steps:
            name = self.f.pure(f"{opcode} i64 {name}, {other}")
        return name

    def with_bits(self, *steps: tuple[str, int | str]) -> "_Double":
        return self._new(self.f.pure(f"bitcast i64 {self.bits(*steps)} to double"))

    def polynomial(self, coefficients: Sequence[float]) -> "_Double":
        """Even and odd terms are summed apart, which halves the chain of dependent steps."""
        square = self * self
        halves = []
        for half in (coefficients[0::2], coefficients[1::2]):
            total = self._new(literal(half[-1]))
            for coefficient in half[-2::-1]:
                total = total.times_plus(square, coefficient)
            halves.append(total)
        return halves[1].times_plus(self, halves[0])


def _name(x: "_Double | float") -> str:
    return x.name if isinstance(x, _Double) else literal(x)


def _power_of_two(rounded: _Double) -> _Double:
    return rounded.with_bits(("add", 1023), ("shl", 52))


def _split_exponential(x: _Double) -> tuple[_Double, _Double, _Double]:
    """`(k + _ROUNDER, r, tail)` with exp(x) = 2^k (1 + r + tail)."""
    rounded = x.times_plus(1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    r, low = k.times_plus(-_LN2_HIGH, x), k * -_LN2_LOW
    near = r + low
    series = near.polynomial([1 / math.factorial(n) for n in range(2, 14)])
    return rounded, r, (near * near).times_plus(series, low)


def _exp(x: _Double) -> _Double:
    x = x.unless(x.test("ogt", 710.0), 710.0)
    x = x.unless(x.test("olt", -746.0), -746.0)
    rounded, r, tail = _split_exponential(x)
    # In two factors, so that a subnormal or infinite result is rounded once.
    k = rounded - _ROUNDER
    half = k.times_plus(0.5, _ROUNDER)
    return (r + tail + 1.0) * _power_of_two(half) * _power_of_two(k - (half - _ROUNDER) + _ROUNDER)


def _tanh(x: _Double) -> _Double:
    """t / (t + 2) for t = expm1(2|x|), with the rounding errors of both sums carried along."""
    size = x.apply("fabs")
    size = size.unless(size.test("ogt", 20.0), 20.0)
    rounded, r, tail = _split_exponential(size + size)
    power = _power_of_two(rounded)
    head, tail = power.times_plus(r, power - 1.0), power * tail
    t = head + tail
    t_error = (head - t) + tail
    total = t + 2.0
    inverse = x._new(literal(1.0)) / total
    quotient = t * inverse
    # t - quotient * (t + 2), ordered so that the large terms cancel first.
    residual = (quotient * -1.0).times_plus(t, quotient.times_plus(-2.0, t))
    correction = t_error.times_plus(quotient * -1.0 + 1.0, residual)
    return correction.times_plus(inverse, quotient).apply("copysign", x)


def _log_plus(x: _Double, small: "_Double | None") -> _Double:
    """log(x), plus a term below its last bit."""
    is_tiny = x.test("olt", 2.0**-1022)
    root_half = 0x3FE6A09E667F3BCD
    shifted = x.unless(is_tiny, x * 2.0**54).with_bits(("add", 0x3FF0000000000000 - root_half))
    exponent = shifted.with_bits(("lshr", 52), ("or", 0x4330000000000000)) - (2.0**52 + 1023)
    exponent = exponent.unless(is_tiny, exponent - 54.0)
    f = shifted.with_bits(("and", (1 << 52) - 1), ("add", root_half)) - 1.0
    # log(1 + f) = 2 atanh(s), and 2 s = f - f²/2 + s f²/2.
    s, half_square = f / (f + 2.0), f * f * 0.5
    series = (s * s).polynomial([2 / n for n in range(3, 25, 2)])
    low = exponent * _LN2_LOW if small is None else exponent.times_plus(_LN2_LOW, small)
    rest = s.times_plus((s * s).times_plus(series, half_square), low)
    y = exponent.times_plus(_LN2_HIGH, f - (half_square - rest))
    y = y.unless(x.test("ueq", math.inf), x).unless(x.test("olt", 0.0), math.nan)
    return y.unless(x.test("oeq", 0.0), -math.inf)


def _log1p(x: _Double) -> _Double:
    u = x + 1.0
    return _log_plus(u, (x - (u - 1.0)) / u).unless(u.test("oeq", 1.0), x)


def _logaddexp(a: _Double, b: _Double) -> _Double:
    gap = (a - b).apply("fabs").unless(a.test("oeq", b), 0.0)  # between equal infinities too
    return b.unless(a.test("ogt", b), a) + _log1p(_exp(gap * -1.0))


def _sine(x: _Double, quarter_turns: int) -> _Double:
    """sin(x + quarter_turns pi/2) for |x| up to LARGEST_ANGLE. Needs a true fused multiply-add."""
    rounded = x.times_plus(2 / math.pi, _ROUNDER)
    k = rounded - _ROUNDER
    first = k.apply("fma", -_HALF_PI[0], x)
    # The second part, keeping the rounding errors of both the product and the sum.
    second = k * -_HALF_PI[1]
    rough = first + second
    taken = rough - first
    low = (first - (rough - taken)) + (second - taken) + k.apply("fma", -_HALF_PI[1], second * -1.0)
    low = k.apply("fma", -_HALF_PI[2], low)
    r = rough + low
    low = (rough - r) + low
    square = r * r
    odd = square.polynomial([(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)])
    even = square.polynomial([(-1) ** n / math.factorial(2 * n) for n in range(1, 10)])
    sine = r + (square * r).times_plus(odd, low)
    cosine = square.times_plus(even, r * low * -1.0) + 1.0
    quadrant = ("add", quarter_turns)
    y = sine.unless(x.f.pure(f"icmp ne i64 {rounded.bits(quadrant, ('and', 1))}, 0"), cosine)
    y = y.with_bits(("xor", rounded.bits(quadrant, ("and", 2), ("shl", 62))))
    return y if quarter_turns else y.unless(x.test("oeq", 0.0), x)


_FUNCTIONS: dict[str, Callable[..., _Double]] = {
    "exp": _exp,
    "log": lambda x: _log_plus(x, None),
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "expit": lambda x: _Double(x.f, literal(1.0)) / (_exp(x * -1.0) + 1.0),
    "tanh": _tanh,
    "near_sin": lambda x: _sine(x, 0),
    "near_cos": lambda x: _sine(x, 1),
}
NAMES = frozenset(_FUNCTIONS)


def emit(name: str, f: Function, kind: str, *operands: str) -> str:
    if kind == "double":
        return _FUNCTIONS[name](*[_Double(f, x) for x in operands]).name
    wide = emit(name, f, "double", *[f.pure(f"fpext float {x} to double") for x in operands])
    return f.pure(f"fptrunc double {wide} to float")
