"""What became of one program, and whether staging is to blame if it failed."""

import traceback
from collections import Counter
from typing import NamedTuple

from .agreement import check_program
from .observer import Observer, without_staging


class Verdict(NamedTuple):
    counts: Counter
    reasons: Counter  # why it was not staged
    swallowed: dict  # as in `Observer`
    failure: str = ""  # its first line says what differs
    is_stagings: bool = False  # whether the failure goes away without staging


def _failure(program, counts):
    try:
        check_program(program, counts)
    except Exception as error:
        cause = error.__cause__ or (None if isinstance(error, AssertionError) else error)
        return "".join(
            [f"{error!s:.700}\n", *traceback.format_exception(cause, limit=-8) * bool(cause)]
        )
    return ""


def verdict_on(case):
    observer, counts = Observer(case.raises), Counter(programs=1)
    with observer.watching():
        failure = _failure(case.program, counts)
    with without_staging():
        is_stagings = bool(failure) and _failure(case.program, Counter()) != failure
    reasons = Counter() if observer.ways else observer.reasons or Counter(["no loop is offered"])
    return Verdict(counts + observer.ways, reasons, observer.swallowed, failure, is_stagings)
