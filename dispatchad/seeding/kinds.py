"""The kinds of result and of value that the dispatch tables tell apart."""

import abc
import numbers
import sys
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from dispatchad.ir import Array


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


class OnDevice(_Unimported):
    module, names = "jax", ("Array",)

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        # The concrete class lives in jaxlib, and need not have `jax.Array` among its bases.
        return kind.__module__.startswith("jaxlib") or super().__subclasshook__(kind)


class CsrArray(_Unimported):
    module, names = "scipy.sparse", ("csr_array", "csr_matrix")


# Plum needs these bare (a parameter, as in `tuple[Any, ...]`, turns its cache off), and mypy needs
# the parameters.
if TYPE_CHECKING:
    Tuple: TypeAlias = tuple[Any, ...]
    Storage: TypeAlias = Array | np.inexact[Any] | complex | OnDevice | CsrArray
else:
    Tuple = tuple
    Storage = np.ndarray | numbers.Complex | OnDevice | CsrArray
