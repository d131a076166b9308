"""NumPy, SciPy, math and builtins, written in terms of primitives. Each file registers its own.

SciPy is slow to import, so `scipy/NAME` loads only once the user has imported `scipy.NAME`.
The same goes for JAX, lmfit, numba and pandas.
"""

import importlib
import pkgutil

from dispatchad.tracking.calls import DEFERRED


def _modules_in(package: str) -> list[str]:
    path = importlib.import_module(f"{__name__}.{package}").__path__
    return [f"{package}.{module.name}" for module in pkgutil.iter_modules(path)]


for _name in _modules_in("numpy") + _modules_in("python"):
    importlib.import_module(f"{__name__}.{_name}")
DEFERRED.update(
    {
        name: f"{__name__}.{name}"
        for name in ["jax", "lmfit", "numba", "pandas", *_modules_in("scipy")]
    }
)
