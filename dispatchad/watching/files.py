"""Files and environment variables that the function reads."""

import glob
import os
import pathlib
from collections.abc import Callable
from typing import Any

from dispatchad.tracking.conditions import use_once
from dispatchad.watching.reads import Read
from dispatchad.watching.watcher import Watcher

# Functions and methods of any library that take a path first and read it, by how their names begin.
_READERS: tuple[str, ...] = ("open", "read", "load", "genfromtxt", "fromfile", "imread", "connect")
_READERS += ("exists", "is_file", "isfile", "is_dir", "isdir", "stat", "getsize", "getmtime")
_LISTING = ("listdir", "scandir", "iterdir")
_SEARCHING = ("glob", "iglob", "rglob", "walk")


def _stamp(path: str) -> object:
    """Something that changes when the file does."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _still_gives(get: Callable[[str], object], name: str, before: object) -> bool:
    return get(name) == before


def read_file(watcher: Watcher, path: str) -> None:
    """A folder changes when a file in it is added, removed or renamed."""
    read = Read(f"the file {path}", _still_gives, _stamp, path, _stamp(path), is_content=True)
    watcher.note_value(pathlib, path, read)


def _read_search(watcher: Watcher, name: str, pattern: str) -> None:
    folder, last = os.path.split(pattern)
    if name in ("rglob", "walk") or last == "**" or glob.escape(folder) != folder:
        use_once()  # it looks into any number of folders
    else:
        read_file(watcher, folder or ".")


def read_world(
    watcher: Watcher, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """`function`, which is not rewritten, is about to be called."""
    owner, name = getattr(function, "__self__", None), str(getattr(function, "__name__", ""))
    given = (owner, *args) if isinstance(owner, pathlib.Path) else args or (*kwargs.values(),)
    given = given or (".",) * (name in _LISTING)
    if not given or not isinstance(given[0], str | pathlib.Path):
        return
    first = os.fspath(given[0])
    mode = kwargs.get("mode", given[1] if name == "open" and len(given) > 1 else "r")
    if function is os.getenv:
        watcher.note_value(os, first, Read(first, _still_gives, os.getenv, first, os.getenv(first)))
    elif name in _SEARCHING:
        within = kwargs.get("root_dir", "")
        _read_search(watcher, name, os.path.join(within, first, *map(str, given[1:2])))
    elif (
        name.startswith(_READERS + _LISTING) and name != "loads" and not set(str(mode)) & set("wax")
    ):
        read_file(watcher, first)
        if name == "loadmat":
            read_file(watcher, f"{first}.mat")
