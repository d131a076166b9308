"""Plum functions, with the package's own methods told apart from a user's."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import plum

Table: TypeAlias = plum.Function
Method = TypeVar("Method", bound=Callable[..., Any])

# The package's own methods yield to a user's wherever both apply.
_BUILT_IN = -1
FALLBACK = -2

_OWN: set[Callable[..., Any]] = set()
_WITHOUT_USERS: dict[Table, list[plum.Method]] = {}  # a table's methods, when all were our own
_RESOLVED: dict[tuple[object, ...], tuple[Callable[..., Any], list[plum.Method]]] = {}


class _Never:
    """It has no instances. Plum prefers the narrower signature before it looks at precedence, so
    each type in one of ours is widened by this, and is then never narrower than a user's."""


def table(description: Callable[..., object]) -> Any:
    """A plum function with no methods yet. As a `Table`, its calls would be typed as `object`."""
    return plum.Function(description)


def built_in(function: Table, precedence: int = _BUILT_IN) -> Callable[[Method], Method]:
    """Add one of the package's own methods to a table."""

    def register(method: Method) -> Method:
        declared = plum.Signature.from_callable(method)
        types = [t if t in (Any, object) else t | _Never for t in declared.types]
        signature = plum.Signature(*types, varargs=declared.varargs, precedence=precedence)
        function.dispatch_multi(signature)(method)
        _OWN.add(method)
        return method

    return register


def is_built_in(method: Callable[..., object]) -> bool:
    return method in _OWN


def resolved(function: Table, *args: object) -> Callable[..., Any]:
    """The method of `function` for arguments of these types."""
    key = (function, *map(type, args))
    found = _RESOLVED.get(key)
    if found is None or found[1] != function.methods:
        found = (function.resolve_method(args)[0], list(function.methods))
        # A method on, say, `tuple[int]` or a Literal looks at more than the types.
        if all(method.signature.is_faithful for method in function.methods):
            _RESOLVED[key] = found
    return found[0]


def _users_signatures(function: Table) -> list[Any]:
    methods = list(function.methods)
    found = [method.signature for method in methods if method.implementation not in _OWN]
    if not found:
        _WITHOUT_USERS[function] = methods
    return found


def may_reach_users(functions: Iterable[Table], firsts: Callable[[], Iterable[object]]) -> bool:
    """Whether a method of the user's could be chosen, with any of `firsts()` as first argument."""
    changed = [
        function for function in functions if function.methods != _WITHOUT_USERS.get(function)
    ]
    return bool(changed) and any(
        not (signature.types and signature.is_faithful) or plum.isinstance(x, signature.types[0])
        for function in changed
        for signature in _users_signatures(function)
        for x in firsts()
    )
