"""Hulls and triangulations. Qhull says which points belong together, and the tape measures them."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import spatial

from dispatchad.overloads.numpy.choices import computed_choice, guarded_choice
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.tracking import overload, plain
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.exits import CONSTANT, no_rule, status


class _Complex:
    """What the stand-ins share. Each attribute in `_CHOICES` is guarded once it is read."""

    _KIND: ClassVar[Any]
    _CHOICES: ClassVar[tuple[str, ...]]

    def __init__(self, points: Any, *args: Any, **kwargs: Any) -> None:
        self.points, (args, kwargs), kind = (
            asarray(points, float),
            plain((args, kwargs)),
            self._KIND,
        )
        self._build: Callable[[Any], Any] = lambda points: kind(points, *args, **kwargs)
        self._build(self.points.peek())  # which raises for points that are degenerate
        self.npoints, self.ndim = self.points.shape

    min_bound = property(lambda self: self.points.min(axis=0))
    max_bound = property(lambda self: self.points.max(axis=0))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._CHOICES:
            getattr(self._build(self.points.peek()), name)
            raise no_rule(f"`{name}` of a {self._KIND.__name__} of tracked points")
        found = guarded_choice(functools.partial(_attribute, self._build, name), self.points)
        return vars(self).setdefault(name, found)


def _attribute(build: Callable[[Any], Any], name: str, points: Any) -> Any:
    return getattr(build(points), name)


@overload(spatial.ConvexHull)
class TrackedHull(_Complex):
    _KIND = spatial.ConvexHull
    _CHOICES = ("vertices", "simplices", "neighbors", "nsimplex", "coplanar", "good")

    @functools.cached_property
    def _normals(self) -> Any:
        """Outward, each as long as the parallelepiped on its facet is large."""
        corners = self.points[self.simplices]
        edges, axes = corners[:, 1:] - corners[:, :1], np.arange(self.ndim)
        minors = [(-1) ** k * np.linalg.det(edges[..., axes != k]) for k in range(self.ndim)]
        normals = np.stack(minors, axis=-1)
        outward = np.sum(normals * (corners[:, 0] - self._centre), axis=-1, keepdims=True)
        return np.where(outward < 0, -normals, normals)

    @property
    def _centre(self) -> Any:
        return self.points[np.unique(self.simplices)].mean(axis=0)

    @property
    def volume(self) -> Any:
        heights = (self.points[self.simplices[:, 0]] - self._centre) * self._normals
        return heights.sum() / math.factorial(self.ndim)

    @property
    def area(self) -> Any:
        return np.linalg.norm(self._normals, axis=-1).sum() / math.factorial(self.ndim - 1)

    @property
    def equations(self) -> Any:
        units = self._normals / np.linalg.norm(self._normals, axis=-1, keepdims=True)
        return np.column_stack([units, -np.sum(units * self.points[self.simplices[:, 0]], axis=-1)])


@overload(spatial.Delaunay)
class TrackedTriangulation(_Complex):
    _KIND = spatial.Delaunay
    _CHOICES = (
        *("simplices", "neighbors", "nsimplex", "coplanar", "convex_hull"),
        *("vertex_to_simplex", "vertex_neighbor_vertices"),
    )

    @property
    def transform(self) -> Any:
        corners = self.points[self.simplices]
        inverses = np.linalg.inv(np.swapaxes(corners[:, :-1] - corners[:, -1:], 1, 2))
        return np.concatenate([inverses, corners[:, -1:]], axis=1)

    def find_simplex(self, xi: Any, *args: Any, **kwargs: Any) -> Any:
        xi, build = asarray(xi, float), self._build

        def find(points: Any, *args: Any, **kwargs: Any) -> Any:
            return build(points).find_simplex(*args, **kwargs)

        return computed_choice(find, xi.shape[:-1], self.points, xi, *args, **kwargs)


@overload(spatial.Voronoi)
class TrackedVoronoi(_Complex):
    _KIND = spatial.Voronoi
    _CHOICES = ("ridge_points", "ridge_vertices", "regions", "point_region", "furthest_site")

    @functools.cached_property
    def vertices(self) -> Any:
        """Each is as far from every point whose region has it."""
        around: dict[int, list[int]] = {}
        for point, region in enumerate(self.point_region):
            for vertex in self.regions[region]:
                around.setdefault(vertex, []).append(point)
        around.pop(-1, None)
        if any(len(points) != self.ndim + 1 for points in around.values()):
            raise no_rule("a Voronoi vertex that more points share than it takes to fix it")
        corners = self.points[np.array([around[vertex] for vertex in sorted(around)])]
        edges = corners[:, 1:] - corners[:, :1]
        halves = np.sum(edges**2, axis=-1, keepdims=True) / 2
        return corners[:, 0] + np.linalg.solve(edges, halves)[..., 0]


def _find_in_plain(bound: Any, xi: Any, *args: Any, **kwargs: Any) -> Any:
    if status(xi) <= CONSTANT:
        return call_on_plain(bound, (xi, *args), kwargs)
    xi = asarray(xi, float)
    return computed_choice(bound, xi.shape[:-1], xi, *args, **kwargs)


BOUND_METHODS[spatial.Delaunay] = lambda bound: (
    functools.partial(_find_in_plain, bound) if bound.__name__ == "find_simplex" else None
)
