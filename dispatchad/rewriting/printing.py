"""Tracked values as text. Printing is free, but a number must not come back by way of its text."""

from typing import Any

from dispatchad import trees
from dispatchad.ir import current_recording
from dispatchad.rewriting.cache_keys import note_printed
from dispatchad.tracking.exits import CONSTANT, map_tracked, plain, status
from dispatchad.watching.text import note_text

# Two numbers this long do not have the same text by chance.
_TELLING_LENGTH = 8


class _Texts(dict[int, tuple[str, object]]):
    """By id, each text that was made from tracked values, with those values."""


def peeked(x: Any) -> Any:
    """`x` with the numbers behind its tracked values, for display only."""
    return map_tracked(lambda tracked: tracked.shown(), x)


def as_text(text: str, shown: Any, layout: str = "") -> str:
    """Return `text`, remembering that it shows the values in `shown`, by the format `layout`."""
    note_printed(text, shown, layout)
    recording = current_recording()
    if recording is not None and len(text) > 1 and status(shown) > CONSTANT:
        recording.states.of(_Texts)[id(text)] = (text, shown)
    if recording is not None and recording.watcher is not None and status(shown) > CONSTANT:
        note_text(recording.watcher, text, shown)
    return text


def _texts() -> list[_Texts]:
    recording = current_recording()
    chain = [] if recording is None else recording.chain()
    return [each.states.of(_Texts) for each in chain if _Texts in each.states]


def _parsed(shown: Any) -> None:
    plain(shown, "reading a number back from its text")


def before_parsing(given: Any) -> None:
    """Guard or refuse a conversion of strings to numbers, if a tracked value was their source."""
    for texts in _texts():
        for text in [one for one in trees.leaves(given, trees.items) if isinstance(one, str)]:
            if id(text) in texts:
                _parsed(texts[id(text)][1])
            elif len(text) >= _TELLING_LENGTH:  # it may have been cut out of a longer text
                for earlier, shown in texts.values():
                    if text in earlier:
                        _parsed(shown)


def before_evaluating(source: str) -> None:
    """The same for source code, into which a value's text may have been pasted."""
    for texts in _texts():
        for earlier, shown in texts.values():
            if earlier in source:
                _parsed(shown)


def percent_format(template: str, values: Any) -> str:
    return as_text(template % peeked(values), values, template)
