"""The check that runs before each replay, beside a kernel that may take a microsecond."""

import keyword
from collections.abc import Callable, Sequence
from typing import Any

from dispatchad.watching.reads import ABSENT, Read, is_equivalent

# A read that is spelled out takes a third of the time of one in a loop, but has to be compiled.
_MOST_SPELLED_OUT = 100


def _spelled_out(read: Read, value: object, i: int) -> str:
    if value is not ABSENT and read.get is dict.get and type(read.holder) is dict:
        return f"h{i}[k{i}]"
    is_name = read.get is getattr and read.key.isascii() and read.key.isidentifier()
    if value is not ABSENT and is_name and not keyword.iskeyword(read.key):
        return f"h{i}.{read.key}"
    return f"g{i}(h{i}, k{i}, d{i})"


def _all_identical(claims: list[tuple[Any, ...]]) -> bool:
    for get, holder, key, default, value in claims:  # noqa: SIM110  (`all` would take longer)
        if get(holder, key, default) is not value:
            return False
    return True


def identity_check(reads: Sequence[Read]) -> Callable[[], bool]:
    """A function that tells whether each read gives the very object that it gives now."""
    values = [read.now() for read in reads]
    # Another thread may have changed something since the caller found that all of them hold.
    values = [
        v if is_equivalent(v, r.value) else r.value for r, v in zip(reads, values, strict=True)
    ]
    claims = [(r.get, r.holder, r.key, r.default, v) for r, v in zip(reads, values, strict=True)]
    scope: dict[str, object] = {"check": _all_identical, "rest": claims[_MOST_SPELLED_OUT:]}
    terms = []
    for i, claim in enumerate(claims[:_MOST_SPELLED_OUT]):
        scope |= {f"{letter}{i}": part for letter, part in zip("ghkdv", claim, strict=True)}
        terms.append(f"{_spelled_out(reads[i], values[i], i)} is v{i}")
    terms += ["check(rest)"] if scope["rest"] or not terms else []
    check: Callable[[], bool] = eval(f"lambda: {' and '.join(terms)}", scope)
    return check
