"""Objects of a library that hold tracked arrays within them, as pandas' tables do."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dispatchad import trees


class Holder(NamedTuple):
    parts: Callable[[Any], trees.Children]  # the tracked arrays, which may be none
    rebuilt: Callable[[Any, trees.Children], Any]  # a copy with others in their places
    numbers: Callable[[Any], Any]  # what `np.asarray` gives
    labeller: Callable[[Any], Callable[[Any], Any]]  # what makes another like it of such numbers


HOLDERS: dict[type, Holder] = {}


def holder_of_tracked(x: object) -> Holder | None:
    """None unless `x` is of a registered class, and holds something tracked just now."""
    for kind, holder in HOLDERS.items():
        if issubclass(type(x), kind):
            return holder if holder.parts(x) else None
    return None


def rebuilt(x: Any, parts: trees.Children) -> Any:
    holder = holder_of_tracked(x)
    return trees.rebuilt(x, parts) if holder is None else holder.rebuilt(x, parts)
