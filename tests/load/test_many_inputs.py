import itertools

import numpy as np
import pytest

import dispatchad as ad
from dispatchad.backends.native import jit


def chained(*xs):
    return sum(np.sum(a * b) for a, b in itertools.pairwise(xs))


def test_the_code_grows_with_the_inputs_and_not_with_their_pairs(monkeypatch):
    lengths, compile_text = [], jit.Code.__init__

    def note(code, text, **options):
        lengths.append(text.count("\n"))
        compile_text(code, text, **options)

    monkeypatch.setattr(jit.Code, "__init__", note)
    for count in (10, 100):
        ad.compile(ad.GradientTape(chained, tuple(np.ones((count, 2)))))
    assert lengths[-1] < 12 * lengths[0]


@pytest.mark.parametrize("shared", range(4))
def test_any_result_may_overlap_any_input(shared):
    tape = ad.compile(ad.GradientTape(chained, tuple(np.ones((4, 50)))))
    for _ in range(3):
        ad.gradient_(tuple(np.empty((4, 50))), tape, tuple(np.ones((4, 50))))
    for place in range(4):
        x, results = np.random.default_rng(place).random((4, 50)), list(np.empty((4, 50)))
        expected = [x[1].copy(), x[0] + x[2], x[1] + x[3], x[2].copy()]
        results[place] = x[shared]
        np.testing.assert_allclose(ad.gradient_(tuple(results), tape, tuple(x)), expected)
