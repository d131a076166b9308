"""A value that is one of several objects, such as a label or the name of a state."""

import enum
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from dispatchad.ir import Instruction, Value
from dispatchad.primitives import indexing
from dispatchad.staging.failures import UnstagedError


def refuse(*_: object) -> NoReturn:
    raise UnstagedError("it needs an object that changes from step to step")


def is_symbol(x: object) -> bool:
    """Whether it never changes, and has no number that could stand for it."""
    return type(x) in (str, bytes) or issubclass(type(x), enum.Enum)


class Choice:
    """`options[index]`. Only `cases` can do anything with it, and other code cannot by mistake."""

    __slots__ = ("index", "options")

    def __init__(self, index: Instruction, options: Sequence[Any]) -> None:
        self.index, self.options = index, options

    def looked_up(self, table: Sequence[int]) -> Value:
        """The number that `table` has for the option."""
        return indexing.take(np.array(table), self.index, span=1, after=0)

    __bool__ = __hash__ = __eq__ = __repr__ = __call__ = refuse
