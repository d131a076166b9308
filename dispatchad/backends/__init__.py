"""Choosing a back end. Each is imported at its first use."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from dispatchad.backends.devices import REQUIRES, Backend, JaxBackend, backend_module, is_jax
from dispatchad.errors import BackendError
from dispatchad.transforms.program import Program

_innermost: ContextVar[Backend | None] = ContextVar("dispatchad_backend", default=None)
backend_in_context = _innermost.get


class Runner(Protocol):
    """A compiled program with its own workspace, for one call at a time."""

    # The results of the last run, valid until the next.
    outputs: Sequence[Any]

    @property
    def run(self) -> Callable[..., bool]:
        """Takes the program's inputs, and returns False if a guard fails."""


def available_backends() -> list[str]:
    """The names of the back ends that can run here."""
    return [name for name, package in REQUIRES.items() if importlib.util.find_spec(package)]


def named_backend(name: Any) -> Backend:
    if type(name) is JaxBackend:
        return name
    if not isinstance(name, str) or name not in REQUIRES:
        names = ", ".join(map(repr, REQUIRES))
        raise BackendError(f"there is no back end {name!r}; choose one of {names}, or a JaxBackend")
    return name


def chosen_backend(keyword: Any) -> Backend | None:
    """The back end that the caller asked for, by keyword or by `use_backend`."""
    return _innermost.get() if keyword is None else named_backend(keyword)


@contextlib.contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Within the block, run operators on this back end unless a keyword says otherwise."""
    token = _innermost.set(named_backend(name))
    try:
        yield
    finally:
        _innermost.reset(token)


def build(backend: Backend, program: Program, once: bool = False) -> Callable[[], Runner]:
    """Compile `program`, and return what makes runners of it. `once`: it will run one time."""
    new_runner: Callable[[], Runner] = (
        backend_module("jax").build(program, once, backend)
        if is_jax(backend)
        else backend_module(str(backend)).build(program, once)
    )
    return new_runner
