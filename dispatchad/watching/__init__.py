"""What a function reads from outside itself, so that a replay can tell when any of it has changed.

Rewritten code hands each outside object to a hook. Where the hook sees the exact read, just that is
assumed. Where the object goes to code that is not rewritten, its whole content is.
"""

from dispatchad.watching.watcher import Watcher, current_watcher
from dispatchad.watching.whole import read_whole

__all__ = ["Watcher", "current_watcher", "read_whole"]
