"""benchmarks/endurance.py, scaled down."""

import sys
import tracemalloc

import endurance
import numpy as np
import pytest

import dispatchad as ad
from dispatchad.ir import forgetting, recording
from dispatchad.staging import lists
from dispatchad.tracking import values

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def growth(step, warm_up, count):
    """In megabytes and in objects."""
    for k in range(warm_up):
        step(k)
    before = endurance.footprint()
    for k in range(warm_up, warm_up + count):
        step(k)
    return np.subtract(endurance.footprint(), before)


@pytest.mark.slow
def test_compilations_leave_nothing_behind():
    # A leak shows in each round. What earlier tests have left to the allocator does not.
    megabytes, objects = np.min([growth(endurance.compile_new_function, n, 30) for n in (30, 1)], 0)
    assert megabytes < 6 and objects < 30


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.slow
def test_replays_leave_nothing_behind(backend):
    megabytes, objects = growth(endurance.replayer(backend), 400, 5000)
    assert megabytes < 2 and objects < 40


@pytest.mark.parametrize("loop", endurance.LOOPS)
@pytest.mark.parametrize(("size", "way"), [(3, "tape"), (100, "tape"), (1000, "eager")])
@pytest.mark.slow
def test_an_endless_loop_stops_within_its_share_of_memory(loop, size, way, monkeypatch):
    scale = 500
    monkeypatch.setattr(recording, "_DEFAULT_LIMIT", recording._DEFAULT_LIMIT // scale)
    monkeypatch.setattr(forgetting, "MOST_HELD", forgetting.MOST_HELD // scale)
    monkeypatch.setattr(values, "_LONG_RECORDING", values._LONG_RECORDING // scale)
    monkeypatch.setattr(lists, "_LARGEST_BUFFER", lists._LARGEST_BUFFER // scale)
    with ad.limits(max_instructions=20), pytest.raises(ad.TapeTooLongError):
        ad.gradient(endurance.LOOPS[loop], np.ones(size))  # rewriting takes memory of its own
    tracemalloc.start()
    try:
        with pytest.raises(ad.TapeTooLongError):
            endurance.WAYS[way](endurance.LOOPS[loop], np.ones(size))
        assert tracemalloc.get_traced_memory()[1] * scale < 3 << 30
    finally:
        tracemalloc.stop()
