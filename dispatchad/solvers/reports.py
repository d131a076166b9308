"""What a solver tells beside its answer: counts, estimates and messages."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Value
from dispatchad.solvers.building import Function, type_of
from dispatchad.solvers.compounds import Fields, Found, Method, search
from dispatchad.tracking import wrap
from dispatchad.tracking.elementwise import as_number


def _is_numeric(x: object) -> bool:
    is_array = isinstance(x, np.ndarray | np.number) and x.dtype.kind in "biuf"
    return is_array or type(x) in (int, float)


class Report:
    """A search, with a field for each number or array that SciPy reports.

    While a loop is staged SciPy does not run, so there are only the entries of the `example`.
    """

    def __init__(
        self,
        method: Method,
        functions: Sequence[Function],
        operands: Sequence[Value],
        /,
        **example: Any,
    ) -> None:
        self._found: Found = example
        self.fields = search(method, functions, operands, self._fields_of)

    def _fields_of(self, found: Found | None) -> Fields:
        self._found = self._found if found is None else found
        return {k: type_of(np.asarray(x)) for k, x in self._found.items() if _is_numeric(x)}

    def entries(self, *but: str) -> dict[str, Any]:
        """As the user's code is to get them. They have no derivative."""
        return {name: self._entry(name, x) for name, x in self._found.items() if name not in but}

    def _entry(self, name: str, x: object) -> Any:
        if name not in self.fields:
            return x
        return (
            as_number(wrap(self.fields[name]))
            if type(x) in (int, float)
            else wrap(self.fields[name])
        )
