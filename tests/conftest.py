import warnings

import pytest

import dispatchad as ad
from dispatchad.ir import Graph, Recording

Graph.is_verifying = True


@pytest.fixture(autouse=True)
def no_false_alarms():
    """Every test also checks that no warning cries wolf, even one that ignores RuntimeWarning."""
    warnings.simplefilter("error", ad.FragileDerivativeWarning)


@pytest.fixture
def step_by_step(monkeypatch):
    """No loop is staged, so each is recorded in full and then rolled."""
    monkeypatch.setattr(Recording, "allow_staging", lambda self: None)
