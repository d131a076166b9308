"""Keeping subnormal numbers out of large products, where each would stall many multiplications.

They come from the far tail of an exponential, such as the weights of a mixture. A factor that was
made from one is scaled up by a power of two, and the result is scaled back. That loses nothing
unless it overflows, and then the fallback is asked for.
"""

from collections.abc import Sequence

import numpy as np

from dispatchad.backends.lowering.buffers import Buffer
from dispatchad.backends.native.fusion import Item, uses
from dispatchad.backends.native.statements import PRODUCT, Access, Statement, own_shape

_BOOST = np.float64(2.0**128)
# The further passes are repaid only if each element takes part in this many multiplications.
_FEWEST_USES, _SMALLEST = 32, 1 << 22
_KEEP_SMALL = frozenset({"copy", "negative", "multiply", "scale"})


def _like(x: Access, dtype: type = float) -> Access:
    return x._replace(buffer=Buffer(x.buffer.size, np.dtype(dtype)))


def _scaled_back(product: Statement, factors: tuple[Access, ...], flag: Buffer) -> list[Statement]:
    out, shape = _like(product.out), own_shape(product.out, product.shape)
    is_finite, has_failed = _like(out, bool), _like(out, bool)
    return [
        Statement(PRODUCT, out, factors, product.shape),
        Statement("multiply", product.out, (out, 1 / _BOOST), shape),
        Statement("isfinite", is_finite, (out,), shape),
        Statement("logical_not", has_failed, (is_finite,), shape),
        Statement(
            "convert", Access(flag, 0, (0,) * len(shape)), (has_failed,), shape, "bitwise_or"
        ),
    ]


class _Tails:
    """The arrays that may hold such numbers, each with the statement that made the whole of it."""

    def __init__(self) -> None:
        self._makers: dict[Buffer, Statement] = {}
        self._boosted: dict[Buffer, Buffer] = {}

    def note(self, item: Item) -> None:
        is_tail = type(item) is Statement and self._may_be_tiny(item)
        for buffer in uses(item)[1]:
            self._makers.pop(buffer, None)
            self._boosted.pop(buffer, None)
        if is_tail and type(item) is Statement:
            self._makers[item.out.buffer] = item

    def _may_be_tiny(self, item: Statement) -> bool:
        if item.combine or item.out.by is not None or item.size != item.out.buffer.size:
            return False
        small = [type(x) is Access and x.buffer in self._makers for x in item.operands]
        if item.operation in ("add", "divide"):
            return all(small) if item.operation == "add" else small[0]
        return item.operation == "exp" or (item.operation in _KEEP_SMALL and any(small))

    def is_worth_scaling(self, product: Statement) -> bool:
        is_large = product.size >= _SMALLEST and min(product.shape[-3:]) >= _FEWEST_USES
        is_double = product.out.buffer.dtype == np.float64
        return is_large and is_double and sum(x.buffer in self._makers for x in product.reads) == 1

    def boosted(self, x: Access, statements: list[Item]) -> Access:
        """`x`, or if it is a tail, its scaled copy. That is added to `statements` if it is new."""
        if (maker := self._makers.get(x.buffer)) is None:
            return x
        if x.buffer not in self._boosted:
            copy = _like(maker.out)
            self._boosted[x.buffer] = copy.buffer
            statements.append(Statement("multiply", copy, (maker.out, _BOOST), maker.shape))
        return x._replace(buffer=self._boosted[x.buffer])


def without_subnormal_factors(items: Sequence[Item], needs_fallback: Buffer) -> Sequence[Item]:
    if not any(type(x) is Statement and x.size >= _SMALLEST for x in items):
        return items
    changed, tails = list[Item](), _Tails()
    for item in items:
        if type(item) is Statement and item.operation == PRODUCT and tails.is_worth_scaling(item):
            factors = tuple([tails.boosted(x, changed) for x in item.reads])
            changed += _scaled_back(item, factors, needs_fallback)
        else:
            changed.append(item)
        tails.note(item)
    return changed
