"""The common functions of jax.nn, in NumPy."""

import math
from typing import Any

import numpy as np

from dispatchad.overloads.jax.differences import from_scipy


def _special(name: str) -> Any:
    return from_scipy("special", name)


def _sigmoid(x: Any) -> Any:
    return _special("expit")(x)


def _softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


def _elu(x: Any, alpha: Any = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


def _gelu(x: Any, approximate: bool = True) -> Any:
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * _special("ndtr")(x)


_FUNCTIONS: dict[str, Any] = {
    "relu": lambda x: np.where(x <= 0, 0, x),
    "relu6": lambda x: np.where(x <= 0, 0, np.where(x >= 6, 6, x)),
    "leaky_relu": lambda x, negative_slope=0.01: np.where(x >= 0, x, negative_slope * x),
    "elu": _elu,
    "gelu": _gelu,
    "sigmoid": _sigmoid,
    "log_sigmoid": lambda x: -_softplus(-x),
    "softplus": _softplus,
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "soft_sign": lambda x: x / (1 + np.abs(x)),
    "softmax": lambda x, axis=-1: _special("softmax")(x, axis),
    "log_softmax": lambda x, axis=-1: _special("log_softmax")(x, axis),
}
NEURAL = {f"jax.nn.{name}": function for name, function in _FUNCTIONS.items()}
