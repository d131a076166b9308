"""Write numpy-coverage.md from the cases that the tests run. Run it after changing them."""

import importlib
import sys
import textwrap
from pathlib import Path

import numpy as np

PAGE = Path(__file__).with_name("numpy-coverage.md")
INTRODUCTION = """\
# NumPy coverage

<!-- Written by generate_coverage.py. Edit that, not this. -->

Each name under "Supported" has a test that compares it with NumPy and with finite differences,
in both modes and replayed from a tape. Another test checks that this page accounts for every
function in `numpy.testing.overrides` and every attribute of `ndarray`.

## Conventions

- What is a view in NumPy is a view here, so a write through it reaches the original.
- At a tie, `max`, `min` and `clip` share the slope evenly. `sort`, `median` and the quantiles give
  it to the element that a stable sort puts in that place, and `unique` to the first occurrence.
- At a knot, `interp` has the slope of the segment to its right, or at the last knot, to its left.
- Counts, positions and rounded values have slope zero. A histogram has derivatives in its weights
  and through its edges.
- NumPy drops a polynomial's highest coefficients when they are zero. One that is computed from the
  input is kept, as it has a derivative, so the array of coefficients can be longer than in NumPy.
- A tape follows a new order, mask or missing value without recording again. It records again when
  a length changes, as that of `unique`, `nonzero` or `arange` can.

## Values

Every overload, SciPy's and the standard library's too, is called beside the real function: on
ordinary numbers, with each keyword, and with NaN, infinities, zeros, ties, 1e200, 1e-200, float32
and complex numbers in each argument. It must give the same shape, dtype and values, to a relative
1e-9, or raise. An overload with no sample call fails the tests.

```sh
pytest tests/overloads/test_differential.py
```

Where a formula for one of SciPy's filters, distances or special functions gives inf or NaN, the
value comes from SciPy itself. If SciPy's is then finite, its derivative is NaN. A tape records a
second version for such inputs.

`tests/overloads/differential/known.py` lists the calls that still differ. These are the kinds:

| Where | The library | dispatchad |
|---|---|---|
| knots are out of order, or a triangular matrix is not one | undefined | undefined, or an error |
| the library's steps overflow, as at knots near 1e200 | NaN or a wrong number | the right number |
| `einsum`, `multi_dot`, an FFT or a spline meets an infinity | inf or NaN | either of the two |
| `solve_sylvester` has real matrices and a complex right side | not a solution | the solution |
| `cho_solve` or `lu_solve` has a singular factor | inf | `LinAlgError` |
| SciPy is given float32 | often float64 | often float32 |
"""


def _cases(name):
    return importlib.import_module(f"overloads.{name}_cases")


def name_of(function):
    """The name under `numpy`, such as "linalg.det"."""
    module = "numpy" if isinstance(function, np.ufunc) else function.__module__
    return f"{module}.{function.__name__}".removeprefix("numpy.")


def supported():
    cases = _cases("numpy")
    products = {name_of(function) for function, pairs in _cases("linalg").CASES.items() if pairs}
    return {
        *cases.FUNCTIONS,
        *cases.UFUNCS,
        *(f"ufunc.{name}" for name in cases.UFUNC_METHODS),
        *(f"ndarray.{name}" for name in cases.METHODS),
        *products,
        *("matvec", "vecmat", "minmax", "top_k"),  # so that the page is the same on an older NumPy
    }


def left_out():
    """The reason for each name. One that ends in ".*" stands for a whole module."""
    cases = _cases("numpy")
    return cases.LEFT_OUT | {f"{name}.*": why for name, why in cases.MODULES_LEFT_OUT.items()}


def _listing(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 100)


def page():
    modules, reasons = {}, {}
    for name in supported():
        module, _, function = name.rpartition(".")
        modules.setdefault(module, []).append(function)
    for name, reason in left_out().items():
        reasons.setdefault(reason, []).append(name)
    parts = [INTRODUCTION, "## Supported\n"]
    for module, names in sorted(modules.items()):
        parts.append(f"### `{f'numpy.{module}'.rstrip('.')}`\n\n{_listing(names)}\n")
    parts.append("## Left out\n")
    for reason, names in sorted(reasons.items()):
        parts.append(f"### {reason[0].upper()}{reason[1:]}\n\n{_listing(names)}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    sys.path.insert(0, str(PAGE.parents[1] / "tests"))
    PAGE.write_text(page(), encoding="utf-8")
