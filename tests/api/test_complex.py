"""Complex inputs and outputs, against closed forms and differences in each part."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
from checks import BACKENDS, assert_close, finite_differences, named
from scipy.integrate import solve_ivp

import dispatchad as ad

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


A, B, Z, V, W = draw(4, 3), draw(4), draw(3), draw(3), draw(4)
X = np.array([0.3, -0.8, 1.1])


def misfit(z):
    return np.sum(abs(A @ z - B) ** 2)


def misfit_gradient(z):
    return 2 * A.conj().T @ (A @ z - B)


def waves(x):
    return np.exp(A @ x)


def waves_jacobian(x):
    return waves(x)[:, None] * A


def by_parts(f, z):
    """The gradient of a real function, from differences."""
    z = np.asarray(z)
    (slopes,) = finite_differences(lambda p: f(p[0] + 1j * p[1]), np.array([z.real, z.imag]))
    return (slopes[: z.size] + 1j * slopes[z.size :]).reshape(z.shape)


@pytest.fixture(params=["function", "tape", *BACKENDS, *[f"eager {one}" for one in BACKENDS[1:]]])
def form(request):
    """Makes what stands for a function in the operators."""

    def make(kind, f, x):
        if request.param.startswith(("function", "eager")):
            return f
        return kind(f, x) if request.param == "tape" else ad.compile(kind(f, x), request.param)

    with ad.use_backend(request.param.split()[-1]) if " " in request.param else np.errstate():
        yield make


def test_gradient_and_hvp(form):
    f = form(ad.GradientTape, misfit, Z)
    for z in (Z, V, 2 * V):
        assert_close(ad.gradient(f, z), misfit_gradient(z))
        y, gradient = ad.value_and_gradient(f, z)
        assert y.dtype == float
        assert_close(y, misfit(z))
        assert_close(gradient, misfit_gradient(z))
        assert_close(ad.hvp(f, z, V), 2 * A.conj().T @ A @ V)
        assert_close(ad.jvp(f, z, V)[1], np.vdot(misfit_gradient(z), V).real)
        assert_close(ad.vjp(f, z, 2 + 3j)[1], 2 * misfit_gradient(z))
    assert misfit(Z - 1e-3 * ad.gradient(f, Z)) < misfit(Z)


def test_preallocated_gradient(form):
    f = form(ad.GradientTape, misfit, Z)
    array, result = np.empty(3, complex), ad.GradientResult(Z)
    for z in (Z, V, 2 * V):
        assert ad.gradient_(array, f, z) is array
        assert ad.gradient_(result, f, z) is result
        assert_close(array, misfit_gradient(z))
        assert_close(result.gradient, misfit_gradient(z))
        assert_close(result.value, misfit(z))
    assert pickle.loads(pickle.dumps(result)) == result


def test_scalar_input(form):
    f = form(ad.GradientTape, lambda z: (z**3).real + abs(z) ** 2, 1 + 2j)
    result = ad.GradientResult(1j)
    for z in (1 + 2j, 0.5 - 1j, np.complex128(2j), 3 + 0j):
        expected = np.conj(3 * z**2) + 2 * z
        assert_close(ad.gradient(f, z), expected)
        assert_close(ad.gradient_(result, f, z).gradient, expected)


def test_complex_output(form):
    f = form(ad.JacobianTape, waves, X)
    array, result = np.empty((4, 3), complex), ad.JacobianResult(B, X)
    for x in (X, X / 2, -X):
        expected = waves_jacobian(x)
        assert_close(ad.jacobian(f, x), expected)
        assert_close(ad.jacobian_(array, f, x), expected)
        assert_close(ad.jacobian_(result, f, x).jacobian, expected)
        assert_close(result.value, waves(x))
        assert_close(ad.jvp(f, x, X)[1], expected @ X)
        pulled = ad.vjp(f, x, W)[1]
        assert pulled.dtype == float
        assert_close(pulled, (W.conj() @ expected).real)


def test_jacobian_by_rows(form):
    f = form(ad.JacobianTape, lambda x: waves(x)[:2], X)
    for x in (X, -X):
        assert_close(ad.jacobian(f, x), waves_jacobian(x)[:2])


def test_derivative(form):
    scalar = form(ad.DerivativeTape, lambda t: np.exp(2j * t), 0.3)
    vector = form(ad.DerivativeTape, lambda t: np.exp(B * t), 0.3)
    result = ad.DiffResult(0.0, 0.0, 0.0)
    for t in (0.3, 0.7, 0.9):
        assert_close(ad.derivative(scalar, t), 2j * np.exp(2j * t))
        assert_close(ad.derivative(vector, t), B * np.exp(B * t))
        ad.derivative_(result, scalar, t)
        assert_close([result.value, *result.derivs], np.exp(2j * t) * np.array([1, 2j, -4]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_prepared_products(backend):
    prepared = ad.prepare(lambda z, c: c * np.exp(A @ z) + np.conj(A @ z), backend=backend)
    for z, c in [(Z, 2.0), (V, 3.0), (Z / 2, 0.5)]:
        holomorphic = c * waves_jacobian(z)
        assert_close(prepared(z, c), c * waves(z) + np.conj(A @ z))
        assert_close(prepared.jvp(z, V, c), holomorphic @ V + np.conj(A @ V))
        assert_close(prepared.jvp(z, X, c), holomorphic @ X + np.conj(A @ X))
        assert_close(prepared.vjp(z, W, c), holomorphic.conj().T @ W + A.conj().T @ W.conj())
    assert prepared.recordings == 1


def branchy(z):
    total = 0.0
    for k in range(30):
        one = z[k % 3] * np.exp(0.4j * k)
        total += abs(one) ** 2 if one.real > 0 else one.imag
    return total


def escaping(z):
    c, u = z[0] / 4 + 0.6, z[1] / 10
    while abs(u) < 4:
        u = u * u + c
    return np.log(abs(u))


def stored(z):
    out = np.zeros((2, 3), complex)
    out[0], out[1, ::2] = z, z[:2].conj()
    out[1] *= z
    return np.linalg.norm(out + 1)


def evolved(z):
    h = np.outer(z, V.conj()) + np.outer(V, z.conj())
    return abs(scipy.linalg.expm(-0.3j * h)[0, 1]) ** 2 + np.linalg.eigvalsh(h)[-1]


def integrated(z):
    path = solve_ivp(lambda t, u: z * u / 3, (0, 1), V * z, rtol=1e-10, atol=1e-12)
    return np.sum(abs(path.y[:, -1]))


@named(
    branchy,
    escaping,
    stored,
    evolved,
    integrated,
    lambda z: np.sum(np.angle(z) * z.imag),
    lambda z: np.sum(abs(np.fft.fft(z, 8)) ** 3),
    lambda z: np.vdot(z, np.linalg.solve(A[:3] + np.diag(z), z)).real,
    lambda z: np.var(z) + np.sum(np.sqrt(z) * np.log(z)).imag,
    lambda z: np.linalg.svd(A * z, compute_uv=False)[0],
    lambda z: abs(np.polyval(z, 0.3 + 0.1j)) + scipy.special.erf(z[0]).real,
    lambda z: np.sum(z.view(float) ** 3),
    lambda z: z[0].real,
)
def test_gradients_agree_with_differences(f):
    prepared = ad.prepare(f, backend="native")
    assert_close(ad.gradient(f, Z), by_parts(f, Z), 1e-6)
    for z in (Z, Z + 0.01 * V):
        assert_close(prepared.gradient(z), by_parts(f, z), 1e-6)
    step = 1e-5
    change = ad.gradient(f, Z + step * V) - ad.gradient(f, Z - step * V)
    assert_close(ad.hvp(f, Z, V), change / (2 * step), 1e-5)


def test_one_complex_number_through_a_while():
    def f(c):
        u = c
        while abs(u) < 4:
            u = u * u + c
        return abs(u)

    prepared = ad.prepare(f, backend="native")
    for c in (0.3 + 0.01j, 0.31 + 0.02j):
        assert_close(prepared.gradient(c), by_parts(f, c), 1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sparse_and_compressed_jacobians(backend):
    def f(x):
        return np.exp(1j * x[1:]) * x[:-1] + 1j * x[0]

    x = np.linspace(1, 2, 200)
    real, imaginary = (finite_differences(lambda x, p=p: p(f(x)), x) for p in (np.real, np.imag))
    assert_close(ad.jacobian(f, x, sparse=True).toarray(), real + 1j * imaginary, 1e-7)
    for sparse in (False, True):
        tape = ad.compile(ad.JacobianTape(f, x / 2, sparse=sparse), backend)
        found = scipy.sparse.csr_array(ad.jacobian(tape, x)).toarray()
        assert_close(found, real + 1j * imaginary, 1e-7)


@dataclasses.dataclass
class Beam:
    amplitude: complex
    modes: np.ndarray
    width: float


def power(beam):
    return beam.width**2 * abs(beam.amplitude) ** 2 + misfit(beam.modes)


def test_structures_and_tuples_mix_real_and_complex():
    beam = Beam(1 + 2j, Z, 3.0)
    for found in (
        ad.gradient(power, beam),
        ad.prepare(power).gradient(beam),
        ad.gradient_(ad.GradientResult(beam), power, beam).gradient,
    ):
        assert_close(found.amplitude, 18 + 36j)
        assert_close(found.modes, misfit_gradient(Z))
        assert not np.iscomplexobj(found.width)
        assert_close(found.width, 30.0)
    assert power(ad.move(beam, -1e-3 * found)) < power(beam)
    assert ad.gradient(lambda a, z: a * abs(z) ** 2, (2.0, 1j)) == (1, 4j)
    assert ad.prepare(lambda a, z: max(a, 0) * abs(z) ** 2, wrt=(0, 1)).gradient(2.0, 1j) == (1, 4j)
    assert_close(ad.gradient(misfit, list(Z)), misfit_gradient(Z))


def test_single_precision_is_kept():
    z, x = Z.astype(np.complex64), X.astype(np.float32)
    assert ad.gradient(lambda z: np.sum(abs(z)), z).dtype == np.complex64
    assert ad.jacobian(lambda x: np.exp(1j * x), x).dtype == np.complex64
    result = ad.DiffResult(np.float32(0), np.float32(0))
    ad.derivative_(result, lambda t: 1j * t, np.float32(2))
    assert (result.value, result.derivative) == (2j, 1j)


def test_constant_output(form):
    f = form(ad.GradientTape, lambda z: 1.0, Z)
    assert ad.gradient(f, Z).dtype == complex
    assert not ad.gradient_(np.ones(3, complex), f, Z).any()
    assert ad.jacobian(form(ad.JacobianTape, lambda x: B, X), X).dtype == complex


def test_writing_form():
    def fill(y, x):
        y[:] = waves(x)

    y = np.empty(4, complex)
    assert_close(ad.jacobian(fill, y, X), waves_jacobian(X))
    assert_close(y, waves(X))


def test_nesting():
    def slope(x):
        return np.sum(abs(ad.gradient(misfit, x * Z)) ** 2)

    expected = finite_differences(lambda x: np.sum(abs(misfit_gradient(x * Z)) ** 2), X)[0]
    assert_close(ad.gradient(slope, X), expected, 1e-7)


def test_device_arrays():
    with jax.enable_x64(True):
        z = jnp.asarray(Z)
        result = ad.gradient_(ad.GradientResult(z), misfit, z)
        for found in (ad.gradient(misfit, z), ad.prepare(misfit).gradient(z), result.gradient):
            assert isinstance(found, jax.Array)
            assert_close(np.asarray(found), misfit_gradient(Z))
        assert_close(np.asarray(ad.jacobian(waves, jnp.asarray(X))), waves_jacobian(X))
        pure = ad.compile(ad.JacobianTape(waves, X)).as_jax()
        assert_close(np.asarray(jax.jit(pure)(-X)), waves_jacobian(-X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ad.jacobian(waves, Z), r"re \+ 1j \* im"),
        (lambda: ad.JacobianTape(waves, Z), r"re \+ 1j \* im"),
        (lambda: ad.prepare(waves).jacobian(Z), r"re \+ 1j \* im"),
        (lambda: ad.jacobian(power, Beam(1j, Z, 1.0)), "complex"),
        (lambda: ad.hessian(misfit, Z), "hvp"),
        (lambda: ad.gradient_(ad.HessianResult(Z), misfit, Z), "hvp"),
        (lambda: ad.derivative(np.exp, 1j), "jvp"),
        (lambda: ad.gradient(lambda z: z @ z, Z), "real output"),
        (lambda: ad.hvp(lambda z: z @ z, Z, V), "real output"),
        (lambda: ad.jvp(waves, X, V), "v is complex"),
        (lambda: ad.vjp(np.sin, X, V), "w is complex"),
        (lambda: ad.linearize(waves, X), "jvp and vjp"),
        (lambda: ad.linearize(ad.GradientTape(misfit, Z), Z), "jvp and vjp"),
        (lambda: ad.linear_transpose(lambda z: 2 * z, Z), "jvp and vjp"),
        (lambda: ad.bounds(misfit, Z, Z), "real"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ad.InputError, match=message):
        call()


def test_the_way_out_works():
    along_re, along_im = ad.jacobian(lambda re, im: waves(re + 1j * im), (Z.real, Z.imag))
    assert_close(along_re, waves_jacobian(Z))
    assert_close(along_im, 1j * waves_jacobian(Z))


def test_real_results_are_refused_untouched(form):
    f, g = form(ad.GradientTape, misfit, Z), form(ad.JacobianTape, waves, X)
    for _ in range(2):
        ad.gradient_(np.empty(3, complex), f, Z)
        ad.jacobian_(ad.JacobianResult(B, X), g, X)
    gradient, result = np.zeros(3), ad.DiffResult(np.zeros(4), np.zeros((4, 3), complex))
    for call in (lambda: ad.gradient_(gradient, f, Z), lambda: ad.jacobian_(result, g, X)):
        with pytest.raises(ad.InputError, match="complex dtype"):
            call()
    assert not (gradient.any() or result.value.any() or result.jacobian.any())


def test_one_prepared_function_at_real_and_complex_points():
    prepared = ad.prepare(misfit, backend="native")
    for _ in range(3):
        assert_close(prepared.gradient(X), misfit_gradient(X).real)
        assert_close(prepared.gradient(Z), misfit_gradient(Z))
        with pytest.raises(ad.InputError, match="hvp"):
            prepared.hessian(Z)


def test_check_derivatives():
    ad.check_derivatives(waves, Z / 3)
    ad.check_derivatives(power, Beam(1 + 2j, Z, 3.0), order=1)

    @ad.primitive
    def right(z):
        return z**2

    @ad.primitive
    def wrong(z):
        return z**2

    ad.pullback_of(right)(lambda dy, y, z: dy * 2 * z)
    ad.pullback_of(wrong)(lambda dy, y, z: dy * 2 * np.conj(z))
    ad.check_derivatives(right, Z, order=1)
    with pytest.raises(AssertionError, match="is wrong"):
        ad.check_derivatives(wrong, Z, order=1)


def test_a_shortcut_for_real_values_is_fragile():
    def f(z):
        return z.real if z.imag == 0 else z.real + z.imag

    with pytest.warns(ad.FragileDerivativeWarning):
        ad.gradient(f, 1 + 0j)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "f", [np.arcsin, np.arccos, np.arccosh, np.arctanh, np.sqrt, np.log, lambda z: z**0.3]
)
def test_slopes_along_a_branch_cut_are_those_of_the_side_that_the_value_is_on(f, backend):
    def both_sides(t):
        return np.concatenate([f(t + 0j), f(np.conj(t + 0j))])

    t = np.array([-3.0, -0.4, 0.6, 2.0])
    model, step = ad.prepare(both_sides, backend=backend), 1e-4
    ends = [both_sides(t + k * step) for k in (-1, 0, 1)]
    for _ in range(2):
        assert_close(model(t), ends[1], 1e-12)
        assert_close(model.jvp(t, np.ones(4)), (ends[2] - ends[0]) / (2 * step), 1e-6)
    second = ad.derivative(lambda s: ad.derivative(lambda r: both_sides(t + r), s), 0.0)
    assert_close(second, (ends[0] - 2 * ends[1] + ends[2]) / step**2, 1e-5)


def test_complex_digamma():
    z = np.array([1 + 1j, 0.3 - 2j, -4.4 + 0.1j, -2 - 300j, 40 + 0j, -0.5 + 0j])
    psi, step = scipy.special.psi, 1e-5
    expected = (psi(z + step) - psi(z - step)) / (2 * step)
    assert_close(ad.jvp(psi, z, np.ones(6, complex))[1], expected, 1e-7)
    assert_close(ad.jvp(psi, 1 + 0j, 1 + 0j)[1], np.pi**2 / 6, 1e-14)
    ad.check_derivatives(scipy.special.gamma, z[:3])


def test_finite_difference_of_complex_arguments():
    box = ad.finite_difference(lambda z, t: t * z * abs(z))
    z, v = np.array([1 + 2j, -0.5j]), np.array([0.3 - 1j, 2 + 1j])

    def along(z, v):
        return 1.5 * (v * abs(z) + z * (z.conj() * v).real / abs(z))

    assert_close(ad.jvp(lambda z: box(z, 1.5), z, v)[1], along(z, v), 1e-7)
    in_z, in_t = ad.gradient(lambda z, t: np.sum(abs(box(z, t)) ** 2), (z, 1.5))
    assert_close(in_z, 9 * z * abs(z) ** 2, 1e-7)
    assert_close(in_t, 3 * np.sum(abs(z) ** 4), 1e-7)


def test_products_name_their_order_of_arguments():
    t, y = np.array([5.0, 11]), np.array([2.0, 3])
    model = ad.prepare(lambda t, y: t * y**3, wrt=(0, 1))
    assert_close(model.jvp((t, y), (0 * t, y)), 3 * t * y**3)
    with pytest.raises(ad.InputError, match=r"takes \(x, v, \*others\)"):
        model.jvp(t, y, (t, y))
