"""Every overload against the library's own function: special values, and each keyword."""

import collections
import importlib.util
import operator
import re

import numpy as np
import pytest
import scipy
from overloads.differential import numpy_samples, python_samples, scipy_samples
from overloads.differential.calls import (
    at_special_values,
    call,
    untried_keywords,
    with_each_keyword,
)
from overloads.differential.comparison import (
    difference,
    plain_outcome,
    tracked_outcome,
    with_room_for,
)
from overloads.differential.known import is_known
from scipy import stats

from dispatchad.tracking.calls import (
    DEFERRED,
    OVERLOADS,
    REPLACEMENTS,
    UFUNC_METHODS,
    Overload,
    load_deferred,
    name_of,
)

# These compute no number of their own, and are tested with what they serve.
WITHOUT_VALUES = re.compile(
    r"""(numpy\.random|random|secrets|uuid|time|posix|nt)\.  # sources of change
    | (logging|(_py_)?warnings|json|decimal|fractions|copy|dispatchad)\.
    | itertools\.(?!accumulate) | _functools\.cmp_to_key | operator\.(attrgetter|methodcaller)
    | object\. | _operator\.(contains|is_|is_not)$ | (_?thread|concurrent|importlib|sys|inspect)
    | builtins\.(?!(abs|complex|divmod|float|max|min|pow|round|sorted|sum)$)
    | pandas\.(\w+\.)*eval$
    | (_?hashlib|_blake2|_sha3|zlib)\. | numpy\.(frombuffer|ndarray\.__new__)$ | ndarray\.__new__
    | scipy\..*(KDTree|ConvexHull|Delaunay|Voronoi|csgraph|peak|linear_sum)  # see libraries/
    | scipy\..*\.apply_where  # which the distributions call
    """,
    re.VERBOSE,
)
IS_OLD_SCIPY = np.lib.NumpyVersion(scipy.__version__) < "1.17.0"
IS_OLD_NUMPY = np.lib.NumpyVersion(np.__version__) < "2.4.0"
# Earlier releases accept weights that are NaN, lack `clip(min=)`, and give a complex `cond`.
CHANGED_IN_NUMPY = {"numpy.quantile", "numpy.nanquantile", "numpy.clip", "numpy.linalg.cond"}
FUNCTIONS, SAMPLES = {}, collections.defaultdict(list)


def _collect(module, names, samples):
    for name in names.split() if isinstance(names, str) else [names.__qualname__]:
        try:
            function = operator.attrgetter(name)(module) if isinstance(names, str) else names
        except AttributeError:  # of another release. A misspelling leaves an overload unsampled.
            continue
        FUNCTIONS[f"{module.__name__}.{name}"] = function
        SAMPLES[f"{module.__name__}.{name}"] += samples if type(samples) is list else [samples]


for _module, _table in (
    numpy_samples.SAMPLES | scipy_samples.SAMPLES | python_samples.SAMPLES
).items():
    for _names, _samples in _table.items():
        _collect(importlib.import_module(_module), _names, _samples)


def comparisons(function, sample, is_strict):
    """For each call that is made from `sample`, its label and how it differs, or None."""
    usual, count = plain_outcome(function, sample), len(sample.floats())
    assert not isinstance(usual, Exception), "the library rejects the sample"
    found = [
        tracked_outcome(function, sample, only) for only in [None, *range(count * (count > 1))]
    ]
    assert not all(isinstance(one, Exception) for one in found), "the overload refuses the sample"
    yield "kept", difference(tracked_outcome(function, sample, kept=True), usual, sample, is_strict)
    for one in found:
        yield "ordinary", difference(one, usual, sample, is_strict)
    for label, varied in at_special_values(sample):
        expected = plain_outcome(function, varied)
        if not (label.startswith("complex") and isinstance(expected, Exception)):
            yield label, difference(tracked_outcome(function, varied), expected, varied, is_strict)
    for label, varied in with_each_keyword(function, sample):
        varied = with_room_for(usual, varied)
        expected = plain_outcome(function, varied)
        if not isinstance(expected, Exception):  # else the value does not suit this function
            yield label, difference(tracked_outcome(function, varied), expected, varied, is_strict)


def differences(name):
    # SciPy's releases differ among themselves in the signs of zeros and in single precision.
    is_strict = not name.startswith("scipy.")
    return [
        f"sample {i}, {label}: {text}"
        for i, sample in enumerate(SAMPLES[name])
        for label, text in comparisons(FUNCTIONS[name], sample, is_strict)
        if text and not is_known(name, label)
    ]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_values_are_the_library_s(name):
    if name.startswith("scipy.") and IS_OLD_SCIPY:
        pytest.skip("earlier releases of SciPy treat special values in other ways")
    if name in CHANGED_IN_NUMPY and IS_OLD_NUMPY:
        pytest.skip("the overload follows a later release of NumPy")
    assert not differences(name)


@pytest.mark.skipif(IS_OLD_SCIPY, reason="it has keywords that are gone")
def test_each_keyword_is_tried():
    untried = {name: untried_keywords(FUNCTIONS[name], SAMPLES[name]) for name in FUNCTIONS}
    assert not {name: keywords for name, keywords in untried.items() if keywords}


def _reached_by(function):
    """What a sample of `function` calls. A distribution's methods call its hooks."""
    owner = getattr(function, "__self__", None)
    kinds = (
        type(owner).__mro__ if isinstance(owner, stats.rv_continuous | stats.rv_discrete) else ()
    )
    hooks = [x for kind in kinds for name, x in vars(kind).items() if re.match("_[a-z]", name)]
    if isinstance(owner, np.ufunc):
        return [UFUNC_METHODS[function.__name__]]
    return [function, getattr(function, "__func__", None), *hooks]


def unsampled():
    for package in [x for x in DEFERRED if importlib.util.find_spec(x.partition(".")[0])]:
        importlib.import_module(package)
    load_deferred()
    reached = {id(x) for function in FUNCTIONS.values() for x in _reached_by(function)}
    targets = [entry.target for entry in (*OVERLOADS.values(), *REPLACEMENTS.values())]
    targets = [getattr(x, "__func__", x) for x in targets]  # a method is bound anew at each read
    names = {name_of(x) for x in (*targets, *UFUNC_METHODS.values()) if id(x) not in reached}
    return {name for name in names if not WITHOUT_VALUES.match(name)}


# Taken now, as other tests register overloads of their own as they run.
UNSAMPLED = unsampled()


@pytest.mark.skipif(IS_OLD_SCIPY, reason="its compiled methods are new objects at each look-up")
def test_every_overload_has_samples():
    assert not UNSAMPLED


def test_a_new_overload_needs_samples_and_a_wrong_one_is_found(monkeypatch):
    wrong = Overload(np.kaiser, lambda count, beta: np.ones(count) * (0 * beta + 1), False)
    monkeypatch.setitem(OVERLOADS, id(np.kaiser), wrong)
    assert "numpy.kaiser" in unsampled()
    found = dict(comparisons(np.kaiser, call(3, np.float64(0)), is_strict=True))
    assert found["equal:0"] and not found["ordinary"]
