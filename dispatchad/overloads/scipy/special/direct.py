"""The special functions that are primitives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from dispatchad.overloads.numpy.fallback import overload_while_finite
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.special import basic, bessel, integrals
from dispatchad.primitives.special import incomplete as incomplete
from dispatchad.primitives.special import noncentral as noncentral
from dispatchad.primitives.special.base import SPECIAL, Missing
from dispatchad.tracking import overload
from dispatchad.tracking.calls import deliver
from dispatchad.tracking.elementwise import apply
from dispatchad.tracking.exits import ACTIVE, no_rule, status

# Their rules hold for real arguments only.
_REAL_ONLY = frozenset({"ive", "rgamma", "spence"})


def applying(primitive: Elementwise) -> Callable[..., Any]:
    """The primitive on the user's values. A missing slope is refused at the call."""
    slopes = [getattr(rule, "slope", None) for rule in primitive.rules]
    missing = {place: slope for place, slope in enumerate(slopes) if isinstance(slope, Missing)}

    def function(*inputs: Any) -> Any:
        for place, slope in missing.items():
            if status(inputs[place]) is ACTIVE:
                raise no_rule(f"scipy.special.{primitive.name}, in its {slope.argument},")
        result = apply(primitive, *inputs)
        if primitive.name in _REAL_ONLY and result.dtype.kind == "c" and status(result) is ACTIVE:
            raise no_rule(f"scipy.special.{primitive.name} of a complex number")
        return result

    return function


def _together(*primitives: Elementwise) -> Callable[[Any], Any]:
    return lambda x: tuple(apply(primitive, x) for primitive in primitives)


for _name, _primitive in SPECIAL.items():
    overload(getattr(special, _name))(applying(_primitive))

overload(special.airy)(
    _together(bessel.airy_ai, bessel.airy_ai_prime, bessel.airy_bi, bessel.airy_bi_prime)
)
overload(special.sici)(_together(integrals.sine_integral, integrals.cosine_integral))
overload(special.shichi)(_together(integrals.sinh_integral, integrals.cosh_integral))
overload(special.fresnel)(_together(integrals.fresnel_sine, integrals.fresnel_cosine))


@overload(special.ellipj)
def ellipj(u: Any, m: Any) -> Any:
    phi = apply(integrals.jacobi_amplitude, u, m)
    return np.sin(phi), np.cos(phi), apply(integrals.delta_amplitude, phi, m), phi


@overload(special.lambertw)
def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    return apply(lambda z, k: integrals.lambertw(z, k, tol=tol), z, k)


@overload(special.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    if np.iscomplexobj(x):
        raise no_rule("scipy.special.zeta of a complex number")
    return deliver(1 + apply(basic.zetac, x) if q is None else apply(basic.zeta, x, q), out)


def _spherical(name: str) -> Callable[..., Any]:
    value = applying(bessel.SPHERICAL[name])

    def function(n: Any, z: Any, derivative: bool = False) -> Any:
        found = value(n, z)
        return apply(lambda n, z: bessel.spherical_slope(name, n, z), n, z) if derivative else found

    return function


for _name in bessel.SPHERICAL:
    overload_while_finite(getattr(special, _name))(_spherical(_name))
