"""Modules that released pickles name, and that have moved since.

A pickle refers to a function or class by its module, so each of these paths must stay importable.
"""

import sys
import types
from collections.abc import Mapping

from dispatchad.api.linear_maps import LinearMap
from dispatchad.runtime.request import Operator


class _Discarded:
    """Takes the place of a part of a recording, which an opened linear map does without."""

    def __setstate__(self, state: object) -> None:
        pass


# Each of these offers every public name, and the further ones that are listed.
_MOVED: dict[str, dict[str, object]] = {
    "checking": {},
    "evaluation": {},
    "evaluation.nans": {},
    "evaluation.run": {"Run": _Discarded},
    "linear_maps": {"LinearMap": LinearMap, "_LinearRecording": _Discarded},
    "operators": {},
    "tape": {},
    "tape.constants": {"Constants": _Discarded},
    "tape.instruction": {"Instruction": _Discarded},
    "tape.recording": {},
    "tapes": {},
    "tapes.compiled": {},
    "tapes.prepared": {},
    "transforms.derivatives": {"Operator": Operator},
}


def register(public: Mapping[str, object]) -> None:
    for path, further in _MOVED.items():
        module = types.ModuleType(f"dispatchad.{path}")
        vars(module).update(public, **further)
        sys.modules[module.__name__] = module
