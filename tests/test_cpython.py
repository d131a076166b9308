import gc
import sys

import numpy as np
import pytest

from dispatchad import cpython


def test_the_self_checks_pass():
    assert cpython.counts_references()
    assert cpython.has_known_layouts()


@pytest.mark.parametrize("field", ["type", "data", "ndim", "dtype", "flags"])
def test_a_moved_field_is_noticed(field, monkeypatch):
    monkeypatch.setitem(cpython.ARRAY_FIELDS, field, 0)
    assert not cpython.has_known_layouts()


def test_counts_that_ignore_names_are_noticed(monkeypatch):
    monkeypatch.setattr(cpython, "_count", lambda box, index: cpython._BOX_ALONE)
    assert not cpython.counts_references()


def test_flag_bits():
    array = np.zeros(4)
    wanted = cpython.CONTIGUOUS_AND_ALIGNED | cpython.WRITEABLE
    assert array.flags.num & wanted == wanted
    assert array[::2].flags.num & wanted != wanted
    array.flags.writeable = False
    assert array.flags.num & wanted == cpython.CONTIGUOUS_AND_ALIGNED


def test_a_view_shares_its_base():
    box = [np.zeros(4).reshape(2, 2)]
    assert cpython.is_unshared(box)
    base = box[0].base
    assert not cpython.is_unshared(box)
    del base
    assert cpython.is_unshared(box)


def test_frames():
    def is_test(frame):
        return frame.f_code.co_name == "test_frames"

    def inner():
        line = cpython.LineFinder(is_test).running()
        return cpython.calling_frame(), cpython.innermost_frame(is_test), line

    here = sys._getframe()
    assert inner() == (here, here, (__file__, here.f_lineno))


def test_wrapped_function():
    assert cpython.wrapped_function(np.frompyfunc(abs, 1, 1)) is abs


def test_the_collector_is_paused_and_resumed():
    assert cpython.without_collection(gc.isenabled)() is False
    assert gc.isenabled()
