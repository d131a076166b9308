import pytest

from dispatchad import seeding


@pytest.fixture
def tables():
    """Takes back the methods that a test adds."""
    functions = [getattr(seeding, name) for name in seeding.__all__]
    before = [list(function.methods) for function in functions]
    yield
    for function, methods in zip(functions, before, strict=True):
        function.methods[:] = methods
        function.clear_cache(reregister=False)
