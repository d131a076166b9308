"""Plum functions, with a way to keep a resolved method off the hot path."""

from collections.abc import Callable
from typing import Any, TypeVar

import plum

Method = TypeVar("Method", bound=Callable[..., Any])
# The package's own methods yield to a user's wherever both apply.
_BUILT_IN = -1
FALLBACK = -2
_RESOLVED: dict[tuple[Any, ...], tuple[Callable[..., Any], list[Any]]] = {}


def table(description: Callable[..., Any]) -> Any:
    """A plum function with no methods yet."""
    return plum.Function(description)


def built_in(function: Any, precedence: int = _BUILT_IN) -> Callable[[Method], Method]:
    """Add one of the package's own methods to a table."""

    def register(method: Method) -> Method:
        function.register(method, precedence=precedence)
        return method

    return register


def resolved(function: Any, *args: Any) -> Callable[..., Any]:
    """The method of `function` for arguments of these types."""
    key = (function, *map(type, args))
    found = _RESOLVED.get(key)
    if found is None or found[1] != function.methods:
        found = (function.resolve_method(args)[0], list(function.methods))
        # A method on, say, `tuple[int]` or a Literal looks at more than the types.
        if all(method.signature.is_faithful for method in function.methods):
            _RESOLVED[key] = found
    return found[0]
