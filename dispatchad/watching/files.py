"""Files and environment variables that the function reads."""

import os
import pathlib
from collections.abc import Callable
from typing import Any

from dispatchad.watching.reads import Read
from dispatchad.watching.watcher import Watcher

# The functions and methods, of any library, that take a file's name first and read the file.
_READERS = (
    "open",
    "read",
    "load",
    "genfromtxt",
    "fromfile",
    "imread",
    "exists",
    "is_file",
    "isfile",
)


def _stamp(path: str) -> object:
    """Something that changes when the file does."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _still_gives(get: Callable[[str], object], name: str, before: object) -> bool:
    return get(name) == before


def read_world(
    watcher: Watcher, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """`function`, which is not rewritten, is about to be called."""
    owner = getattr(function, "__self__", None)
    given = (owner, *args) if isinstance(owner, pathlib.Path) else args or (*kwargs.values(),)
    if not given or not isinstance(given[0], str | pathlib.Path):
        return
    name, first = str(getattr(function, "__name__", "")), os.fspath(given[0])
    mode = kwargs.get("mode", given[1] if name == "open" and len(given) > 1 else "r")
    if function is os.getenv:
        watcher.note_value(os, first, Read(first, _still_gives, os.getenv, first, os.getenv(first)))
    elif name.startswith(_READERS) and name != "loads" and not set(str(mode)) & set("wax"):
        read = Read(
            f"the file {first}", _still_gives, _stamp, first, _stamp(first), is_content=True
        )
        watcher.note_value(pathlib, first, read)
