"""Text that was made from tracked values. Once it decides anything, a replay needs those values."""

from dispatchad.ir import Instruction
from dispatchad.tracking import Tracked
from dispatchad.tracking.conditions import pin
from dispatchad.tracking.exits import map_tracked
from dispatchad.watching.reads import ASSERTION
from dispatchad.watching.watcher import Watcher


def _is_only_shown(watcher: Watcher) -> bool:
    """Whether the running statement stores nothing, and at most asserts something of a text."""
    site = watcher.site()
    return site is not None and site.sinks <= {ASSERTION}


def note_text(watcher: Watcher, text: str, shown: object) -> None:
    """`text` shows the tracked values in `shown`. It may yet become part of a longer one."""
    if not _is_only_shown(watcher):
        nodes = watcher.texts.setdefault(text, [])

        def keep(x: Tracked) -> Tracked:
            nodes.append(x.node)
            return x

        map_tracked(keep, shown)


def read_text(watcher: Watcher, text: str) -> None:
    """`text` is used as a key, compared, or handed to code that may do either."""
    found = [part for part in watcher.texts if part in text]
    for part in found if found and not _is_only_shown(watcher) else ():
        for node in watcher.texts.pop(part):
            if type(node) is Instruction and not node.tape.closed:
                pin(node)
