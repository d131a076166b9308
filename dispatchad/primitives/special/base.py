"""How a special function is declared. SciPy is slow to import, so that waits for the first use."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.errors import NoRuleError
from dispatchad.ir import Array, DType, Params, Value
from dispatchad.primitives.arithmetic import real_dtype
from dispatchad.primitives.elementwise import Elementwise, broadcasting_samples
from dispatchad.primitives.operation import Sample, Slope, sample

# The primitives that stand for a function of scipy.special as it is, by its name there.
SPECIAL: dict[str, Elementwise] = {}


@functools.cache
def scipy_function(name: str) -> Any:
    return getattr(importlib.import_module("scipy.special"), name)


class Missing:
    """In place of a slope that exists but is not implemented, which must not pass for zero."""

    def __init__(self, argument: str) -> None:
        self.argument = argument

    def __call__(self, *operands: Value, **params: object) -> Value:
        raise NoRuleError(
            f"a special function has no derivative rule in its {self.argument}. Keep such an "
            "argument constant with `ad.value(v)`, or wrap the function in ad.finite_difference"
        )


ORDER, PARAMETER = Missing("order"), Missing("parameters")


def _is_index(slope: Slope | None) -> bool:
    """Whether an operand is an order, degree or branch: real, and never varied."""
    return slope is None or isinstance(slope, Missing)


def _samples(
    slopes: Sequence[Slope | None], domain: tuple[float, float], params: Params
) -> Callable[[], list[Sample]]:
    """Operands without a slope get integers, which the tester does not vary."""

    def fitted(drawn: Sample) -> Sample:
        operands = [
            np.full(x.shape, 2 + place)[()] if _is_index(slope) else x
            for place, (slope, x) in enumerate(zip(slopes, drawn.operands, strict=True))
        ]
        return sample(*operands, **params)

    return lambda: [fitted(broadcasting_samples(len(slopes), *domain)()[1])]


def special(
    name: str, *slopes: Slope | None, domain: tuple[float, float] = (-1.5, 1.5)
) -> Elementwise:
    """The primitive for the ufunc `name` of scipy.special."""
    SPECIAL[name] = Elementwise(
        name,
        lambda *operands: scipy_function(name)(*operands),
        lambda *types: scipy_function(name).resolve_dtypes((*types, None)),
        slopes,
        _samples(slopes, domain, {}),
    )
    return SPECIAL[name]


def computed(
    name: str,
    kernel: Callable[..., Any],
    *slopes: Slope | None,
    domain: tuple[float, float] = (-1.5, 1.5),
    lowest: complex = 1.0,
    **sample_params: object,
) -> Elementwise:
    """The primitive for an elementwise function that is no ufunc.

    Its dtype is that of its operands promoted with the number `lowest`.
    """

    def signature(*types: DType | type) -> tuple[DType, ...]:
        dtype = np.result_type(lowest, *(t() if isinstance(t, type) else t for t in types))
        return (*[real_dtype(dtype) if _is_index(slope) else dtype for slope in slopes], dtype)

    def evaluate(*operands: Array, **params: object) -> Any:
        return np.asarray(kernel(*operands, **params), primitive.dtypes(operands)[-1])[()]

    samples = _samples(slopes, domain, sample_params)
    primitive = Elementwise(name, evaluate, signature, slopes, samples)
    return primitive


def output_of(
    name: str, place: int, label: str, *slopes: Slope | None, **options: Any
) -> Elementwise:
    """The primitive for one of several outputs of a ufunc."""
    return computed(label, lambda *x: scipy_function(name)(*x)[place], *slopes, **options)
