"""Routines that only choose indices, and the measures that they return beside them."""

import numpy as np
import pytest
from checks import agrees, assert_close, finite_differences, named
from scipy import optimize, signal, sparse, spatial
from scipy.sparse import csgraph

import dispatchad as ad

RNG = np.random.default_rng(3)
POINTS, MOVES = RNG.random((9, 3)), 0.03 * RNG.normal(size=(9, 3, 3))
TREE, MESH = spatial.KDTree(RNG.random((20, 3))), spatial.Delaunay(RNG.random((20, 2)))
WEIGHTS = RNG.random((6, 6)) * (RNG.random((6, 6)) < 0.5)
T = np.linspace(0, 20, 60)


def points(x, axes=3):
    return (POINTS + MOVES @ x)[:, :axes]


def wave(x):
    return x[0] * np.sin(T) + 0.3 * x[1] * np.sin(2.3 * T) + 0.1 * x[2] * T


def graph(x):
    return WEIGHTS * (1 + 0.2 * np.sin(np.arange(6) * x[0]) + x[1] * WEIGHTS.T + x[2])


def finite(x):
    return np.where(np.isfinite(x), x, 0)


def joined(*parts):
    return np.concatenate([np.ravel(part) for part in parts])


FUNCTIONS = [
    lambda x: sum(
        points(x)[i] @ points(x)[j] for i, j in spatial.KDTree(points(x)).query_pairs(0.5)
    ),
    lambda x: spatial.cKDTree(points(x)).query(points(x), k=3)[0],
    lambda x: joined(TREE.query(points(x))[0], TREE.query(points(x)[0], [2], p=1)[0]),
    lambda x: finite(
        spatial.KDTree(points(x) % 1, boxsize=1).query(TREE.data, 2, distance_upper_bound=0.3)[0]
    ),
    lambda x: sum(
        points(x)[near].sum() for near in TREE.query_ball_tree(spatial.KDTree(points(x)), 0.3)
    ),
    lambda x: x * len(TREE.query_ball_point(points(x)[0], 0.5 * x[0])),
    lambda x: spatial.KDTree(points(x)).sparse_distance_matrix(TREE, 0.4).toarray(),
    lambda x: joined(
        *[(h.volume, h.area) for h in map(spatial.ConvexHull, (points(x), points(x, 2)))]
    ),
    lambda x: joined(
        spatial.ConvexHull(points(x)).equations, spatial.Voronoi(points(x, 2)).vertices
    ),
    lambda x: joined(
        points(x)[spatial.Delaunay(points(x, 2)).simplices],
        spatial.Delaunay(points(x, 2)).transform,
    ),
    lambda x: MESH.transform[MESH.find_simplex(points(x, 2)), 2] * points(x, 2),
    lambda x: joined(
        *signal.find_peaks(wave(x), 0.1 * x[0], 0, width=1, plateau_size=1)[1].values()
    ),
    lambda x: joined(*signal.peak_widths(wave(x), signal.find_peaks(wave(x))[0], 0.3)),
    lambda x: signal.peak_prominences(wave(x), signal.argrelmax(wave(x))[0])[0],
    lambda x: graph(x)[optimize.linear_sum_assignment(graph(x), maximize=True)],
    lambda x: finite(csgraph.shortest_path(graph(x))),
    lambda x: finite(csgraph.dijkstra(sparse.csr_array(graph(x)), False, [0, 2])),
    lambda x: finite(csgraph.dijkstra(graph(x), indices=[1, 3], min_only=True)),
    lambda x: finite(csgraph.floyd_warshall(graph(x), directed=False)),
    lambda x: (
        csgraph.minimum_spanning_tree(graph(x)).toarray()
        * csgraph.connected_components(graph(x))[0]
    ),
]


@named(*FUNCTIONS)
def test_derivatives(f):
    agrees(f, tolerance=1e-5)


@named(*FUNCTIONS)
def test_a_replay_follows_other_choices(f):
    prepared, far = ad.prepare(f), np.array([2.9, -0.6, 1.7])
    prepared(np.array([0.7, 1.3, 0.4]))
    assert_close(prepared(far), f(far))


def test_indices_of_a_fixed_shape_need_no_new_recording():
    def f(x):
        return TREE.query(points(x), 2)[0].sum() + finite(csgraph.dijkstra(graph(x))).sum()

    prepared = ad.prepare(f)
    for x in 3 * RNG.random((4, 3)):
        assert_close(prepared.gradient(x), finite_differences(f, x, 1e-6)[0], 1e-6)
    assert prepared.recordings == 1


def written(x):
    out = np.zeros((2, 3))
    with np.nditer([x, out], op_flags=[["readonly"], ["readwrite"]]) as steps:
        for a, b in steps:
            b[...] = a * a
    return out


def allocated(x):
    steps = np.nditer([x[:, None], x[::-1], None], flags=["external_loop", "buffered"])
    with steps:
        for a, b, c in steps:
            c[...] = a * b
        return steps.operands[2]


def by_index(x):
    steps, total = np.nditer(np.outer(x, x**2).T, flags=["multi_index"]), 0.0
    while not steps.finished:
        total = total * 0.9 + steps[0] * steps.multi_index[0]
        steps.iternext()
    return total


def summed(x):
    out = np.zeros(())
    for a, b in np.nditer([x, out], ["reduce_ok"], [["readonly"], ["readwrite"]]):
        b[...] += a**2
    return out


@named(written, allocated, by_index, summed, lambda x: list(np.nditer(x[::-1] ** 2, ["refs_ok"])))
def test_nditer(f):
    agrees(f, recordings=1)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix, sparse.csc_matrix])
def test_sparse_matrices_from_lists(kind):
    def f(x):
        listed = kind(([x[0] ** 2, 1.0, x[1], x[2]], ([0, 1, 1, 1], [0, 0, 1, 1])), shape=(2, 2))
        return (
            listed @ kind([[x[0], 0], [2, x[1]]]) + sparse.diags([x[0], x[1]], [0, 1], (2, 2))
        ).toarray()

    agrees(f, recordings=1)


@named(
    lambda x: csgraph.breadth_first_tree(WEIGHTS ** x[0] * x[1], 0).toarray(),
    lambda x: csgraph.depth_first_tree(WEIGHTS ** x[0] * x[1], 1, directed=False).toarray(),
    lambda x: csgraph.reverse_cuthill_mckee(sparse.csr_array(WEIGHTS * x[0]))[:3] * x,
)
def test_search_trees(f):
    agrees(f)
