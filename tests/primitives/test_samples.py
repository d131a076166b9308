"""One tester for every primitive: both modes, second order, every back end, new inputs."""

import importlib
import pkgutil

import numpy as np
import pytest
from checks import BACKENDS, assert_close, check, finite_differences, nearby

import dispatchad as ad
from dispatchad import primitives
from dispatchad.ir import Instruction, Tape
from dispatchad.ir.instruction import concrete
from dispatchad.tracking import operand, wrap

for module in pkgutil.walk_packages(primitives.__path__, "dispatchad.primitives."):
    importlib.import_module(module.name)

CASES = [
    pytest.param(operation, sample, id=f"{name}-{i}")
    for name, operation in sorted(primitives.OPERATIONS.items())
    for i, sample in enumerate(operation.samples())
]


def is_varied(x):
    return np.asarray(x).dtype.kind in "fc"


def as_function(operation, sample):
    """The primitive as a real function of one vector, which holds its floating-point operands."""
    varied = list({id(x): x for x in sample.operands if is_varied(x)}.values())
    parts = [part for x in varied for part in (x.real, x.imag)[: 1 + np.iscomplexobj(x)]]
    x0 = np.concatenate([np.ravel(part) for part in parts] + [[0.5]])

    def f(x):
        start, values = 0, {}
        for like in varied:
            for unit in (1, 1j)[: 1 + np.iscomplexobj(like)]:
                piece = unit * x[start : start + like.size].reshape(like.shape)
                values[id(like)] = values[id(like)] + piece if unit == 1j else piece
                start += like.size
        # Integer operands are made to depend on x too, so that no back end can fold them.
        operands = [
            values[id(a)] if is_varied(a) else np.where(x[-1] > 0, a, np.zeros_like(a))[()]
            for a in sample.operands
        ]
        y = wrap(operation(*map(operand, operands), **sample.params))
        return (np.real(y) + 0.7 * np.imag(y) if np.iscomplexobj(y) else y) * x[-1]

    return f, x0


@pytest.mark.parametrize("name", sorted(primitives.OPERATIONS))
def test_has_samples(name):
    assert primitives.OPERATIONS[name].samples()


@pytest.mark.parametrize(("operation", "sample"), CASES)
def test_inferred_type_is_the_value_s(operation, sample):
    tape = Tape()
    inputs = [tape.add_input(x.shape, x.dtype, False) for x in sample.operands]
    inferred = operation(*inputs, **sample.params)
    value = concrete(operation(*sample.operands, **sample.params))
    assert type(inferred) is Instruction
    assert (inferred.shape, inferred.dtype) == (value.shape, value.dtype)


@pytest.mark.parametrize(("operation", "sample"), CASES)
def test_derivatives(operation, sample):
    f, x = as_function(operation, sample)
    check(f, x, backends=())


@pytest.mark.parametrize(
    "backend", [pytest.param(b, marks=[pytest.mark.slow] if b == "jax" else []) for b in BACKENDS]
)
@pytest.mark.parametrize(("operation", "sample"), CASES)
def test_compiled(operation, sample, backend):
    f, x = as_function(operation, sample)
    other = nearby(x)
    weights = np.random.default_rng(2).normal(size=np.shape(f(x)))

    def weighted(x):
        return np.sum(weights * f(x) ** 2)

    # Forward over reverse: one kernel holds the value and both sweeps.
    compiled = ad.compile(ad.HessianTape(weighted, x), backend)
    result = ad.hessian_(ad.HessianResult(x), compiled, other)
    assert compiled.recordings == 1
    assert_close(result.value, weighted(other))
    assert_close(result.gradient, finite_differences(weighted, other)[0], 1e-6)
    assert_close(result.hessian, ad.hessian(weighted, other))


@pytest.mark.parametrize(("operation", "sample"), [case for case in CASES if case.values[0].linear])
def test_transpose_identity(operation, sample):
    f, x = as_function(operation, sample)
    rng = np.random.default_rng(3)
    y, jacobian = ad.linearize(f, x)
    v, w = rng.normal(size=x.shape), rng.normal(size=y.shape)
    assert_close(np.sum(jacobian(v) * w), v @ jacobian.T(w), 1e-12)
