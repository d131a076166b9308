"""Sample calls of the standard library's functions, and of pandas'."""

import operator

import numpy as np
import pandas as pd
from overloads.differential.calls import call
from overloads.differential.numpy_samples import A, B, M, S, V, W, listed

ITEMS, OTHERS = list(V[:4]), list(W[:4])
Z = np.complex128(0.6 - 0.3j)


def _with_column(_, x):
    """A plain frame takes values that carry no derivative."""
    frame = pd.DataFrame({"a": range(len(x))})
    frame["b"] = 1.0 * (x > 0)
    return frame.to_numpy()


MATH = {
    """floor ceil trunc sin cos tan sinh cosh tanh exp exp2 expm1 sqrt cbrt log log2 log10 log1p
    asin acos atan asinh atanh gamma lgamma erf erfc ulp fabs degrees radians isnan isinf isfinite
    modf frexp""": call(A),
    "acosh": call(B),
    "signbit": call(A),
    "fmax fmin": call(A, B),
    "fmod remainder pow copysign atan2 nextafter hypot log": call(B, A).trying(steps=[2]),
    "hypot fma": call(A, B, -A),
    "isclose": call(A, A + 1e-12).trying(rel_tol=[0], abs_tol=[1]),
    "ldexp": call(A, 3),
    "fsum prod": call(ITEMS).trying(start=[B]),
    "dist sumprod": call(ITEMS, OTHERS),
}
CMATH = {
    """sin cos tan sinh cosh tanh exp log log10 sqrt asin acos atan asinh acosh atanh isnan isinf
    isfinite phase polar""": [call(Z), call(B)],
    "isclose": call(Z, Z + 1e-12).trying(rel_tol=[0], abs_tol=[1]),
    "rect": call(B, A),
}
STATISTICS = {"mean variance pvariance stdev pstdev": call(ITEMS).trying(xbar=[A], mu=[A])}
OPERATOR = {
    "add sub mul truediv floordiv mod pow iadd isub imul itruediv ifloordiv imod ipow": call(V, W),
    "matmul imatmul": call(M, S),
    "and_ or_ xor lshift rshift iand ior ixor ilshift irshift": call(
        V, W, via=lambda f, a, b: f(1 * (a > 0), 1 * (b > 0))
    ),
    "invert": call(V, via=lambda f, a: f(a > 0)),
    "neg pos abs": call(V),
    "getitem": call(V, 1),
    "setitem": call(V, A, via=lambda f, v, a: (f(v, 1, a), v)[1]),
    "call": call(np.sin, V),
}
BUILTINS = {
    "float complex abs": call(A).trying(real=[], imag=[1]),
    "round": call(B).trying(ndigits=[0, 1, -1]),
    "pow": call(B, A).trying(mod=[]),
    "sum": call(ITEMS).trying(start=[A]),
    "max min sorted": call(ITEMS).trying(key=[abs], reverse=[True], default=[A]),
    "list tuple len": call(V),
}

SAMPLES = {
    "math": MATH,
    "cmath": CMATH,
    "statistics": STATISTICS,
    "operator": OPERATOR,
    "builtins": BUILTINS,
    "functools": {"reduce": call(operator.mul, ITEMS).trying(initial=[A])},
    "heapq": {
        "nsmallest nlargest": call(2, ITEMS).trying(key=[abs]),
        "merge": call(ITEMS, OTHERS, via=listed).trying(key=[abs]),
    },
    "itertools": {"accumulate": call(ITEMS, via=listed).trying(func=[max], initial=[A])},
    "pandas": {
        "Series DataFrame": call(
            V, via=lambda f, *args, **kwargs: f(*args, **kwargs).to_numpy()
        ).trying(index=[range(1, 7)], name=["a"], columns=[["a"]], copy=[True], dtype=["f"]),
        "concat": call(
            V,
            W,
            via=lambda f, a, b, **kwargs: f([pd.Series(a), pd.Series(b[1:])], **kwargs).to_numpy(),
        ).trying(join=["inner"], keys=[["a", "b"]], levels=[], names=[], sort=[True], copy=[]),
        "DataFrame.__setitem__": call(V, via=_with_column),
    },
}
