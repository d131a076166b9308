"""How a user names a back end."""

import contextlib
import importlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from dispatchad.errors import BackendError, InputError
from dispatchad.forks import importing

if TYPE_CHECKING:
    import jax

    from dispatchad.backends.jax.sites import Site

# Each back end's name, and the package that it needs.
REQUIRES = {"native": "llvmlite", "numpy": "numpy", "jax": "jax"}
# Another package may hold these back after installation, as Numba does llvmlite.
OLDEST = {"llvmlite": "0.45.0", "jax": "0.10.2"}
_FORMAT = 1


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _check_version(name: str) -> None:
    if (package := REQUIRES[name]) not in OLDEST:
        return
    found = importlib.import_module(package).__version__
    if _release(found) < _release(OLDEST[package]):
        raise BackendError(
            f"the {name} back end needs {package} {OLDEST[package]} or later, not {found}. "
            "Upgrade it, or use backend='numpy' on NumPy arrays"
        )


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    """The context in which to import a back end, which is put off until its first use."""
    try:
        with importing:
            _check_version(name)
            yield
    except ImportError as error:
        raise BackendError(
            f"the {name} back end needs {REQUIRES[name]}, which failed to import ({error}). "
            "Install it, or pass backend='numpy'"
        ) from error


class JaxBackend:
    """The jax back end on one device, or across a mesh. It goes wherever a back end's name does.

    `device` is a `jax.Device`, or a name such as "cpu", "gpu" or "cuda:1". `mesh` is a
    `jax.sharding.Mesh`. With neither, the work is done where the inputs are.
    """

    __slots__ = ("_site", "_state")

    def __init__(
        self, device: "jax.Device | str | None" = None, mesh: "jax.sharding.Mesh | None" = None
    ) -> None:
        if device is not None and mesh is not None:
            raise InputError("give JaxBackend a device or a mesh, not both")
        self._site: Site | None = None
        self._state: tuple[Any, Any] = (None, None)
        if device is not None or mesh is not None:
            with loading("jax"):
                from dispatchad.backends.jax import sites
            self._site = sites.on_mesh(mesh) if device is None else sites.on_device(device)
            self._state = self._site.description()

    @property
    def site(self) -> "Site | None":
        """Where it runs, or None. An opened pickle looks for its devices only now."""
        if self._site is None and self._state != (None, None):
            with loading("jax"):
                from dispatchad.backends.jax import sites
            self._site = sites.described(*self._state)
        return self._site

    @property
    def device(self) -> "jax.Device | None":
        """The `jax.Device` that it runs on, or None."""
        return None if self.site is None else self.site.device

    @property
    def mesh(self) -> "jax.sharding.Mesh | None":
        """The mesh that it runs across, with axes of type Auto, or None."""
        return None if self.site is None else self.site.mesh

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JaxBackend) and other._state == self._state

    def __hash__(self) -> int:
        return hash(self._state)

    def __repr__(self) -> str:
        device, mesh = self._state
        if mesh is not None:
            return f"JaxBackend(mesh={dict(mesh[0])})"
        return "JaxBackend()" if device is None else f"JaxBackend(device={device!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {"format": _FORMAT, "device": self._state[0], "mesh": self._state[1]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise InputError("this JaxBackend was pickled by a later release. Upgrade dispatchad")
        self._site, self._state = None, (state["device"], state["mesh"])


# Pickles name the public module, which leaves this file free to move.
JaxBackend.__module__ = "dispatchad"

Choice: TypeAlias = str | JaxBackend

_innermost: ContextVar[Choice | None] = ContextVar("dispatchad_backend", default=None)
choice_in_context = _innermost.get


def checked(choice: object) -> Choice:
    if type(choice) is JaxBackend or (isinstance(choice, str) and choice in REQUIRES):
        return choice
    names = ", ".join(map(repr, REQUIRES))
    raise BackendError(f"there is no back end {choice!r}; choose one of {names}, or a JaxBackend")


def chosen(keyword: Choice | None) -> Choice | None:
    """The back end that the caller asked for, by keyword or by `use_backend`."""
    return _innermost.get() if keyword is None else checked(keyword)


@contextlib.contextmanager
def use_backend(name: Choice) -> Iterator[None]:
    """Within the block, run operators on this back end unless a keyword says otherwise."""
    token = _innermost.set(checked(name))
    try:
        yield
    finally:
        _innermost.reset(token)
