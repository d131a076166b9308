"""NumPy's elementwise functions beyond arithmetic."""

import math
import operator
from collections.abc import Callable

import numpy as np

from dispatchad.ir import Value, dtype_of
from dispatchad.primitives.arithmetic import POSITIVE, cast, conj, divide, real, scale, where
from dispatchad.primitives.elementwise import Elementwise, elementwise
from dispatchad.primitives.operation import Sample, complex_draw, draw, sample

UNIT = (-0.8, 0.8)
LN2, LN10 = math.log(2), math.log(10)


def _integers(count: int) -> Callable[[], list[Sample]]:
    return lambda: [sample(*[np.arange(1, 21) // (i + 1) + 1 for i in range(count)])]


def _real_and_complex() -> list[Sample]:
    return [sample(draw()), sample(draw(5, 7)), sample(complex_draw(3))]


# Piecewise constant.
equal = elementwise(np.equal, evaluate=operator.eq)
not_equal = elementwise(np.not_equal, evaluate=operator.ne)
less = elementwise(np.less, evaluate=operator.lt)
less_equal = elementwise(np.less_equal, evaluate=operator.le)
greater = elementwise(np.greater, evaluate=operator.gt)
greater_equal = elementwise(np.greater_equal, evaluate=operator.ge)
logical_and = elementwise(np.logical_and)
logical_or = elementwise(np.logical_or)
logical_xor = elementwise(np.logical_xor)
logical_not = elementwise(np.logical_not)
isnan = elementwise(np.isnan)
isinf = elementwise(np.isinf)
isfinite = elementwise(np.isfinite)
signbit = elementwise(np.signbit)
sign = elementwise(np.sign)
floor = elementwise(np.floor)
ceil = elementwise(np.ceil)
trunc = elementwise(np.trunc)
rint = elementwise(np.rint)
spacing = elementwise(np.spacing)
floor_divide = elementwise(np.floor_divide, domain=POSITIVE)
invert = elementwise(np.invert, samples=_integers(1))
bitwise_count = elementwise(np.bitwise_count, samples=_integers(1))
for _ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift):
    elementwise(_ufunc, samples=_integers(2))
gcd = elementwise(np.gcd, samples=_integers(2))
lcm = elementwise(np.lcm, samples=_integers(2))

# Powers, exponentials and logarithms.
positive = elementwise(np.positive, 1)
square = elementwise(np.square, lambda y, x: 2 * x)
sqrt = elementwise(np.sqrt, lambda y, x: divide(0.5, y), domain=POSITIVE)
cbrt = elementwise(np.cbrt, lambda y, x: divide(1 / 3, y * y), domain=POSITIVE)
reciprocal = elementwise(np.reciprocal, lambda y, x: -(y * y), domain=POSITIVE)
exp = elementwise(np.exp, lambda y, x: y)
exp2 = elementwise(np.exp2, lambda y, x: LN2 * y)
expm1 = elementwise(np.expm1, lambda y, x: exp(x))
log2 = elementwise(np.log2, lambda y, x: divide(1 / LN2, x), domain=POSITIVE)
log10 = elementwise(np.log10, lambda y, x: divide(1 / LN10, x), domain=POSITIVE)
log1p = elementwise(np.log1p, lambda y, x: divide(1, 1 + x), domain=POSITIVE)
hypot = elementwise(
    np.hypot, lambda y, a, b: scale(a, divide(1, y)), lambda y, a, b: scale(b, divide(1, y))
)


def _gap(a: Value, b: Value) -> Value:
    """`b - a`, but 0 between equal infinities."""
    return where(logical_and(equal(a, b), isinf(a)), 0, b - a)


logaddexp: Elementwise = elementwise(
    np.logaddexp,
    lambda y, a, b: exp(-logaddexp(0, _gap(a, b))),
    lambda y, a, b: exp(-logaddexp(0, _gap(b, a))),
)
logaddexp2: Elementwise = elementwise(
    np.logaddexp2,
    lambda y, a, b: exp2(-logaddexp2(0, _gap(a, b))),
    lambda y, a, b: exp2(-logaddexp2(0, _gap(b, a))),
)


def _on_branch_of(root: Value, function: Elementwise, y: Value) -> Value:
    """A square root, with the sign of `function(y)`, a less accurate formula for it.

    On a branch cut the sign of a zero picks the side, and arithmetic under the root loses that.
    """
    if dtype_of(root).kind != "c":
        return root
    return where(less(real(root * conj(function(y))), 0), -root, root)


def _other_side(x: Value, function: Elementwise, y: Value) -> Value:
    """Of a right triangle with the side `x` and a hypotenuse of 1."""
    return _on_branch_of(sqrt((1 - x) * (1 + x)), function, y)


# Circular and hyperbolic functions.
sin = elementwise(np.sin, lambda y, x: cos(x))
cos: Elementwise = elementwise(np.cos, lambda y, x: -sin(x))
tan = elementwise(np.tan, lambda y, x: 1 + y * y, domain=UNIT)
arcsin = elementwise(np.arcsin, lambda y, x: divide(1, _other_side(x, cos, y)), domain=UNIT)
arccos = elementwise(np.arccos, lambda y, x: divide(-1, _other_side(x, sin, y)), domain=UNIT)
arctan = elementwise(np.arctan, lambda y, x: divide(1, 1 + x * x))
arctan2 = elementwise(
    np.arctan2,
    lambda y, a, b: divide(divide(b, hypot(a, b)), hypot(a, b)),
    lambda y, a, b: divide(divide(-a, hypot(a, b)), hypot(a, b)),
)
sinh = elementwise(np.sinh, lambda y, x: cosh(x))
cosh: Elementwise = elementwise(np.cosh, lambda y, x: sinh(x))
tanh = elementwise(np.tanh, lambda y, x: 1 - y * y)
arcsinh = elementwise(np.arcsinh, lambda y, x: divide(1, cosh(y)))
arccosh = elementwise(
    np.arccosh,
    lambda y, x: divide(1, _on_branch_of(sqrt(x - 1) * sqrt(x + 1), sinh, y)),
    domain=(1.3, 3.0),
)
arctanh = elementwise(np.arctanh, lambda y, x: divide(1, (1 - x) * (1 + x)), domain=UNIT)
deg2rad = elementwise(np.deg2rad, math.pi / 180)
rad2deg = elementwise(np.rad2deg, 180 / math.pi)


# Kinks and jumps.
def _direction(y: Value, x: Value) -> Value:
    return scale(conj(x), divide(1, y)) if x.dtype.kind == "c" else sign(x)


def _share(y: Value, own: Value, other: Value) -> Value:
    """1 where `own` alone is the extreme `y`, a half at a tie, and NaN where `y` is."""
    chosen = cast(equal(y, own), y.dtype)
    return divide(chosen, chosen + cast(equal(y, other), y.dtype))


_SHARES = (_share, lambda y, a, b: _share(y, b, a))
absolute = elementwise(np.absolute, _direction, samples=_real_and_complex)
fabs = elementwise(np.fabs, _direction)
maximum = elementwise(np.maximum, *_SHARES)
minimum = elementwise(np.minimum, *_SHARES)
fmax = elementwise(np.fmax, *_SHARES)
fmin = elementwise(np.fmin, *_SHARES)
copysign = elementwise(np.copysign, lambda y, a, b: sign(a) * sign(y), None)
nextafter = elementwise(np.nextafter, 1, None)
heaviside = elementwise(np.heaviside, None, lambda y, a, b: cast(equal(a, 0), y.dtype))
remainder = elementwise(np.remainder, 1, lambda y, a, b: -floor_divide(a, b), domain=POSITIVE)
fmod = elementwise(np.fmod, 1, lambda y, a, b: -rint(divide(a - y, b)), domain=POSITIVE)
