"""What has been released. Names and optional parameters may be added, but none may change."""

import functools
import inspect
import pkgutil
import types

import numpy as np
import pytest

import dispatchad as ad
import dispatchad.seeding

RELEASED = """
BackendError(message)
CompiledTape
CompiledTape.as_jax()
CompiledTape.backend
CompiledTape.reasons
CompiledTape.recordings
CompiledTape.reset()
DerivativeTape(f, x, *, args=())
DerivativeTape.reasons
DerivativeTape.recordings
DerivativeTape.reset()
DiffResult(value, *derivs)
DiffResult.copy()
DiffResult.derivative
DiffResult.derivs
DiffResult.gradient
DiffResult.hessian
DiffResult.jacobian
DiffResult.value
DispatchADError(message)
FragileDerivativeWarning
GradientResult(x)
GradientTape(f, x, *, args=())
GradientTape.reasons
GradientTape.recordings
GradientTape.reset()
HessianResult(x)
HessianTape(f, x, *, args=(), sparse=False)
HessianTape.reasons
HessianTape.recordings
HessianTape.reset()
InputError(message)
JacobianResult(y, x=None)
JacobianTape(f, *y_x, x=None, args=(), sparse=False)
JacobianTape.reasons
JacobianTape.recordings
JacobianTape.reset()
JaxBackend(device=None, mesh=None)
JaxBackend.device
JaxBackend.mesh
NoRuleError(message)
NotLinearError(message)
PreparedFunction
PreparedFunction.derivative(*args, **kwargs)
PreparedFunction.gradient(*args, **kwargs)
PreparedFunction.hessian(*args, **kwargs)
PreparedFunction.hvp(x, v, /, *args, **kwargs)
PreparedFunction.jacobian(*args, **kwargs)
PreparedFunction.jvp(x, v, /, *args, **kwargs)
PreparedFunction.reasons
PreparedFunction.recordings
PreparedFunction.reset()
PreparedFunction.value_and_gradient(*args, **kwargs)
PreparedFunction.vjp(x, w, /, *args, **kwargs)
PreparedFunction.weighted_hessian(x, v, /, *args, **kwargs)
StaleTapeError(message)
TapeTooLongError(message)
TrackedArray
TrackedReal
UntrackedError(message)
available_backends()
bounds(f, lower, upper, method="crown", args=())
check_derivatives(f, x, order=2, *, args=None)
compile(tape, backend=None, check=False)
debug_nans()
deriv(tracked)
derivative(f, t, *, args=None, backend=None)
derivative_(result, f, t, *, args=None, backend=None)
finite_difference(g)
flatten(x)
gradient(f, x, *, args=None, backend=None)
gradient_(result, f, x, *, args=None, backend=None)
hessian(f, x, *, args=None, backend=None, sparse=False)
hessian_(result, f, x, *, args=None, backend=None, sparse=False)
hvp(f, x, v, *, args=None, backend=None)
jacobian(f, *y_x, x=None, args=None, backend=None, sparse=False)
jacobian_(result, f, *y_x, x=None, args=None, backend=None, sparse=False)
jvp(f, x, v, *, args=None, backend=None)
limits(*, max_instructions)
linear_transpose(f, x, args=())
linearize(f, x, *, args=None, backend=None)
move(x, by)
no_derivative(**options)
prepare(f=None, wrt=0, backend=None, sparse=False, check=False)
primitive(function=None, *, residuals=False)
pullback_of(g)
pushforward_of(g)
skip(g)
stop_gradient(x)
use_backend(name)
value(tracked)
value_and_gradient(f, x, *, args=None, has_aux=False, backend=None)
vjp(f, x, w, *, args=None, backend=None)
vmap(f, in_axes=0, out_axes=0)
zero_tangent(x)
random.beta(rng, a, b, size=None)
random.dirichlet(rng, alpha, size=None)
random.exponential(rng, scale=1.0, size=None)
random.gamma(rng, shape, scale=1.0, size=None)
random.gumbel(rng, loc=0.0, scale=1.0, size=None)
random.laplace(rng, loc=0.0, scale=1.0, size=None)
random.logistic(rng, loc=0.0, scale=1.0, size=None)
random.lognormal(rng, mean=0.0, sigma=1.0, size=None)
random.multivariate_normal(rng, mean, cov, size=None, **options)
random.normal(rng, loc=0.0, scale=1.0, size=None)
random.pareto(rng, a, size=None)
random.rayleigh(rng, scale=1.0, size=None)
random.uniform(rng, low=0.0, high=1.0, size=None)
random.weibull(rng, a, size=None)
seeding.construct_result(*output_and_input)
seeding.extract_result_(result, output, *input)
seeding.extract_result_value_(result, output)
seeding.seeded_reverse_pass_(*result_output_input_tape)
LinearMap.T(seed)
LinearMap.as_operator()
Bounds.linear_lower
Bounds.linear_upper
Bounds.lower
Bounds.upper
DispatchADError.filename
DispatchADError.lineno
""".strip().splitlines()

BUILT_IN_BASES = {
    ad.BackendError: RuntimeError,
    ad.InputError: ValueError,
    ad.NoRuleError: NotImplementedError,
    ad.NotLinearError: ValueError,
    ad.StaleTapeError: RuntimeError,
    ad.TapeTooLongError: RuntimeError,
    ad.UntrackedError: TypeError,
}
# Their members are looked up on an instance, as the class is not exported or does not show them.
EXAMPLES = types.SimpleNamespace(
    Bounds=lambda: ad.bounds(np.sin, np.zeros(2), np.ones(2)),
    DispatchADError=lambda: ad.DispatchADError("message"),
    LinearMap=lambda: ad.linearize(np.sin, np.ones(2))[1],
)


def look_up(name):
    owner, *path = name.split(".")
    root = getattr(EXAMPLES, owner)() if path and owner in vars(EXAMPLES) else getattr(ad, owner)
    return functools.reduce(getattr, path, root)


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]


def still_fits(released, now):
    """Whether each released parameter is as it was and where it was, and any other is optional.

    One that was required may have become optional.
    """
    required = {p.name for p in released if p.default is p.empty}
    now = [p.replace(default=p.empty) if p.name in required else p for p in now]
    positional = [p for p in released if p.kind <= p.VAR_POSITIONAL]
    added = [p for p in now if p not in released]
    return (
        now[: len(positional)] == positional
        and all(p in now for p in released)
        and all(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in added)
    )


@pytest.mark.parametrize("row", RELEASED)
def test_released_names_and_signatures_stay(row):
    name, bracket, parameters = row.partition("(")
    found = look_up(name)
    assert "." in name or name in ad.__all__
    if bracket:
        released = eval(f"lambda {parameters[:-1]}: None")
        assert still_fits(parameters_of(released), parameters_of(found))


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        (lambda f, x=1, more=None, *, args=(), other=0: None, True),
        (lambda f, y=1, *, args=(): None, False),
        (lambda f, x=2, *, args=(): None, False),
        (lambda f, more=None, x=1, *, args=(): None, False),
        (lambda f, x=1, *, args=(), required: None, False),
        (lambda f, x=1: None, False),
    ],
)
def test_only_additions_fit(now, fits):
    assert still_fits(parameters_of(lambda f, x=1, *, args=(): None), parameters_of(now)) is fits


@pytest.mark.parametrize(
    ("prefix", "module"), [("", ad), ("random.", ad.random), ("seeding.", dispatchad.seeding)]
)
def test_every_export_is_held(prefix, module):
    held = {row.partition("(")[0] for row in RELEASED}
    assert {prefix + name for name in module.__all__} <= held


@pytest.mark.parametrize(("error", "base"), BUILT_IN_BASES.items())
def test_errors_keep_their_bases(error, base):
    assert issubclass(error, ad.DispatchADError)
    assert issubclass(error, base)


def test_no_name_hides_a_submodule():
    assert not set(ad.__all__) & {module.name for module in pkgutil.iter_modules(ad.__path__)}
