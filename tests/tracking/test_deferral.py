"""A tracked value leaves an operation to another kind of array wherever NumPy's own would."""

import operator

import numpy as np
import pytest
from checks import assert_close, check, finite_differences

import dispatchad as ad

X = np.array([0.7, 1.3, -0.4])
DATA = np.array([2.0, 3.0, 5.0])


class Bare:
    def __array__(self, dtype=None, copy=None):
        return DATA.copy()


class Reflecting(Bare):
    pass


for _name in ("radd", "rsub", "rmul", "rtruediv", "rpow", "rmod", "rdivmod", "rmatmul", "gt", "eq"):
    setattr(Reflecting, f"__{_name}__", lambda self, other, name=_name: name)


class Prior(Reflecting):
    __array_priority__ = 50


class AboveScalars(Reflecting):
    __array_priority__ = -1


class Taking(Prior):
    def __array_ufunc__(self, ufunc, how, *inputs, **kwargs):
        return f"{type(self).__name__} {ufunc.__name__}.{how} {list(kwargs)}"

    def __array_function__(self, function, types, args, kwargs):
        return f"{type(self).__name__} {function.__name__}"


class Heir(Taking):
    pass


class Declining(Prior):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented

    __array_function__ = __array_ufunc__


class OptingOut(Reflecting):
    __array_ufunc__ = None


OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.mod),
    *(divmod, operator.lt, operator.eq, operator.iadd, operator.imul),
    lambda a, b: b * a,
]
CALLS = [
    lambda a, b: np.multiply(a, b),
    lambda a, b: np.hypot(b, a),
    lambda a, b: np.add.outer(a, b),
    lambda a, b: np.dot(a, b),
    lambda a, b: np.where(DATA > 2, a, b),
    lambda a, b: np.hstack([a, b]),
]
FORMS = {"array": lambda x: x * 1, "scalar": lambda x: x[0], "float": lambda x: float(x[0])}


def outcome(function, a, b):
    try:
        result = function(a, b)
    except TypeError as error:
        if isinstance(error, ad.DispatchADError):
            raise
        return "TypeError"
    return (
        result
        if isinstance(result, str)
        else np.round(np.array(ad.value(result), float), 9).tolist()
    )


def assert_same_outcome(function, form, other):
    found = []

    def f(x):
        found.append(outcome(function, form(x), other))
        return x[0]

    f(X)
    ad.gradient(f, X)
    assert found[1] == found[0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [Bare, Prior, AboveScalars, Taking, Declining, OptingOut])
def test_the_same_side_takes_each_operation(kind, form):
    for function in OPERATORS + CALLS:
        if (kind, form) != (OptingOut, "array") or function not in (operator.iadd, operator.imul):
            assert_same_outcome(function, FORMS[form], kind())


def test_a_subclass_is_asked_before_its_base_and_a_refusal_passes_the_call_on():
    for others in [(Taking(), Heir()), (Declining(), Taking())]:
        assert_same_outcome(lambda a, b: np.hstack([a, *b]), FORMS["array"], others)
        assert_same_outcome(lambda a, b: np.add(a, b[0], out=b[1]), FORMS["array"], others)


def test_subclasses_of_float_and_ndarray_keep_their_operators():
    class Percent(float):
        def __rmul__(self, other):
            return other * self.real / 100

    check(lambda x: float(x[0]) * Percent(30), X)
    with pytest.warns(PendingDeprecationWarning):
        matrix = np.matrix([[1.0, 2], [3, 4]])
    check(lambda x: x * (np.ones((2, 2)) * matrix)[0, 1], X)


class Length:
    """Converts its operands with `np.asarray`, so its methods must be rewritten."""

    def __init__(self, amount, metres):
        self.amount, self.metres = amount, metres

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.amount, dtype)

    def __array_ufunc__(self, ufunc, how, a, b):
        return Length(ufunc(np.asarray(a), b.amount), b.metres)

    def __array_function__(self, function, types, args, kwargs):
        return function(*[np.asarray(getattr(x, "amount", x)) for x in args]) * self.metres


def test_derivatives_pass_through_the_other_arrays_code():
    kilometres = Length(DATA, 1000.0)
    check(lambda x: np.sum(x**2 * kilometres) + np.dot(x, kilometres), X)


def test_a_class_that_would_be_stripped_is_refused():
    class Wrapping(Bare):
        def __array_wrap__(self, array, context=None, return_scalar=False):
            return self

    class OnlyUfuncs(Bare):
        __array_ufunc__ = Taking.__array_ufunc__

    for f in (lambda x: x * Wrapping(), lambda x: np.clip(x, OnlyUfuncs(), None)):
        with pytest.raises(ad.NoRuleError, match="whose class NumPy would keep"):
            ad.jacobian(f, X)


def test_a_replay_sees_the_other_array_change():
    length = Length(DATA.copy(), 1000.0)
    tape = ad.compile(ad.GradientTape(lambda x: np.sum(x * length), X), "numpy")
    assert_close(ad.gradient(tape, X), 1000 * DATA)
    length.metres, length.amount[:] = 3.0, 1
    assert_close(ad.gradient(tape, X), [3, 3, 3])


def assert_right(f):
    value, gradient = ad.value_and_gradient(f, X)
    assert_close(value, f(X))
    assert_close(gradient, finite_differences(f, X)[0], 1e-7)


def test_pint_keeps_its_units():
    angles = pytest.importorskip("pint").Quantity(10 * DATA, "deg")
    assert_right(lambda x: np.sin(x * angles).m.sum() + np.dot(x, angles).to("rad").m)


def test_xarray_broadcasts_by_name():
    xr = pytest.importorskip("xarray")
    a, b = xr.DataArray(DATA, dims="time"), xr.DataArray(DATA**2, dims="place")
    assert_right(lambda x: float(np.sum((x[0] * a - b) ** 2) + (x * a * b).mean()))


def test_a_method_lets_no_argument_take_over():
    check(lambda x: x.dot(Length(DATA, 1000.0)) ** 2, X)


def test_the_other_array_may_be_returned():
    assert_close(ad.jacobian(lambda x: x * Length(DATA, 1000.0), X), np.diag(DATA))
