"""KD-trees. SciPy finds the neighbours, and their distances are computed again on the tape."""

import functools
from typing import Any

import numpy as np
import scipy.sparse
from scipy import spatial

from dispatchad.overloads.numpy.choices import computed_choice, guarded_choice
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.support import as_array
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.tracking import overload, plain
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.exits import CONSTANT, no_rule, status

_CHOOSING = ("query_ball_point", "query_ball_tree", "query_pairs", "count_neighbors")


class TrackedTree:
    """Stands for a tree of tracked points, or for a plain tree that is asked about them."""

    def __init__(self, build: Any, data: Any, boxsize: Any) -> None:
        self._build, self.data, self.boxsize = build, data, boxsize
        self.n, self.m = data.shape

    maxes = property(lambda self: self.data.max(axis=0))
    mins = property(lambda self: self.data.min(axis=0))

    def __getattr__(self, name: str) -> Any:
        if name in _CHOOSING:
            return functools.partial(self._chosen, name)
        if name.startswith("_") or not hasattr(spatial.KDTree, name):
            raise AttributeError(name)
        raise no_rule(f"`{name}` of a tree of tracked points")

    def _chosen(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in ("query_ball_tree", "count_neighbors"):
            other = _tracked(args[0] if args else kwargs.pop("other"))
            ask = functools.partial(_ask_of_two, self._build, other._build, name)
            return guarded_choice(ask, self.data, other.data, *args[1:], **kwargs)
        return guarded_choice(
            functools.partial(_ask, self._build, name), self.data, *args, **kwargs
        )

    def _distances(self, differences: Any, p: float) -> Any:
        if self.boxsize is not None:
            box = np.broadcast_to(self.boxsize, self.m)
            differences = differences - box * np.rint(differences / np.where(box > 0, box, np.inf))
        return np.linalg.norm(differences, p, axis=-1)

    def query(self, x: Any, k: Any = 1, eps: Any = 0, p: Any = 2, *args: Any, **kwargs: Any) -> Any:
        x, (k, p) = asarray(x, float), plain((k, p))
        ranks = np.shape(k) or (() if k == 1 else (k,))
        ask = functools.partial(_nearest, self._build)
        found = computed_choice(ask, x.shape[:-1] + ranks, self.data, x, k, eps, p, *args, **kwargs)
        near = see(np.take)(self.data, np.minimum(found, self.n - 1), axis=0)
        distances = self._distances(near - (x[..., None, :] if ranks else x), p)
        return np.where(found < self.n, distances, np.inf)[()], found

    def sparse_distance_matrix(
        self, other: Any, max_distance: Any, p: Any = 2.0, output_type: str = "dok_matrix"
    ) -> Any:
        other = _tracked(other)
        ask = functools.partial(_pairs_within, self._build, other._build)
        rows, columns = guarded_choice(ask, self.data, other.data, max_distance, p)
        distances = self._distances(self.data[rows] - other.data[columns], plain(p))
        if output_type == "dict":
            return dict(
                zip(zip(rows.tolist(), columns.tolist(), strict=True), distances, strict=True)
            )
        if output_type == "ndarray":
            return {"i": rows, "j": columns, "v": distances}
        kind = getattr(scipy.sparse, output_type.replace("dok", "coo"))
        matrix = see(kind)((distances, (rows, columns)), shape=(self.n, other.n))
        return see(matrix.todok)() if output_type.startswith("dok") else matrix


def _ask(build: Any, name: str, data: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(build(data), name)(*args, **kwargs)


def _ask_of_two(
    build: Any, build_other: Any, name: str, data: Any, other: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return _ask(build, name, data, build_other(other), *args, **kwargs)


def _nearest(build: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _ask(build, "query", *args, **kwargs)[1]


def _pairs_within(build: Any, build_other: Any, /, *args: Any) -> Any:
    pairs = np.sort(_ask_of_two(build, build_other, "sparse_distance_matrix", *args, "ndarray"))
    return pairs["i"].copy(), pairs["j"].copy()


def _tracked(tree: Any) -> TrackedTree:
    if type(tree) is TrackedTree:
        return tree
    return TrackedTree(lambda _: tree, as_array(tree.data), tree.boxsize)


def _tree(kind: Any, data: Any, *args: Any, **kwargs: Any) -> TrackedTree:
    data, (args, kwargs) = asarray(data, float), plain((args, kwargs))
    boxsize = kind(data.peek(), *args, **kwargs).boxsize  # which also checks the points
    return TrackedTree(lambda points: kind(points, *args, **kwargs), data, boxsize)


def _call_method(bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = (*args, *kwargs.values())
    if status(given) <= CONSTANT and TrackedTree not in map(type, given):
        return call_on_plain(bound, args, kwargs)
    return getattr(_tracked(bound.__self__), bound.__name__)(*args, **kwargs)


for _kind in (spatial.KDTree, spatial.cKDTree):
    overload(_kind)(functools.partial(_tree, _kind))
BOUND_METHODS[spatial.cKDTree] = lambda bound: functools.partial(_call_method, bound)
