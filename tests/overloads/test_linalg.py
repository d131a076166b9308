"""NumPy's products, linear algebra and Fourier transforms."""

import numpy as np
import pytest
from checks import check
from overloads.linalg_cases import CASES

EVERY_CASE = [
    pytest.param(f, x, id=f"{function.__name__}-{i}")
    for function, cases in CASES.items()
    for i, (f, x) in enumerate(cases)
]


@pytest.mark.parametrize(("f", "x"), EVERY_CASE)
def test_derivatives(f, x):
    check(f, x, backends=())


@pytest.mark.parametrize("module", [np.linalg, np.fft])
def test_every_function_has_a_case(module):
    functions = {getattr(module, name) for name in module.__all__} - {np.linalg.LinAlgError}
    assert functions <= set(CASES)
