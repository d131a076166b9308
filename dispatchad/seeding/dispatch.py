"""Plum functions, with a way to keep a resolved method off the hot path."""

import abc
import numbers
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import numpy as np
import plum

from dispatchad.tracking import Tracked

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


class _Unimported(abc.ABC):
    """Matches a class of a package that is slow to import, without importing it."""

    __faithful__ = True  # tells plum that the type alone decides, so that it may cache
    module: ClassVar[str]
    shape: Any
    dtype: Any
    data: Any
    names: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        module = sys.modules.get(cls.module) if cls.names else None
        return any(getattr(module, name, None) in kind.__mro__ for name in cls.names)


class JaxArray(_Unimported):
    module, names = "jax", ("Array",)

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        # The concrete class lives in jaxlib, and need not have `jax.Array` among its bases.
        return kind.__module__.startswith("jaxlib") or super().__subclasshook__(kind)


class CsrArray(_Unimported):
    module, names = "scipy.sparse", ("csr_array", "csr_matrix")


# Plum needs these bare (a parameter, as in `tuple[Any, ...]`, turns its cache off), and mypy does
# not know what dispatch has already established about them.
if TYPE_CHECKING:
    Tuple: TypeAlias = tuple[Any, ...]
    Storage: TypeAlias = Any
    Swept: TypeAlias = Any
else:
    Tuple = tuple
    Storage = np.ndarray | numbers.Real | JaxArray | CsrArray
    Swept = Tracked
