"""Wording an error for the user's own line, when its cause lies somewhere within a library."""

import ast
import itertools
import linecache
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import NamedTuple

from dispatchad.cpython import innermost_frame, module_of, span_at
from dispatchad.errors import is_users_own

_LONGEST = 80  # characters of a call that is quoted in full
_MAKING = ("construct", "__init__", "__new__")
_RUNTIME = ("dispatchad.runtime.", "dispatchad.api.")


class Step(NamedTuple):
    """A frame, and how far it had got."""

    frame: FrameType
    offset: int
    line: int


class Blame(NamedTuple):
    own: Step | None  # the user's innermost
    call: ast.Call | None  # what the user's line is calling, if its source shows that
    frames: list[Step]  # those of libraries since then, from the outermost
    makes_object: bool = False
    attribute: str | None = None  # what the user's line is reading, if that is no call

    @property
    def public_name(self) -> str:
        if self.call is not None:
            return ast.unparse(self.call.func)
        if self.attribute is not None:
            return f".{self.attribute}"
        return _name_of(self.frames[0].frame)

    def located(self, cause: str) -> str:
        """`cause`, after the function that the user called and before the place within it."""
        if not self.frames:
            is_named = self.call is None or self.public_name.rpartition(".")[2] in cause
            return cause if is_named else f"in the call of `{self.public_name}`, {cause}"
        inner = self.frames[-1]
        place = f"{_name_of(inner.frame)}, line {inner.line}"
        return f"`{self.public_name}` cannot be differentiated: inside it, in {place}, {cause}"

    def way_past(self, takes_arrays: bool) -> str:
        """The line that treats the call as a black box."""
        if self.call is None or not takes_arrays or not _is_for_arrays(self.call.func):
            return (
                "To get past it, put that step in a function from arrays to arrays, and call "
                "`ad.finite_difference(step)(x)`"
            )
        arguments = ", ".join(map(ast.unparse, [*self.call.args, *self.call.keywords]))
        shown = arguments if len(arguments) <= _LONGEST else "..."
        return f"To get past it, write `ad.finite_difference({self.public_name})({shown})`"


def _is_for_arrays(function: ast.expr) -> bool:
    """Not a class, by its name, nor a method of something that the same line has computed."""
    parts = ast.unparse(function).split(".")
    return all(map(str.isidentifier, parts)) and not parts[-1][0].isupper()


def _name_of(frame: FrameType) -> str:
    return f"{module_of(frame)}.{frame.f_code.co_qualname}"


def _running() -> Iterator[Step]:
    frame = innermost_frame(lambda _: True)
    while frame is not None:
        yield Step(frame, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back


def _unwound(traceback: TracebackType | None) -> list[Step]:
    steps = []
    while traceback is not None:
        steps.append(Step(traceback.tb_frame, traceback.tb_lasti, traceback.tb_lineno))
        traceback = traceback.tb_next
    return steps[::-1]


def blame(error: BaseException | None = None) -> Blame:
    """For what is running, or for where `error` was raised."""
    frames: list[Step] = []
    makes_object = False
    for step in _running() if error is None else _unwound(error.__traceback__):
        module = module_of(step.frame)
        if is_users_own(step.frame):
            node = _node_at(step)
            call = node if isinstance(node, ast.Call) else None
            return Blame(step, call, frames, makes_object, getattr(node, "attr", None))
        if module.startswith(_RUNTIME):  # the library's function is itself `f`
            break
        is_ours = module.startswith("dispatchad.")
        frames[:0] = [] if is_ours else [step]
        makes_object = step.frame.f_code.co_name in _MAKING or (makes_object and is_ours)
    return Blame(None, None, frames)


def _node_at(step: Step) -> ast.expr | None:
    frame, span = step.frame, span_at(step.frame.f_code, step.offset)
    if span is None:
        return None
    first, last, start, stop = span
    lines = itertools.islice(linecache.getlines(frame.f_code.co_filename), first - 1, last)
    encoded = [line.encode() for line in lines] or [b""]  # columns count bytes
    encoded[-1] = encoded[-1][:stop]
    try:
        return ast.parse(b"(" + b"".join(encoded)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):  # the file has changed since it was loaded
        return None
