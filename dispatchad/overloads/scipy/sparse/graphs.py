"""Searches in weighted graphs. SciPy chooses the edges, and the tape adds up their weights."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from dispatchad.overloads.numpy.choices import computed_choice, guarded_choice
from dispatchad.overloads.numpy.support import as_inexact
from dispatchad.overloads.scipy.sparse.construction import when_tracked
from dispatchad.overloads.scipy.sparse.entries import (
    entries_of,
    has_vanished,
    is_sparse,
    merged,
    with_data,
)
from dispatchad.rewriting.printing import peeked
from dispatchad.tracking import as_tracked_array, plain

_PATHS = (csgraph.shortest_path, csgraph.dijkstra, csgraph.bellman_ford, csgraph.johnson)


class _Pattern:
    """Where a graph's weights lie. In a dense one, a weight of zero means no edge."""

    def __init__(self, size: int, places: Any, is_dense: bool, drops_zeros: bool = True) -> None:
        self.size, self._places = size, places
        self._is_dense, self._drops_zeros = is_dense, drops_zeros

    def graph(self, weights: Any) -> Any:
        if self._is_dense:
            return weights.reshape(self.size, self.size)
        kept = (weights != 0) | (not self._drops_zeros)
        places = divmod(self._places[kept], self.size)
        return scipy.sparse.csr_array((weights[kept], places), (self.size, self.size))

    def edges(self, weights: Any, starts: Any, ends: Any, is_directed: bool) -> Any:
        """The position among the weights of each edge, or of its reverse if that is lighter."""
        there, back = self._found(weights, starts, ends), self._found(weights, ends, starts)
        return there[0] if is_directed else np.where(back[1] < there[1], back[0], there[0])

    def _found(self, weights: Any, starts: Any, ends: Any) -> tuple[Any, Any]:
        wanted = starts.astype(np.int64) * self.size + ends
        at = np.minimum(np.searchsorted(self._places, wanted), len(weights) - 1)
        exists = (self._places[at] == wanted) & ~np.isnan(weights[at])
        return at, np.where(
            exists & ((weights[at] != 0) | (not self._drops_zeros)), weights[at], np.inf
        )


def _weights_of(graph: Any) -> tuple[Any, _Pattern]:
    if not is_sparse(graph):
        dense = as_inexact(graph)
        return dense.ravel(), _Pattern(len(dense), np.arange(dense.size), is_dense=True)
    entries, drops_zeros = merged(entries_of(graph)), has_vanished(graph)
    entries = entries.selected(np.argsort(entries.flat_places()))
    return as_inexact(entries.data), _Pattern(
        graph.shape[0], entries.flat_places(), False, drops_zeros
    )


def _search(function: Any, pattern: _Pattern, options: dict[str, Any], weights: Any) -> Any:
    """For each source and node: the edge that leads there, the node before, and the source."""
    distances, before, *sources = function(
        pattern.graph(weights), **options | {"return_predecessors": True}
    )
    nodes = np.broadcast_to(np.arange(pattern.size), before.shape)
    edges = pattern.edges(weights, np.maximum(before, 0), nodes, options.get("directed", True))
    return np.stack([edges, before, np.isfinite(distances), *sources])


@when_tracked(*_PATHS, csgraph.floyd_warshall)
def _shortest_paths(function: Any, csgraph: Any, *args: Any, **kwargs: Any) -> Any:
    options = dict(zip(_parameters(function), plain(args), strict=False)) | plain(kwargs)
    if options.get("unweighted"):
        return _only_choosing(function, csgraph, **options)
    weights, pattern = _weights_of(csgraph)
    search = functools.partial(_search, function, pattern, options)
    shape = search(np.array(peeked(weights))).shape
    edges, before, is_reached, *sources = computed_choice(search, shape, weights)
    distances = np.where(
        is_reached > 0, _along_paths(as_tracked_array(weights)[edges], before), np.inf
    )
    return (distances, before, *sources) if options.get("return_predecessors") else distances


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Those after the graph."""
    return list(inspect.signature(function).parameters)[1:]


def _along_paths(steps: Any, before: Any) -> Any:
    """The sum of the steps back to the source. Each round doubles the stretch that is summed."""
    size = before.shape[-1]
    totals, back = np.where(before < 0, 0.0, steps), np.where(before < 0, np.arange(size), before)
    for _ in range(size.bit_length()):
        totals, back = (
            totals + np.take_along_axis(totals, back, -1),
            np.take_along_axis(back, back, -1),
        )
    return totals


@when_tracked(csgraph.connected_components, csgraph.breadth_first_order, csgraph.depth_first_order)
def _only_choosing(function: Any, csgraph: Any, *args: Any, **kwargs: Any) -> Any:
    weights, pattern = _weights_of(csgraph)
    return guarded_choice(
        lambda w, *a, **k: function(pattern.graph(w), *a, **k), weights, *args, **kwargs
    )


@when_tracked(csgraph.reverse_cuthill_mckee)
def _ordering(function: Any, graph: Any, symmetric_mode: bool = False) -> Any:
    return _only_choosing(function, graph, symmetric_mode)


@when_tracked(csgraph.minimum_spanning_tree)
def _spanning_tree(function: Any, csgraph: Any, overwrite: bool = False) -> Any:
    return _tree(function, csgraph, is_directed=True)


@when_tracked(csgraph.breadth_first_tree, csgraph.depth_first_tree)
def _search_tree(function: Any, csgraph: Any, i_start: Any, directed: bool = True) -> Any:
    return _tree(lambda graph: function(graph, plain(i_start), directed), csgraph, directed)


def _tree(find: Callable[[Any], Any], graph: Any, is_directed: bool) -> Any:
    """The edges that `find` keeps, with their weights."""
    weights, pattern = _weights_of(graph)

    def places(numbers: Any) -> Any:
        tree = find(pattern.graph(numbers)).tocoo()
        return np.stack(
            [tree.row, tree.col, pattern.edges(numbers, tree.row, tree.col, is_directed)]
        )

    rows, columns, edges = guarded_choice(places, weights)
    tree = scipy.sparse.csr_array((1.0 + np.arange(len(edges)), (rows, columns)), graph.shape)
    kind = type(find(pattern.graph(np.array(peeked(weights)))))
    return with_data(kind(tree), weights[edges[tree.data.astype(int) - 1]])
