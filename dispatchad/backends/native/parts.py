"""Compiling the parts of a driver, each with as much effort as it repays."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchad.backends.native import jit
from dispatchad.backends.native.entry import all_parts
from dispatchad.backends.native.ir import Function, address

# Longer drivers are compiled without optimisation, which takes a tenth of the time.
_LONGEST_OPTIMISED = 2500
# So are those that do little but call kernels.
_SHORTEST_OPTIMISED = 400
# Hot loops still get their registers allocated well, up to this many instructions in one part.
# That takes half the time of full optimisation, and gives nearly all of its speed.
_LONGEST_HOT = 20_000


class Part(NamedTuple):
    body: Function
    is_hot: bool

    @property
    def length(self) -> int:
        return len(self.body.lines)


def _hot_code(parts: dict[str, Part], shared: Sequence[str]) -> jit.Code:
    is_long = sum(part.length for part in parts.values()) > _LONGEST_OPTIMISED
    attributes = "noinline nounwind optnone" if is_long else "noinline nounwind"
    texts = [x.body.text(f"define i32 @{name}(ptr %w) {attributes}") for name, x in parts.items()]
    return jit.Code("\n".join([*shared, *texts]), effort=2)


def compiled(parts: Sequence[Part], shared: Sequence[str], entry: Sequence[str]) -> list[jit.Code]:
    """The modules of a driver. The first has the entry, and calls into any other.

    `shared` is all that a part may call.
    """
    named = {f"part{i}": part for i, part in enumerate(parts)}
    is_short = max(sum(x.length for x in parts), entry[-1].count("\n")) <= _LONGEST_OPTIMISED
    hot = {name: x for name, x in named.items() if x.is_hot and x.length <= _LONGEST_HOT}
    others = [_hot_code(hot, shared)] if hot and not is_short else []
    found = others[0].addresses if others else {}
    texts = [
        x.body.text(f"define internal i32 @{name}(ptr %w) noinline nounwind")
        for name, x in named.items()
        if name not in found
    ]
    callees = [address(found[name]) if name in found else f"@{name}" for name in named]
    text = "\n".join([*shared, *texts, all_parts(callees), *entry])
    is_tiny = sum(x.length for x in parts) <= _SHORTEST_OPTIMISED and not hot
    return [jit.Code(text, effort=2 if is_short and not is_tiny else 0), *others]
