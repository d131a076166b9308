"""The rules of one function, chosen by dispatch on its arguments' types."""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import plum

from dispatchad.errors import InputError
from dispatchad.tables import table

PULLBACK, PUSHFORWARD = "pullback", "pushforward"


def _plain_type(hint: Any) -> Any:
    """`NDArray[np.float64]` is read as `ndarray`, and `list[float]` as `list`."""
    if hint is float:
        return float | int  # as in a type checker
    origin = typing.get_origin(getattr(hint, "__value__", hint))
    origin = typing.get_origin(getattr(origin, "__value__", None)) or origin
    members = typing.get_args(hint)
    if origin in (typing.Union, type(int | str)):
        return typing.Union[tuple(map(_plain_type, members))]  # noqa: UP007
    return origin if origin in (np.ndarray, list, tuple, dict) else hint


class Rules:
    wrapped_parts = ("function",)

    def __init__(self, function: Callable[..., Any], residuals: bool = False) -> None:
        self.function, self.residuals = function, residuals
        self.written: list[Callable[..., Any]] = []
        # The names under which the function has been seen to leave something that a rule reads.
        self.state: set[str] = set()
        self._tables = {kind: table(lambda *args: None) for kind in (PULLBACK, PUSHFORWARD)}

    def add(self, kind: str, rule: Callable[..., Any]) -> None:
        parameters = list(inspect.signature(rule).parameters.values())
        positional = [
            p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        rest = [p for p in parameters if p.kind is p.VAR_POSITIONAL]
        if len(positional) < 2 and not rest:
            first = "dy" if kind == PULLBACK else "dargs"
            raise InputError(
                f"a {kind} takes ({first}, y, *args), but this one takes fewer arguments"
            )
        try:
            hints = typing.get_type_hints(rule)
        except NameError as error:
            raise InputError(
                f"the rule's annotations must name types that exist: {error}"
            ) from None
        types = [_plain_type(hints.get(p.name, Any)) for p in positional[2:]]
        options = {"varargs": _plain_type(hints.get(rest[0].name, Any))} if rest else {}
        self.written.append(rule)
        required = sum(p.default is p.empty for p in positional[2:])
        for count in range(required, len(types) + 1):
            signature = plum.Signature(*types[:count], **(options if count == len(types) else {}))
            self._tables[kind].register(lambda *_, rule=rule: rule, signature, None)

    def find(self, kind: str, args: Sequence[Any]) -> Any:
        """The rule for these plain arguments, or None."""
        try:
            return self._tables[kind].resolve_method(tuple(args))[0]()
        except plum.NotFoundLookupError:
            return None
        except plum.AmbiguousLookupError:
            types = ", ".join(type(x).__name__ for x in args)
            raise InputError(
                f"several {kind}s fit the arguments ({types}) equally well. Add one whose "
                "annotations are exactly these types"
            ) from None
