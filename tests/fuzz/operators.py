"""For each kind of tape: how to record it, what it must give, and how to replay it.

What is expected comes from plain NumPy and from eager products, which no back end has a part in.
`guarded` puts an array for a result between guard zones.
"""

from functools import partial

import numpy as np

import dispatchad as ad


class _Operator:
    order = 1

    def __init__(self, f, setting, **options):
        self.f, self.options, self.v = f, options, setting.sample(8)
        self.function = self.subject(f, setting)

    def subject(self, f, setting):
        return f

    def record(self, x, d):
        return self.tape(self.function, x, args=(d,), **self.options)

    def value(self, x, d):
        return np.array(self.function(x.copy(), d.copy()))


class _Gradient(_Operator):
    tape = ad.GradientTape

    def subject(self, f, setting):
        if setting.seed % 3 == 0:  # a constant cotangent, which the optimiser makes much of
            return lambda x, d: np.sum(f(x, d))
        return lambda x, d: np.sum(np.sin(f(x, d) + 0.3))

    def expected(self, x, d):
        gradient = ad.gradient(self.function, x, args=(d,))
        return {"value": self.value(x, d) / (1 + x.size), "gradient": gradient}

    def replayed(self, replay, x, d, guarded):
        result = ad.gradient_(ad.DiffResult(0.0, guarded(np.nan * x)), replay, x, args=(d,))
        return {"value": result.value / (1 + x.size), "gradient": result.gradient}


class _HessianProduct(_Gradient):
    order = 2

    def expected(self, x, d):
        return {"H v": ad.hvp(self.function, x, self.v, args=(d,))}

    def replayed(self, replay, x, d, guarded):
        return {"H v": ad.hvp(replay, x, self.v, args=(d,))}


class _Hessian(_HessianProduct):
    tape = ad.HessianTape

    def replayed(self, replay, x, d, guarded):
        if self.options:
            matrix = ad.hessian(replay, x, args=(d,))
        else:
            storage = guarded(np.full((x.size, x.size), np.nan, x.dtype))
            matrix = ad.hessian_(storage, replay, x, args=(d,))
        return {"H v": (matrix @ np.ravel(self.v)).reshape(x.shape)}


class _Jacobian(_Operator):
    tape = ad.JacobianTape

    def expected(self, x, d):
        pushed = ad.jvp(self.f, x, self.v, args=(d,))[1]
        self.rows = pushed.size
        return {"J v": np.ravel(pushed)}

    def replayed(self, replay, x, d, guarded):
        if self.options:
            matrix = ad.jacobian(replay, x, args=(d,))
        else:
            storage = guarded(np.full((self.rows, x.size), np.nan, x.dtype))
            matrix = ad.jacobian_(storage, replay, x, args=(d,))
        return {"J v": matrix @ np.ravel(self.v)}


class _Derivative(_Operator):
    """Forward mode, along a line through `x`."""

    def record(self, x, d):
        f = self.f
        return ad.DerivativeTape(
            lambda t, x, v, d: f(x + t * v, d), x.dtype.type(0), args=(x, self.v, d)
        )

    def expected(self, x, d):
        self.y = self.value(x, d)
        return {"value": self.y, "derivative": ad.jvp(self.f, x, self.v, args=(d,))[1]}

    def replayed(self, replay, x, d, guarded):
        result = ad.DiffResult(guarded(np.nan * self.y), guarded(np.nan * self.y))
        result = ad.derivative_(result, replay, x.dtype.type(0), args=(x, self.v, d))
        return {"value": result.value, "derivative": result.derivative}


OPERATORS = {
    "gradient": _Gradient,
    "derivative": _Derivative,
    "hvp": _HessianProduct,
    "hessian": _Hessian,
    "sparse hessian": partial(_Hessian, sparse=True),
    "jacobian": _Jacobian,
    "sparse jacobian": partial(_Jacobian, sparse=True),
}
