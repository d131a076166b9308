"""Locks that survive a fork. A child has only the thread that forked, so no other releases one."""

import importlib
import os
import threading
import weakref
from collections.abc import Callable
from types import ModuleType

_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()


def after_fork(in_child: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)


def new_lock() -> threading.Lock:
    """A lock that is free in a child. It suits work that the child can simply start again."""
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def _free_locks() -> None:
    for lock in _locks:
        if lock.locked():
            lock.release()


after_fork(_free_locks)


def lock_against_forks() -> "threading.RLock":
    """A re-entrant lock that a fork waits for. It suits work that cannot be left half done."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


# Held during an import that is put off. A child that was forked midway would wait for it for ever.
importing = lock_against_forks()


def import_whole(name: str) -> ModuleType:
    with importing:
        return importlib.import_module(name)
