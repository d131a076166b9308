"""The back ends. Each is imported at its first use."""

import importlib.util

from dispatchad.backends.choice import REQUIRES, Choice, JaxBackend, loading, use_backend
from dispatchad.backends.protocol import Backend, Runner
from dispatchad.ir.devices import is_device_array, is_tracer

__all__ = ["Backend", "Choice", "JaxBackend", "Runner", "use_backend"]

LOADED: dict[Choice, Backend] = {}


def available_backends() -> list[str]:
    """The names of the back ends that can run here."""
    return [name for name, package in REQUIRES.items() if importlib.util.find_spec(package)]


def backend_for(choice: Choice) -> Backend:
    if choice not in LOADED:
        with loading(choice if isinstance(choice, str) else "jax"):
            LOADED.setdefault(choice, _load(choice))
    return LOADED[choice]


def _load(choice: Choice) -> Backend:
    if choice == "native":
        from dispatchad.backends.native import NativeBackend

        return NativeBackend()
    if choice == "numpy":
        from dispatchad.backends.numpy import NumpyBackend

        return NumpyBackend()
    from dispatchad.backends.jax import XlaBackend

    return XlaBackend(JaxBackend() if isinstance(choice, str) else choice)


def owner_of(*arrays: object) -> Backend:
    """The back end that makes and reshapes arrays like these, wherever they are."""
    return backend_for(
        "jax" if any(is_device_array(x) or is_tracer(x) for x in arrays) else "numpy"
    )
