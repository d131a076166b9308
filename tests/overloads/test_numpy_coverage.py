"""Everything that NumPy lets a duck array override is tested, or left out for a stated reason."""

import importlib
import runpy
import types
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import overrides
from overloads import numpy_cases as cases

COVERAGE = types.SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_coverage.py"))
)
# NumPy lists a function only once its module is loaded.
for module in ("fft", "linalg", "polynomial", "lib.scimath", "lib.stride_tricks"):
    importlib.import_module(f"numpy.{module}")


def numpy_s_names():
    functions = overrides.get_overridable_numpy_array_functions()
    ufuncs = overrides.get_overridable_numpy_ufuncs()
    names = {COVERAGE.name_of(function) for function in [*functions, *ufuncs]}
    names |= {f"ndarray.{name}" for name in dir(np.ndarray)}
    return {name for name in names if not any(part.startswith("_") for part in name.split("."))}


def test_every_name_is_tested_or_has_a_reason():
    known = COVERAGE.supported() | set(COVERAGE.left_out())
    missing = {n for n in numpy_s_names() - known if n.rpartition(".")[0] + ".*" not in known}
    assert not missing


def test_no_name_is_both():
    assert not COVERAGE.supported() & set(COVERAGE.left_out())


def names_in(code):
    inner = [names_in(c) for c in code.co_consts if isinstance(c, types.CodeType)]
    return set(code.co_names).union(*inner)


@pytest.mark.parametrize("table", [cases.FUNCTIONS, cases.METHODS, cases.UFUNC_METHODS])
def test_each_case_calls_what_it_is_filed_under(table):
    idle = [n for n, case in table.items() if n.split(".")[-1] not in names_in(case.__code__)]
    assert not idle


def test_the_page_is_current():
    assert COVERAGE.PAGE.read_text(encoding="utf-8") == COVERAGE.page(), (
        "run python docs/generate_coverage.py"
    )
