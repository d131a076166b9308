"""A draw that carries no derivative: the noise from which the others are made."""

import copy
from typing import Any

from dispatchad.ir import Instruction, Value
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import outlived
from dispatchad.tracking import operand, plain, rng_tracking, wrap
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.draws import call_with, current_log
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.tracking.values import PYTHON_NUMBERS, constant


def _kept(x: Any) -> Value:
    """An argument as the log holds it, safe from later writes."""
    return outlived(operand(x)) if status(x) > CONSTANT else copy.deepcopy(plain(x))


def noise(generator: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method whose result has the same shape and dtype whatever the tracked values are."""
    args, kwargs = tuple(map(_kept, args)), {key: _kept(x) for key, x in kwargs.items()}
    operands = (*args, *kwargs.values())
    log = current_log()
    if log is not None and log.takes(generator, operands):
        drawn, entry = log.draw(generator, method, args, kwargs)
        return as_number(wrap(entry)) if type(drawn) in PYTHON_NUMBERS else wrap(entry)
    rng_tracking.note_draw(generator)
    if any(type(x) is Instruction for x in operands):
        use_once()
    return constant(call_with(concrete, generator, method, args, kwargs))
