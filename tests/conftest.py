import warnings

import pytest

import dispatchad as ad
from dispatchad.ir import Graph

Graph.is_verifying = True


@pytest.fixture(autouse=True)
def no_false_alarms():
    """Every test also checks that no warning cries wolf, even one that ignores RuntimeWarning."""
    warnings.simplefilter("error", ad.FragileDerivativeWarning)
