"""`JaxBackend`, and what the layers above may do with device arrays without importing JAX."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dispatchad import trees
from dispatchad.errors import BackendError, InputError
from dispatchad.forks import import_whole
from dispatchad.ir.resident import is_device_array, on_host

# Each back end's name, and the package that it needs.
REQUIRES = {"native": "llvmlite", "numpy": "numpy", "jax": "jax"}
_FORMAT = 1
# How far to search containers for device arrays, as every call with `args` does.
_DEEPEST, _LONGEST = 6, 2000


def backend_module(path: str) -> Any:
    """A back end's package, or a module within it."""
    try:
        return import_whole(f"dispatchad.backends.{path}")
    except ImportError as error:
        name = path.partition(".")[0]
        raise BackendError(
            f"the {name} back end needs {REQUIRES[name]}, which failed to import ({error}). "
            "Install it, or pass backend='numpy'"
        ) from error


def jax_part(name: str) -> Any:
    return backend_module(f"jax.{name}")


class JaxBackend:
    """The jax back end on one device, or across a mesh. It goes wherever a back end's name does.

    `device` is a `jax.Device`, or a name such as "cpu", "gpu" or "cuda:1". `mesh` is a
    `jax.sharding.Mesh`. With neither, the work is done where the inputs are.
    """

    __slots__ = ("_site", "_state")

    def __init__(self, device: Any = None, mesh: Any = None) -> None:
        if device is not None and mesh is not None:
            raise InputError("give JaxBackend a device or a mesh, not both")
        self._site: Any = None
        self._state: tuple[Any, Any] = (None, None)
        if device is not None or mesh is not None:
            sites = jax_part("sites")
            self._site = sites.on_mesh(mesh) if device is None else sites.on_device(device)
            self._state = self._site.description()

    @property
    def site(self) -> Any:
        """Where it runs, or None. An opened pickle looks for its devices only now."""
        if self._site is None and self._state != (None, None):
            self._site = jax_part("sites").described(*self._state)
        return self._site

    @property
    def device(self) -> Any:
        """The `jax.Device` that it runs on, or None."""
        return self.site and self.site.device

    @property
    def mesh(self) -> Any:
        """The mesh that it runs across, with axes of type Auto, or None."""
        return self.site and self.site.mesh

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
Backend: TypeAlias = str | JaxBackend


def is_jax(backend: Backend) -> bool:
    return type(backend) is JaxBackend or backend == "jax"


def _searched(x: object) -> trees.Children | None:
    if type(x) is np.ndarray or (isinstance(x, list | tuple | dict) and len(x) > _LONGEST):
        return None
    return trees.children(x)


def map_device_arrays(change: Callable[[Any], object], x: object) -> Any:
    """`x` with `change` applied to each device array in it. Containers with none are kept."""
    return trees.mapped(
        lambda one: change(one) if is_device_array(one) else one, x, _searched, depth=_DEEPEST
    )


def device_arrays_in(x: object) -> list[Any]:
    return list(filter(is_device_array, trees.leaves(x, _searched, _DEEPEST)))


def fit_for_pickling(x: Any) -> Any:
    """`x` with its 64-bit device arrays on the host, as JAX may open them in 32 bits."""
    return map_device_arrays(lambda a: np.array(on_host(a)) if a.dtype.char in "dDlLqQ" else a, x)
