"""How an elementwise primitive is declared."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import DType, Operand, Shape, shape_of
from dispatchad.ir.primitive import Type
from dispatchad.primitives.operation import Operation, Partial, Sample, Slope, draw, sample

# The primitive that stands for each ufunc.
UFUNCS: dict[np.ufunc, "Elementwise"] = {}


@functools.lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Shape) -> Shape:
    return np.broadcast_shapes(*shapes)


def _promotion_type(value: Any) -> DType | type:
    """A dtype, or for a Python number its type, which NumPy promotes weakly."""
    kind = type(value)
    if kind is bool:
        return np.dtype(bool)
    return kind if kind in (int, float, complex) else value.dtype


class Elementwise(Operation):
    """A primitive that states its partial derivatives, or None where it has none.

    `signature` maps the operands' types to the dtypes that it computes in, then the result's.
    """

    def __init__(
        self,
        name: str,
        evaluate: Callable[..., Any],
        signature: Callable[..., tuple[DType, ...]],
        partials: Sequence[Slope | None],
        samples: Callable[[], Sequence[Sample]],
        ufunc: np.ufunc | None = None,
    ) -> None:
        rules = [None if slope is None else Partial(slope) for slope in partials]
        super().__init__(name, evaluate, self._infer, rules, samples, broadcasts=True)
        self.ufunc = ufunc
        # `typed` keeps Python's float apart from float64, which compare equal.
        self._signature = functools.lru_cache(maxsize=None, typed=True)(signature)

    def dtypes(self, operands: Sequence[Operand]) -> tuple[DType, ...]:
        return self._signature(*map(_promotion_type, operands))

    def _infer(self, *operands: Operand, **params: object) -> Type:
        return broadcast_shapes(*map(shape_of, operands)), self.dtypes(operands)[-1]


def signature_of(ufunc: np.ufunc) -> Callable[..., tuple[DType, ...]]:
    return lambda *types: ufunc.resolve_dtypes((*types, None))


def broadcasting_samples(
    count: int, low: float = -1.5, high: float = 1.5
) -> Callable[[], list[Sample]]:
    """Samples of `count` operands: scalars, and arrays that must broadcast."""
    shapes: list[list[Shape]] = [[(), (), (), ()], [(5, 7), (7,), (5, 1), ()]]
    return lambda: [
        sample(*(draw(*group[i], low=low, high=high, seed=i) for i in range(count)))
        for group in shapes
    ]


def elementwise(
    ufunc: np.ufunc,
    *partials: Slope | None,
    domain: tuple[float, float] = (-1.5, 1.5),
    evaluate: Callable[..., Any] | None = None,
    samples: Callable[[], Sequence[Sample]] | None = None,
    name: str | None = None,
) -> Elementwise:
    """The primitive for a ufunc. Without partials it is piecewise constant.

    Its samples are drawn from `domain`. `evaluate` is a faster way to the same value.
    """
    UFUNCS[ufunc] = Elementwise(
        name or ufunc.__name__,
        evaluate or ufunc,
        signature_of(ufunc),
        partials or [None] * ufunc.nin,
        samples or broadcasting_samples(ufunc.nin, *domain),
        ufunc,
    )
    return UFUNCS[ufunc]
