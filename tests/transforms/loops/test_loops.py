"""Re-rolled loops, against the eager sweeps over the flat tape and against finite differences."""

import jax
import numpy as np
import pytest
from checks import BACKENDS, assert_close, finite_differences, gradient_graph, nearby
from scipy.special import expit

import dispatchad as ad
from dispatchad.backends.jax import tracing, updates
from dispatchad.ir.walks import at_every_depth
from dispatchad.transforms.loops import saving, vectorising

pytestmark = pytest.mark.usefixtures("step_by_step")

RNG = np.random.default_rng(0)
N = 90
X = RNG.uniform(0.2, 1.0, N)
DATA, ROWS, PAIRS = RNG.normal(size=N), RNG.normal(size=(N, 300)), RNG.integers(N, size=(N, 2))
MATRIX = RNG.normal(size=(20, 20)) / 5


def stencil_sum(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += (x[i + 1] - x[i] ** 2) ** 2 * DATA[i] + 0.1 * i * x[i]
    return total


def edges(x):
    return sum(np.sin(x[i] * x[j]) + x[i] for i, j in PAIRS)


def delays(x):
    a, b, c = x[0], x[1], 0.5
    for k in range(N):
        a, b, c = b, c, np.sin(a + 0.3 * b) * x[2] + DATA[k]
    return a * b + c


def swapped_arrays(x):
    u, previous = x[:40] * 1.0, x[40:80] * 1.0
    for _ in range(60):
        u, previous = 0.5 * np.sin(u) - 0.3 * previous + x[85], u
    return u @ previous


def filled_in(x):
    y = np.zeros((N, 3))
    y[0] = x[:3]
    for i in range(1, N):
        y[i] = y[i - 1] + 0.05 * np.cos(y[i - 1, ::-1]) * x[i]
    return np.sum(y**2)


def columns_and_windows(x):
    y = np.ones((4, N))
    for i in range(N - 6):
        y[:, i] = x[i : i + 4] * y[:, i - 1]
        y[1:3, i + 2 : i : -1] += x[i : i + 6 : 3]
    return np.sum(np.sin(y))


def space_and_time(x):
    u = np.zeros((40, N))
    u[0] = x
    for n in range(39):
        u[n + 1, 1:-1] = u[n, 1:-1] + 0.2 * (u[n, 2:] - 2 * u[n, 1:-1] + u[n, :-2]) * x[0]
    return np.sum(u**2)


def correlated(x):
    image, out = np.outer(x[:30], x[40:]).T, 0.0
    for i in range(8):
        for j in range(9):
            out = out + image[i : i + 40, j : j + 20 : 2] * x[9 * i + j]
    return np.mean(out**2)


def listed(x):
    states = [x[:2]]
    for k in range(70):
        states.append(np.tanh(states[-1][::-1] * x[k]) + 0.2)
    second = sum(np.sum(u * u) * d for u, d in zip(states, DATA, strict=False))
    joined = np.concatenate([*states, x]) @ np.arange(142 + N) + np.stack(states[::-3], 1)[1].sum()
    return second + 0.01 * joined + np.sum(np.array(states) ** 3) + states[31][0]


def snapshots(x):
    u, kept = np.outer(x[:40], x[30:]), []
    for k in range(70):
        u = np.sin(u) + 0.1 * u
        if k in (3, 17, 18, 50):
            kept.append(u)
    return np.mean(np.array(kept) ** 2) + np.mean(u)


def nested(x):
    u = list(x[:50])
    for _ in range(6):
        u = [u[0]] + [u[i] + 0.2 * np.sin(u[i - 1] - u[i]) * DATA[i] for i in range(1, 50)]
        u[0] = u[-1] * x[60]
    return sum(v * v for v in u)


def table(x):
    cost = np.zeros((7, 45))
    for i in range(1, 7):
        for j in range(1, 45):
            cost[i, j] = np.hypot(cost[i - 1, j], 0.6 * cost[i, j - 1] + x[j]) + ROWS[i, j] * x[i]
        cost[i, 0] = cost[i, -1] / 9
    return cost[-1, -1]


def triangle(x):
    return sum(1 / (1 + (x[i] - x[j]) ** 2) for i in range(20) for j in range(i))


def recurrent(x):
    h, weights = np.zeros(20), MATRIX * x[:20]
    for row in ROWS[:50]:
        h = np.tanh(weights.T @ h + row[:20] * x[20:40] + np.mean(row * x[50]))
    return h @ h


def implicit(x):
    u, clock = x[:3], x[9]
    for _ in range(30):
        u = np.linalg.solve(3 * np.eye(3) + np.outer(u, x[3:6]), u + x[6:9])
        clock = np.sin(clock) + 1
        if clock < 0:
            break
    return u @ u


def powers(x):
    return sum(x[k] * (x[0] - X[0]) ** k for k in range(N))


def alternating(x):
    a, b = x[0], x[1]
    for k in range(N):
        a, b = (np.cos(a * b), b) if k % 2 else (a, np.cos(a * b))
    return a + 2 * b


def guarded(x):
    u = x[0]
    for k in range(N):
        u = np.sin(u) + x[k] if u > -5 else u
    return u


def computed_indices(x):
    y = x[:8] * 1.0
    for k in range(40):
        y[np.argmin(y)] += 0.3 * x[k] ** 2
    return y @ np.arange(8) + y @ y


def stopped(x):
    u = x[:3] * 1.0
    for _ in range(40):
        u = 0.5 * np.cos(u) + 0.1 * np.linalg.norm(u) ** 2
    return u @ u


def with_complex_state(x):
    z = x[0] + 0j
    for k in range(N):
        z = z * np.exp(1j * x[k]) + 0.01 * z.conjugate()
    return z.real


@ad.primitive
def softened(u, sharpness, power=1):
    return np.log1p(np.exp(sharpness * u)) ** power


@ad.pullback_of(softened)
def _(dy, y, u, sharpness, power=1):
    slope = dy * power * np.log1p(np.exp(sharpness * u)) ** (power - 1) * expit(sharpness * u)
    return slope * sharpness, np.sum(slope * u), None


def with_rules(x):
    u = x[:2]
    for k in range(40):
        u = softened(0.3 * u - x[k], x[50], 1 + k % 2)
    return u @ u


PROGRAMS = [
    with_rules,
    stencil_sum,
    edges,
    delays,
    swapped_arrays,
    filled_in,
    columns_and_windows,
    space_and_time,
    correlated,
    listed,
    snapshots,
    nested,
    table,
    triangle,
    recurrent,
    implicit,
    powers,
    alternating,
    guarded,
    computed_indices,
    stopped,
    with_complex_state,
]
each_program = pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)


def program_of(tape):
    version = tape._latest()
    return gradient_graph(version).instructions


def depth(instructions):
    return max(
        [1 + depth(body.instructions) for x in instructions for body in x.primitive.graphs],
        default=0,
    )


@pytest.fixture(autouse=True)
def keep_independent_iterations_in_loops(monkeypatch):
    monkeypatch.setattr(vectorising, "LARGEST_VALUE", 0)


@each_program
def test_gradient(f):
    tape, other = ad.GradientTape(f, X), nearby(X)
    assert depth(program_of(tape)) >= 1
    expected = ad.gradient(f, other)
    direction = RNG.normal(size=N)
    along = finite_differences(lambda t: f(other + t * direction), 0.0, 1e-5).item()
    assert_close(expected @ direction, along, 1e-6)
    for backend in BACKENDS:
        compiled = ad.compile(tape, backend)
        value, gradient = ad.value_and_gradient(compiled, other)
        assert_close(value, f(other))
        assert_close(gradient, expected)
        assert compiled.recordings == 1


@each_program
def test_forward_and_second_order(f):
    other, v = nearby(X), RNG.normal(size=N)
    compiled = ad.compile(ad.HessianTape(f, X))
    assert_close(ad.jvp(compiled, other, v)[1], ad.gradient(f, other) @ v)
    assert_close(ad.hessian(compiled, other) @ v, ad.hvp(f, other, v))


@each_program
def test_checkpoints_change_nothing(f, monkeypatch):
    monkeypatch.setattr(saving, "MOST_SAVED", 100)
    other, v = nearby(X), RNG.normal(size=N)
    compiled = ad.compile(ad.GradientTape(f, X))
    assert_close(ad.gradient(compiled, other), ad.gradient(f, other))
    assert_close(ad.hvp(ad.compile(compiled, "numpy"), other, v), ad.hvp(f, other, v))


@pytest.mark.parametrize("f", [filled_in, columns_and_windows, space_and_time, computed_indices])
def test_jax_updates_large_arrays_behind_fences(f, monkeypatch):
    monkeypatch.setattr(updates, "LARGE", 8)
    other, v = nearby(X), RNG.normal(size=N)
    compiled = ad.compile(ad.GradientTape(f, X), "jax")
    assert_close(ad.hvp(compiled, other, v), ad.hvp(f, other, v))


@pytest.mark.parametrize("f", [stencil_sum, guarded, table])
def test_jax_cuts_long_bodies_and_programs(f, monkeypatch):
    monkeypatch.setattr(tracing, "RUN", 3)
    other, compiled = nearby(X), ad.compile(ad.GradientTape(f, X), "jax")
    assert_close(ad.gradient(compiled, other), ad.gradient(f, other))
    points = np.array([X, other, X - 9 * (np.arange(N) == 40)])
    with jax.enable_x64(True):
        gradients = np.array(jax.jit(jax.vmap(compiled.as_jax()))(points))
    assert_close(gradients[1], ad.gradient(f, other))
    assert np.isnan(gradients[2]).all() == (f is guarded)


@pytest.mark.parametrize("f", [stencil_sum, filled_in, listed, nested, table])
def test_code_is_much_shorter_than_the_tape(f):
    tape = ad.GradientTape(f, X)
    assert len(list(at_every_depth(program_of(tape)))) < len(tape) / 2


def test_inner_loops_are_rolled_too():
    assert depth(program_of(ad.GradientTape(table, X))) == 2


def rates(y):
    dy = np.zeros(N)
    for i in range(1, N - 1):
        dy[i] = y[i - 1] * y[i + 1] - np.exp(y[i])
    return dy


@pytest.mark.parametrize("backend", BACKENDS)
def test_sparsity_sees_through_loops(backend):
    other = nearby(X)
    jacobian = ad.jacobian(ad.compile(ad.JacobianTape(rates, X, sparse=True), backend), other)
    assert jacobian.nnz == 3 * (N - 2)
    assert_close(jacobian.toarray(), finite_differences(rates, other), 1e-8)
    hessian = ad.hessian(ad.compile(ad.HessianTape(stencil_sum, X, sparse=True), backend), other)
    assert hessian.nnz == 3 * N - 2
    assert_close(hessian.toarray(), ad.hessian(stencil_sum, other))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("inputs", [3, 60])
def test_jacobians_of_trajectories(backend, inputs):
    def trajectory(p):
        u, path = p[:2], []
        for k in range(N):
            u = u + 0.1 * np.sin(u[::-1]) * p[k % inputs]
            path.append(u)
        return np.array(path)[::-4]

    other = nearby(X[:inputs])
    compiled = ad.compile(ad.JacobianTape(trajectory, X[:inputs]), backend)
    assert_close(ad.jacobian(compiled, other), finite_differences(trajectory, other), 1e-8)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_guard_that_fails_in_the_middle_of_a_loop(backend):
    compiled, other = ad.compile(ad.GradientTape(guarded, X), backend), X.copy()
    other[N // 2] = -9.0
    assert_close(ad.gradient(compiled, other), finite_differences(guarded, other)[0], 1e-7)
    assert compiled.recordings == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_zero_wins_inside_a_loop(backend):
    def f(x):
        return sum(np.where(v > 0, np.sqrt(v), 0.0) for v in x)

    other = X - 0.5
    with np.errstate(invalid="ignore"):
        gradient = ad.gradient(ad.compile(ad.GradientTape(f, X), backend), other)
    assert_close(gradient, (other > 0) * 0.5 / np.sqrt(abs(other)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_python_numbers_keep_single_precision(backend):
    def f(x):
        u = x
        for k in range(N):
            u = u * (1 - 0.001 * k) + k
        return u.sum()

    x = np.ones(3, np.float32)
    value, gradient = ad.value_and_gradient(ad.compile(ad.GradientTape(f, x), backend), 2 * x)
    assert (value.dtype, gradient.dtype) == (np.float32, np.float32)
    assert_close(value, f(2 * x), 1e-5)
    assert_close(gradient, np.full(3, np.prod(1 - 0.001 * np.arange(N))), 1e-5)


@ad.primitive
def leaky(t):
    return t if t > 0 else 0.1 * t


@ad.pullback_of(leaky)
def _(dy, y, t):
    return dy if t > 0 else 0.1 * dy


@pytest.mark.parametrize("recorded", [X, X - 0.6])
def test_a_rule_that_branches_is_guarded_at_each_iteration(recorded):
    def f(x):
        return sum(leaky(v) for v in x)

    compiled = ad.compile(ad.GradientTape(f, recorded))
    assert_close(ad.gradient(compiled, recorded), np.where(recorded > 0, 1, 0.1))
    assert compiled.recordings == 1
    other = recorded * np.where(np.arange(N) == 40, -1, 1)
    assert_close(ad.gradient(compiled, other), np.where(other > 0, 1, 0.1))
    assert_close(ad.jvp(compiled, other, X)[1], np.where(other > 0, 1, 0.1) @ X)


@pytest.mark.parametrize("backend", BACKENDS)
def test_integers_beyond_a_narrow_dtype(backend):
    def f(x, labels):
        u = x[:3]
        for k in range(-40, 300, 4):
            u = np.where(labels > k, np.sin(u), u + 0.1)
        return u.sum()

    labels = np.array([0, 100, 255], np.uint8)
    compiled = ad.compile(ad.GradientTape(f, X, args=(labels[::-1],)), backend)
    assert_close(ad.gradient(compiled, X, args=(labels,)), ad.gradient(f, X, args=(labels,)))


def test_third_derivative():
    def f(t):
        u = 1.0
        for _ in range(200):
            u = u + u * t / 200
        return u

    result = ad.DiffResult(0.0, 0.0, 0.0, 0.0)
    ad.derivative_(result, ad.compile(ad.DerivativeTape(f, 0.1)), 0.7)
    assert_close(result.derivs[2], 199 * 198 / 200**2 * (1 + 0.7 / 200) ** 197)
