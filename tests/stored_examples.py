"""What the files in `stored/` hold. They name the classes and functions here, which must stay."""

import dataclasses
import functools
import typing

import jax
import numpy as np

import dispatchad as ad

X = np.array([0.5, 2.0])


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: float
    rate: float = ad.no_derivative(default=3.0)


class Pair(typing.NamedTuple):
    layer: Layer
    scale: float


PAIR = Pair(Layer(X, 4.0), 5.0)


def loss(pair):
    layer = pair.layer
    return pair.scale * (layer.weights @ layer.weights + layer.rate * layer.bias)


@ad.primitive
def cube(x):
    return x**3


@ad.pullback_of(cube)
def _(dy, y, x):
    return 3 * x**2 * dy


def tapes():
    """Of NumPy's functions, which a pickle finds by name in any environment."""
    gradient_tape = ad.GradientTape(np.dot, X, args=(3 * X,))
    return {
        "result": ad.hessian_(ad.HessianResult(X), np.prod, X),
        "derivative_tape": ad.DerivativeTape(np.sin, 1.0),
        "gradient_tape": gradient_tape,
        "jacobian_tape": ad.JacobianTape(np.copyto, np.zeros(2), X, sparse=True),
        "hessian_tape": ad.HessianTape(np.prod, X),
        "compiled": ad.compile(gradient_tape, "numpy", check=True),
        "prepared": ad.prepare(np.multiply, wrt=1, sparse=True),
    }


def devices():
    backend = ad.JaxBackend("cpu")
    return {
        "compiled": ad.compile(ad.GradientTape(np.prod, X), backend),
        "prepared": ad.prepare(np.prod, backend=backend),
        "mesh": ad.JaxBackend(mesh=jax.sharding.Mesh(jax.devices("cpu")[:1], ("data",))),
    }


def structures():
    return {
        "gradient": ad.gradient(loss, PAIR),
        "result": ad.gradient_(ad.GradientResult(PAIR), loss, PAIR),
        "tape": ad.GradientTape(loss, PAIR),
        "compiled": ad.compile(ad.HessianTape(loss, PAIR)),
        "method": ad.prepare(loss).gradient,
    }


def features():
    on_tape = ad.linearize(ad.JacobianTape(np.square, X), X)[1]
    return {
        "bounds": ad.bounds(np.negative, X, 2 * X),
        "intervals": ad.bounds(np.negative, X, 2 * X, "interval"),
        "skip": ad.skip(np.sin),
        "finite_difference": ad.finite_difference(np.sin),
        "skip_tape": ad.JacobianTape(ad.skip(np.sin), X),
        "stop_gradient_tape": ad.JacobianTape(ad.stop_gradient, X),
        "primitive_tape": ad.JacobianTape(cube, X),
        "linear_map": on_tape,
        "transposed_map": on_tape.T,
        "native_map": ad.linearize(np.square, X, backend="native")[1],
        "identity_transposed": ad.linear_transpose(np.ravel, X),
        "decorator": ad.prepare(wrt=1),
        "partial": functools.partial(ad.gradient, np.prod),
    }


def frozen():
    tape = ad.GradientTape(np.prod, X, frozen=True)
    return {
        "tape": tape,
        "compiled": ad.compile(tape),
        "prepared": ad.prepare(np.prod, frozen=True),
    }


def errors():
    made = {name: getattr(ad, name)("why") for name in ad.__all__ if name.endswith("Error")}
    try:
        with ad.debug_nans(), np.errstate(all="ignore"):
            ad.derivative(lambda t: np.log(t), -1.0)
    except FloatingPointError as error:
        made["NotANumberError"] = error
    for error in made.values():
        error.filename, error.lineno = "model.py", 7
    return made


def names():
    """Each public function and class, which a pickle refers to by its module and name."""
    found = {name: getattr(ad, name) for name in ad.__all__ if name not in ("move", "zero_tangent")}
    return found | {f"random.{name}": getattr(ad.random, name) for name in ad.random.__all__}


def mapped():
    dot = ad.vmap(np.dot, in_axes=(1, None))
    return {
        "mapped": dot,
        "prepared": ad.prepare(dot),
        "around": ad.vmap(ad.prepare(np.prod).gradient, 0, 1),
    }
