"""A sample call, and the calls that are made from it by changing one thing."""

import dataclasses
import inspect
from collections.abc import Callable

import numpy as np

INF, NAN = np.inf, np.nan
EDGES = np.array([0.3, 2.5, -0.7, -3, 1, -1, 0.0, -0.0, INF, -INF, NAN, 1e200, -1e200, 1e-200])


def draw(*shape, low=-1.0, high=1.0):
    return np.random.default_rng(shape).uniform(low, high, shape)


def directly(function, /, *args, **kwargs):
    return function(*args, **kwargs)


@dataclasses.dataclass(frozen=True)
class Call:
    """NumPy's floats among the arguments are tracked and varied. Python's are left as they are."""

    args: tuple
    kwargs: dict
    via: Callable = directly  # makes the call, and gives what is to be compared
    keywords: dict | None = dataclasses.field(
        default_factory=dict
    )  # values to try, beside the usual
    omitted: tuple = ()  # names of special values
    elementwise: bool = False
    loose: bool = False
    varied: tuple | None = None  # the positions of the floats that take special values, if not all

    def trying(self, **keywords):
        return dataclasses.replace(self, keywords=self.keywords | keywords)

    def without(self, names):
        return dataclasses.replace(self, omitted=(*self.omitted, *names.split()))

    def loosely(self):
        """Where the order of the library's own steps decides between inf and NaN, take either."""
        return dataclasses.replace(self, loose=True)

    def trying_no_keywords(self):
        return dataclasses.replace(self, keywords=None)

    def varying(self, *positions):
        return dataclasses.replace(self, varied=positions)

    def alone(self):
        """With no special values."""
        return self.varying()

    def floats(self):
        found = []
        map_floats(found.append, (self.args, self.kwargs))
        return found

    def holding(self, floats):
        given = iter(floats)
        args, kwargs = map_floats(lambda _: next(given), (self.args, self.kwargs))
        return dataclasses.replace(self, args=args, kwargs=kwargs)


def call(*args, via=directly, **kwargs):
    return Call(args, kwargs, via)


def each(*args, **kwargs):
    """A call of an elementwise function, which can take all special values at once."""
    return dataclasses.replace(call(*args, **kwargs), elementwise=True)


def map_floats(change, x):
    if type(x) in (list, tuple):
        return type(x)(map_floats(change, item) for item in x)
    if type(x) is dict:
        return {key: map_floats(change, item) for key, item in x.items()}
    return change(x) if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc" else x


def _putting(*values):
    def change(a):
        a = np.array(a)
        a.flat[(a.size // 2 + np.arange(len(values))) % a.size] = values
        return a[()]

    return change


SPECIAL = {
    "nan": _putting(NAN),
    "inf": _putting(INF),
    "-inf": _putting(-INF, -INF, -INF),
    "infinities": _putting(INF, -INF),
    "zero": _putting(0.0),
    "zeros": lambda a: 0 * a,
    "tie": lambda a: _putting(np.ravel(a)[a.size // 2 - 1])(a),
    "equal": lambda a: 0 * a + 0.75,
    "negated": lambda a: -a,
    "huge": lambda a: 1e200 * a,
    "tiny": lambda a: 1e-200 * a,
    "complex": lambda a: a + 0.5j * np.cos(3 * a),
}


def _at_special_values(sample):
    floats = dict(enumerate(sample.floats()))
    varied = list(floats) if sample.varied is None else sample.varied
    if not varied:
        return
    if sample.elementwise:
        grid = dict(zip(varied, np.meshgrid(*[EDGES] * len(varied), indexing="ij"), strict=True))
        yield "edges", sample.holding((floats | grid).values())
    for name, change in SPECIAL.items():
        for i in varied if name == "complex" or not sample.elementwise else ():
            yield f"{name}:{i}", sample.holding((floats | {i: change(floats[i])}).values())
    yield (
        "single",
        sample.holding(a.astype("F" if a.dtype.kind == "c" else "f") for a in floats.values()),
    )


def at_special_values(sample):
    """Pairs of a label and a call."""
    return [
        pair
        for pair in _at_special_values(sample)
        if pair[0].partition(":")[0] not in sample.omitted
    ]


def _keywords_of(function):
    """The optional parameters that can be given by name, with their defaults."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return {}
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return {p.name: p.default for p in named if p.default is not p.empty}


def _given(function, sample):
    try:
        by_position = inspect.signature(function).bind_partial(*sample.args).arguments
    except (TypeError, ValueError):
        by_position = {}
    return {*by_position, *sample.kwargs}


# Stands for an array like the result, as `out` takes.
LIKE_RESULT = object()
# Values to try for keywords that many functions share. Any other flag is tried the other way.
USUAL = {
    "axis": [0, -1, 1, None, (0, 1)],
    "axes": [(0,), (1, 0), 0],
    "casting": ["unsafe"],
    "device": ["cpu"],
    "dtype": [np.float32, complex, int],
    "keepdims": [True],
    "like": [np.ones(1)],
    "nan_policy": ["omit", "raise"],
    "order": ["F", "C", "A", "K"],
    "out": [LIKE_RESULT],
    "output": [LIKE_RESULT, np.float32],
    "signature": [],  # another spelling of `dtype`
    "where": [np.array(True)],
    "workers": [1],
}


def _values_to_try(function, sample):
    if sample.keywords is None:
        return dict.fromkeys(_keywords_of(function), ())
    flags = {name: [not x] for name, x in _keywords_of(function).items() if type(x) is bool}
    usual = {name: USUAL[name] for name in _keywords_of(function) if name in USUAL}
    return flags | usual | sample.keywords


def with_each_keyword(function, sample):
    """Pairs of a keyword and a call that gives it."""
    return [
        (name, dataclasses.replace(sample, kwargs=sample.kwargs | {name: value}))
        for name, values in _values_to_try(function, sample).items()
        for value in values
    ]


def untried_keywords(function, samples):
    tried = [{*_given(function, one), *_values_to_try(function, one)} for one in samples]
    return set(_keywords_of(function)).difference(*tried)
