"""`query` and `eval`, which look names up in the frame of their caller."""

import functools
import re
from typing import Any

import pandas as pd

from dispatchad.errors import UntrackedError
from dispatchad.ir import refuse
from dispatchad.rewriting.printing import before_evaluating
from dispatchad.tracking import plain, replaces
from dispatchad.tracking.exits import ACTIVE, status
from dispatchad.watching import current_watcher, uses
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.watcher import running_frame

_IN_TEXT = (
    "passing it to pandas within the text of an expression would lose the derivative of a tracked "
    "value. Write the expression in Python, as in `table.y * a` or `table[table.y > a]`"
)


@reads_exactly
def evaluate(function: Any, expr: Any, *args: Any, **kwargs: Any) -> Any:
    before_evaluating(str(expr))
    frame = running_frame()
    assert frame is not None
    for _ in range(kwargs.pop("level", 0)):
        frame = frame.f_back or frame
    scopes = {"global_dict": frame.f_globals, "local_dict": frame.f_locals}
    scopes = {name: kwargs.pop(name, None) or scope for name, scope in scopes.items()}
    pattern = r"@(\w+)" if hasattr(function, "__self__") else r"(?<![.\w])([^\W\d]\w*)"
    names = re.findall(pattern, str(uses.consumed(expr)))
    if (watcher := current_watcher()) is not None:
        uses.read_names(watcher, names, False, *scopes.values())
    for name, scope in scopes.items():
        kwargs[name] = {one: scope[one] for one in names if one in scope}
        if status(kwargs[name]) is ACTIVE:
            raise refuse(UntrackedError(_IN_TEXT))
        kwargs[name] = plain(kwargs[name])
    return uses.consumed(function)(expr, *uses.consumed(args), **uses.consumed(kwargs))


replaces(pd.eval)(functools.partial(evaluate, pd.eval))
