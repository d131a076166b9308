import inspect
import pickle

import numpy as np
import pytest
from scipy.linalg import lapack

import dispatchad as ad

X = np.array([0.5, -1.2, 2.0])
OUTSIDE = np.zeros(3)


def square(x):
    return x @ x


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.fixture(params=["function", "tape", "compiled"])
def f(request):
    tape = ad.GradientTape(square, X)
    chosen = {"function": square, "tape": tape, "compiled": ad.compile(tape)}[request.param]
    ad.gradient_(np.empty(3), chosen, X)
    return chosen


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.full(4, 7.0), "shape"),
        (np.full((3, 1), 7.0), "shape"),
        (np.full(3, 7), "dtype"),
        (np.full(3, 7j), "dtype"),
        (read_only(np.full(3, 7.0)), "read-only"),
        ([7.0] * 3, "list"),
        (None, "NoneType"),
        (7.0, "shape"),
        ((np.full(3, 7.0),), "tuple"),
        (ad.DiffResult(np.full(2, 7.0), np.full(3, 7.0)), "value"),
        (ad.DiffResult(7.0, np.full(3, 7.0), np.full((2, 2), 7.0)), "shape"),
    ],
)
def test_unfit_result_is_left_alone(f, result, message):
    before = pickle.dumps(result)
    with pytest.raises(ad.InputError, match=message):
        ad.gradient_(result, f, X)
    assert pickle.dumps(result) == before


@pytest.mark.parametrize("second", [np.zeros(2), "text"])
def test_tuple_is_checked_whole(second):
    first = np.zeros(3)
    with pytest.raises(ad.InputError):
        ad.gradient_((first, second), lambda a, b: a @ b, (X, X))
    assert not first.any()


@pytest.mark.parametrize("x", ["abc", ["a"], None, [[1, 2], [3]], (), object()])
def test_unfit_x(f, x):
    with pytest.raises(ad.InputError, match="x"):
        ad.gradient(f, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ad.gradient(lambda x: x, X), "jacobian"),
        (lambda: ad.GradientTape(lambda x: x, X), "jacobian"),
        (lambda: ad.gradient(lambda x: None, X), "None"),
        (lambda: ad.gradient(lambda x: "text", X), "real numbers"),
        (lambda: ad.gradient(lambda x: 1j * x[0], X), "complex"),
        (lambda: ad.gradient(square, (1.0, 2.0)), "use a list"),
        (lambda: ad.gradient(X, square), "must be a function"),
        (lambda: ad.derivative(square, X), "scalar"),
        (lambda: ad.jvp(square, X, np.ones(2)), "v has shape"),
        (lambda: ad.vjp(square, X, np.ones(2)), "w has shape"),
        (lambda: ad.jacobian(ad.GradientTape(square, X), X), "JacobianTape"),
        (lambda: ad.hessian_(ad.GradientResult(X), square, X), "HessianResult"),
        (lambda: ad.compile(square), "tape"),
        (lambda: ad.gradient(square(X), X), "uncalled"),
        (lambda: ad.gradient(lambda x: (square(x), x), X), "has_aux"),
        (lambda: ad.derivative(np.sin, 10**400), "too large"),
        (lambda: ad.jacobian(lambda x, a: a * x, X.copy(), X), "must write into"),
        (lambda: ad.JacobianTape(lambda x, a: a * x, X.copy(), X), "must write into"),
        (lambda: ad.check_derivatives(X, square), "function first"),
        (lambda: ad.limits(max_instructions=0).__enter__(), "positive"),
        (lambda: ad.jacobian(np.sin, np.zeros(2_000_000)), "sparse=True"),
    ],
)
def test_input_errors(call, message):
    with pytest.raises(ad.InputError, match=message) as raised:
        call()
    assert isinstance(raised.value, ValueError)


def test_missing_args_are_explained():
    with pytest.raises(TypeError, match="missing") as raised:
        ad.gradient(lambda x, data: x @ data, X)
    assert "args=(...)" in raised.value.__notes__[0]


def test_own_type_error_gets_no_note():
    with pytest.raises(TypeError) as raised:
        ad.gradient(lambda x: len(1), X)
    assert not hasattr(raised.value, "__notes__")


def test_unknown_back_end(f):
    with pytest.raises(ad.BackendError, match="native"):
        ad.gradient(f, X, backend="cuda")
    with pytest.raises(ad.BackendError), ad.use_backend("torch"):
        pass


def test_own_exception_passes_and_leaves_no_trace():
    def fails(x):
        raise KeyError(3)

    with pytest.raises(KeyError):
        ad.gradient(fails, X)
    assert np.array_equal(ad.gradient(square, X), 2 * X)


def test_endless_loop():
    def endless(t):
        while t > 0:
            t = t + 1

    with ad.limits(max_instructions=1000), pytest.raises(ad.TapeTooLongError, match="limits"):
        ad.derivative(endless, 1.0)


FOREIGN = np.frombuffer(bytearray(X.nbytes))


def store_outside(x):
    FOREIGN[0] = x[0]


def call_compiled(x):
    return lapack.dlange("f", x[None])


def swallow(x):
    try:
        FOREIGN[:] = x
    except Exception:
        return 1e10


def nested_plain_result(x):
    return ad.gradient_(OUTSIDE, square, x)


@pytest.mark.parametrize(
    ("f", "line"), [(store_outside, 1), (call_compiled, 1), (swallow, 2), (nested_plain_result, 1)]
)
def test_lost_derivative_names_the_line(f, line):
    with pytest.raises((ad.UntrackedError, ad.NoRuleError)) as raised:
        ad.gradient(f, X)
    assert f"{__file__}:{inspect.getsourcelines(f)[1] + line}" in str(raised.value)
    assert not OUTSIDE.any() and not FOREIGN.any()


def test_values_that_outlive_their_recording():
    kept = {}

    def f(x):
        return np.sum(kept.setdefault("ones", np.ones(3)) * kept.setdefault("twice", 2 * x))

    ad.gradient(f, X)
    assert np.array_equal(kept["twice"] + 1, 2 * X + 1)
    assert str(kept["twice"]) == str(2 * X)
    with pytest.raises(ad.StaleTapeError, match=r"ad\.value"):
        ad.gradient(f, X)
    del kept["twice"]
    assert np.array_equal(ad.gradient(f, X), [2, 2, 2])
