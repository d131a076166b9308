"""The JAX forms against NumPy and SciPy, far from their samples."""

import importlib
import pkgutil
import re

import jax
import numpy as np
import pytest
from checks import assert_close

import dispatchad as ad
from dispatchad import primitives
from dispatchad.backends.jax.forms import apply, form_of, special
from dispatchad.ir import Tape
from dispatchad.primitives.elementwise import UFUNCS, Elementwise
from dispatchad.primitives.operation import OPERATIONS, draw
from dispatchad.primitives.region import region

for module in pkgutil.walk_packages(primitives.__path__, "dispatchad.primitives."):
    importlib.import_module(module.name)

SIZES = np.array([0, 1e-90, 1e-9, 0.01, 0.3, 0.5, 1 - 1e-9, 1, 1.7, 2, 5.9, 8, 26.5, 300.25, 1e3])
WIDE = np.array([*SIZES, 1e90, np.inf, *-SIZES, -np.inf, np.nan])
SINGULAR = np.array([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [0.0, 1.0, 5.0]])
ON_CUTS = np.array([sign * z for z in (2.5 + 0j, 2.5j) for sign in (1, -1)])
ON_CUTS = np.concatenate([ON_CUTS, ON_CUTS.conj(), -ON_CUTS])
WITH_NAN = np.diag([1.0, np.nan, 2.0])


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True), np.errstate(all="ignore"):
        yield


def on_jax(name, *operands, **params):
    """The primitive as a function of JAX arrays, giving its result and whether it succeeded."""
    tape = Tape()
    entry = OPERATIONS[name](*[tape.add_input(x.shape, x.dtype, False) for x in operands], **params)
    return lambda *arrays: apply(entry, list(arrays))


def both(name, *operands, **params):
    result, succeeded = jax.jit(on_jax(name, *operands, **params))(*operands)
    expected = OPERATIONS[name].evaluate(*operands, **params)
    assert succeeded is None or succeeded
    assert result.dtype == expected.dtype
    return np.asarray(result), expected


def test_what_runs_on_the_host():
    """The table in docs/jax.md describes these, beside the special functions."""
    on_host = {name for name, one in OPERATIONS.items() if not form_of(one)}
    assert {name for name in on_host if not isinstance(OPERATIONS[name], Elementwise)} == {
        *("eig", "matrix_function", "frechet", "sylvester", "sparse_solve", "factored_solve"),
        *("krylov_solve", "sparse_eigenvalues", "sparse_eigenvectors"),
        *("argpartition", "partition_order", "solution", "foreign", "opaque_call"),
    }


def test_explain_names_the_callbacks():
    def f(x):
        return np.linalg.eigvalsh(np.diag(x))[0] + np.linalg.svd(np.diag(1j * x))[1][0]

    text = ad.compile(ad.GradientTape(f, np.arange(1.0, 4)), "jax").explain()
    assert "svd" in text and "eigh" not in text


def takes_floats(ufunc):
    return any(kinds.startswith("d" * ufunc.nin) for kinds in ufunc.types)


ELEMENTWISE = [one.name for ufunc, one in UFUNCS.items() if takes_floats(ufunc) and form_of(one)]


@pytest.mark.parametrize("name", [*ELEMENTWISE, *special.FORMS])
def test_elementwise_over_the_whole_line(name):
    # SciPy's digamma is the less accurate of the two beside a pole.
    line = WIDE[WIDE != 1e-9 - 1] if name == "digamma" else WIDE
    result, expected = both(name, *np.meshgrid(*[line] * len(OPERATIONS[name].rules)))
    has_inner_zero = name in ("gammaln", "loggamma", "logaddexp", "logaddexp2", "kl_div")
    floor = 4e-15 if has_inner_zero else 1e-300
    np.testing.assert_allclose(result.astype(float), expected.astype(float), 2e-13, floor)


def spoiled(x):
    x.flat[0] = np.inf
    return x


def case(name, *operands, **params):
    return pytest.param(name, operands, params, id=name)


CASES = [
    case("sin", np.arange(5, dtype=np.int32)),
    *[case(name, ON_CUTS) for name in ("sqrt", "arcsin", "arccos", "arccosh", "arcsinh", "sinh")],
    case("power", np.zeros(2, complex), np.array([1 - 1j, 0])),
    case("floor_divide", np.array([-7, 7, 3]), np.array([2, -2, 0])),
    case("fmod", np.array([-7, 7, 3]), np.array([2, -2, 0])),
    case("frexp_exponent", WIDE),
    case("argsort", np.tile(WIDE, 2), kind="stable"),
    case("argmax", WIDE),
    case("searchsorted", np.sort(WIDE), WIDE, side="right"),
    case("slice", draw(2, 9, 4), at=region(range(7, 0, -3), 2)),
    case("update", draw(2, 9, 4), draw(2, 3), at=region(range(5, 2, -1), 2)),
    case("update", draw(9), draw(3), at=region(range(1, 9, 3))),
    case("accumulate", draw(40, 4), draw(2), at=region(range(5, 3, -1), 2)),
    case("accumulate", draw(40), draw(2), at=region(range(5, 9, 2))),
    case("accumulate", draw(2, 7), draw(2, 3), at=region(range(6, 0, -2))),
    case("take", draw(2, 3, 4, 2), np.intp(7), span=2, after=1),
    case("scatter_add", draw(2, 3, 4), draw(2, 4), np.intp(1), span=1, after=1),
    case("solve", np.full((3, 3), np.nan), draw(3, 1)),  # JAX 0.12 spreads a lone NaN further
    case("solve", draw(9, 9), draw(2, 9, 3)),
    case("inverse_or_nan", np.stack([SINGULAR, draw(3, 3)])),
    case("slogdet", np.stack([SINGULAR, draw(3, 3), -draw(3, 3)])),
    case("det", draw(6, 6) + 1j * draw(6, 6, seed=1)),
    case("cofactors", np.stack([SINGULAR, draw(3, 3)])),
    case("pinv", SINGULAR, cutoff=1e-12),
    case("eigh", draw(2, 7, 7), lower=False),
    case("svd", draw(4, 9)),
    case("qr", draw(9, 4) + 1j * draw(9, 4, seed=1)),
    case("lu", draw(7, 5)),
    case("irfft", draw(4) + 1j * draw(4, seed=1), n=6),
    *[
        case("trigonometric_transform", draw(2, n), sine=sine, type=kind)
        for kind, n in [(1, 2), (2, 7), (3, 8), (4, 5)]
        for sine in (False, True)
    ],
    case("convolution", draw(50), spoiled(draw(40)), rank=1, valid=False),
    case("convolution", draw(2, 3), spoiled(draw(3, 1, 9)), rank=1, valid=False),
    case("convolution", draw(6, 7), draw(2, 9, 8), rank=2, valid=False),
    case("sliding_dot", draw(2, 90), draw(2, 40) * (1 + 2j)),
    case("recurrence", np.array([2.0]), draw(3)),
    case("recurrence", np.array([2.0, -1.0, 0.5]), draw(2, 60)),
    case("wofz", np.array([1 + 2j, -40j])),
]


@pytest.mark.parametrize(("name", "operands", "params"), CASES)
def test_agrees_with_numpy(name, operands, params):
    assert_close(*both(name, *operands, **params), 1e-12)


@pytest.mark.parametrize(
    ("name", "operands", "params"),
    [
        case("solve", SINGULAR, draw(3, 1)),
        case("solve_triangular", np.diag([1.0, 0.0]), np.zeros((2, 1)), lower=True),
        case("inverse", SINGULAR),
        case("cholesky", -np.eye(2)),
        case("svd", WITH_NAN),
        case("eig", WITH_NAN),
    ],
)
def test_fails_where_numpy_raises(name, operands, params):
    with pytest.raises(np.linalg.LinAlgError):
        OPERATIONS[name].evaluate(*operands, **params)
    assert not jax.jit(on_jax(name, *operands, **params))(*operands)[1]


def test_host_callbacks_map_in_float64():
    x, gamma = draw(3, 4, low=0.5), OPERATIONS["gamma"].evaluate
    np.testing.assert_array_equal(jax.jit(jax.vmap(on_jax("gamma", x[0])))(x)[0], gamma(x))
    np.testing.assert_array_equal(on_jax("gamma", x)(x)[0], gamma(x))


@pytest.mark.parametrize(
    ("name", "operands", "params"),
    [
        case("update", draw(90), draw(2), at=region(range(3, 5))),
        case("accumulate", draw(90), draw(), at=region(4)),
        case("take", draw(9, 2), np.intp(1), span=1, after=1),
        case("scatter", draw(9), draw(), np.intp(1), span=1, after=0),
        case("scatter_add", draw(9), draw(), np.intp(1), span=1, after=0),
    ],
)
def test_blocks_go_by_slices(name, operands, params):
    text = str(jax.make_jaxpr(on_jax(name, *operands, **params))(*operands))
    assert not re.search("scatter|gather", text)
