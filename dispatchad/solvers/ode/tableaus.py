"""The coefficients of each one-step method."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from dispatchad.ir import Array

EXPLICIT, STIFF = ("RK23", "RK45", "DOP853"), "Rodas5P"


class Tableau(NamedTuple):
    """Stage `i` is a slope `k[i]` at time `t + h * nodes[i]` and state `y + h * coupling[i] @ k`.

    A step adds `h * weights @ k`, and each row of `h * errors @ k` estimates its error. Within the
    step, the weights are `dense @ (θ, θ², ...)`. A Rosenbrock method also has the last three.
    """

    nodes: Array
    coupling: Array
    weights: Array
    errors: Array
    dense: Array
    order: int  # the power of `h` in the error estimate
    gamma: float = 0
    feedback: Array = np.zeros(0)  # of the earlier stages, into a stage's right-hand side
    drift: Array = np.zeros(0)  # of the derivative in time

    def without_dense_output(self) -> "Tableau":
        """Only the stages that a step needs."""
        count = 1 + int(np.flatnonzero(np.vstack([self.weights, self.errors]).any(axis=0))[-1])
        return self._replace(
            nodes=self.nodes[:count],
            coupling=self.coupling[:count, :count],
            weights=self.weights[:count],
            errors=self.errors[:, :count],
        )


def _matrix(rows: Any, width: int) -> Array:
    return np.array([np.pad(np.asarray(row, float), (0, width - len(row))) for row in rows])


def _monomials(terms: list[Array]) -> Array:
    """The weights of `θ (a + (1 - θ) (b + ...))`, in which each term is given with its factor."""
    weights, factors = terms[::2], terms[1::2]
    products = [functools.reduce(polynomial.polymul, factors[: k + 1]) for k in range(len(factors))]
    dense: Array = np.array(weights).T @ _matrix(products, len(factors) + 1)[:, 1:]
    return dense


_THETA, _REST = np.array([0.0, 1.0]), np.array([1.0, -1.0])


def _pair(method: Any) -> Tableau:
    """SciPy's classes hold the published numbers. The slope at the step's end is a stage here."""
    count = len(method.B) + 1
    coupling = _matrix([*method.A, method.B], count)
    order = method.error_estimator_order + 1
    return Tableau(np.append(method.C, 1), coupling, coupling[-1], method.E[None], method.P, order)


def _dop853(method: Any) -> Tableau:
    """Hairer, Nørsett and Wanner (1993), II.10. Three further stages serve the dense output."""
    count = method.D.shape[1]
    coupling = _matrix([*method.A, method.B, *method.A_EXTRA], count)
    weights, (first, last) = coupling[len(method.B)], np.eye(count)[[0, len(method.B)]]
    rows = [weights, first - weights, 2 * weights - first - last, *method.D]
    dense = _monomials([x for k, row in enumerate(rows) for x in (row, (_THETA, _REST)[k % 2])])
    nodes = np.concatenate([method.C, [1], method.C_EXTRA])
    return Tableau(nodes, coupling, weights, _matrix([method.E5, method.E3], count), dense, 8)


# Steinebach (2023), "Construction of Rosenbrock-Wanner method Rodas5P", BIT 63, 27.
# fmt: off
_LAST = [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
         0.030198172008377946]
_COUPLING = [
    [], [3.0], [2.849394379747939, 0.45842242204463923],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
    _LAST, [*_LAST, 1], [*_LAST, 1, 1],
]
_FEEDBACK = [
    [], [-14.155112264123755], [-17.97296035885952, -2.859693295451294],
    [147.12150275711716, -1.41221402718213, 71.68940251302358],
    [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
    [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471],
    [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662],
    [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627],
]
_NODES = [0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664,
          1, 1, 1]
_DRIFT = [0.21193756319429014, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
          2.325825639765069, 0, 0, 0]
_DENSE = [
    [25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493],
    [-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372],
    [11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722],
]
# fmt: on


def _rodas5p() -> Tableau:
    weights, (a, b, c) = np.array([*_LAST, 1, 1, 1]), np.array(_DENSE)
    return Tableau(
        np.array(_NODES),
        _matrix(_COUPLING, 8),
        weights,
        np.eye(8)[-1:],
        _monomials([weights, _THETA, a, _REST, b, _THETA, c, _THETA]),
        order=5,
        gamma=_DRIFT[0],
        feedback=_matrix(_FEEDBACK, 8),
        drift=np.array(_DRIFT),
    )


@functools.cache
def tableau_for(name: str) -> Tableau:
    from scipy import integrate  # slow to import

    if name == STIFF:
        return _rodas5p()
    return (_dop853 if name == "DOP853" else _pair)(getattr(integrate, name))
