"""Tracked values as text. Printing is free, but a number must not come back by way of its text."""

from typing import Any

from dispatchad.tape import current_recording
from dispatchad.tracking.exits import CONSTANT, map_tracked, plain, status


def peeked(x: Any) -> Any:
    """`x` with the numbers behind its tracked values, for display only."""
    return map_tracked(lambda tracked: tracked.peek(), x)


def as_text(text: str, shown: Any) -> str:
    """Return `text`, remembering that it shows the values in `shown`."""
    recording = current_recording()
    if recording is not None and len(text) > 1 and status(shown) > CONSTANT:
        recording.notes.setdefault("texts", {})[id(text)] = (text, shown)
    return text


def before_parsing(text: str) -> None:
    """Guard or refuse a conversion of `text` to a number, if a tracked value was its source."""
    recording = current_recording()
    while recording is not None:
        if (entry := recording.notes.get("texts", {}).get(id(text))) is not None:
            plain(entry[1], "reading a number back from its text")
        recording = recording.parent


def percent_format(template: str, values: Any) -> str:
    return as_text(template % peeked(values), values)
