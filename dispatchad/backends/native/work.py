"""Estimates of how long scheduled code runs, in simple operations."""

import math

from dispatchad.backends.lowering.steps import Repeat, Step
from dispatchad.backends.native.fusion import FusedLoop, Item, Tiled, Work
from dispatchad.backends.native.routines import KernelCall
from dispatchad.backends.native.statements import PRODUCT, BlasCall, Guard, Statement

# From this much on, other threads may run meanwhile.
WORTH_FREEING_GIL = 20_000
# Ctrl-C is looked for after this much: some tens of milliseconds. Each look waits for the GIL.
BETWEEN_POLLS = 1 << 25
# A loop with less than this is counted as part of the one around it.
_WORTH_METERING = 4096
_PRODUCTS_AT_ONCE = 4
# Several times what it costs to start a thread.
WORK_PER_THREAD = 600_000
_COSTS = {
    "divide": 4,
    "sqrt": 8,
    PRODUCT: 1 / 2,
    **dict.fromkeys(["exp", "log", "log1p", "tanh", "near_sin", "near_cos", "power"], 16),
    **{"expit": 20, "logaddexp": 32},
}
# Code that may run this often in one call is optimised, however long the rest is.
_HOT_REPEATS = 16


def work_of(item: Item) -> int:
    """At most, since a loop may stop early. NumPy's calls hold the GIL, and see Ctrl-C anyway."""
    if type(item) is Repeat:
        return item.times * sum(map(work_of, item.body))
    if type(item) is KernelCall:
        return item.work
    if type(item) is Statement:
        return int(item.size * _COSTS.get(item.operation, 1))
    if type(item) is FusedLoop:
        return sum(map(work_of, item.statements))
    if type(item) is Tiled:
        return item.tiles * sum(map(work_of, item.loops))
    if type(item) is BlasCall:
        products = math.prod(item.a.shape) * item.b.shape[-1]
        return max(WORTH_FREEING_GIL, products // _PRODUCTS_AT_ONCE)
    return 0 if type(item) in (Guard, Step) else WORTH_FREEING_GIL


def _most_repeats(item: Item) -> int:
    return item.times * max(map(_most_repeats, item.body), default=1) if type(item) is Repeat else 1


def is_hot(item: Item) -> bool:
    return _most_repeats(item) >= _HOT_REPEATS


def is_metered(item: Item) -> bool:
    """Whether it is a loop or branch that counts its own work towards the next poll."""
    return type(item) is Repeat and work_of(item) >= _WORTH_METERING


def own_work(loop: Repeat[Work]) -> int:
    """That of one iteration, apart from the inner loops that count their own."""
    return max(1, sum(work_of(item) for item in loop.body if not is_metered(item)))
