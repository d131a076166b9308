"""Functions at points where the derivative of the path taken is not theirs, and lookalikes.

A comment "# here" marks the line that the warning must name.
"""

import math

import numpy as np
from scipy import optimize, special
from scipy.spatial.transform import Rotation

import dispatchad as ad

FRAGILE, SOUND = [], []
P, ROOT = np.array([3.0, 2.0]), math.sqrt(1.5)
ZERO, ZEROS = np.zeros(1), np.zeros(3)
TIMES = np.linspace(0.5, 3, 5)
MATRIX = np.array([[4.0, 1.0], [1.0, 3.0]])


def _adding(cases):
    def at(x, *args, order=1):
        def add(f):
            cases.append((f, np.asarray(x), args, order))
            return f

        return add

    return at


fragile, sound = _adding(FRAGILE), _adding(SOUND)


# Iterations. A start is passed as text, so that it is a constant of a tape.
@fragile(P, str(ROOT), "1e-12")
@fragile(P, str(ROOT + 1e-8), "1e-6")
@fragile(P.astype(np.float32), str(ROOT), "1e-5")
@fragile(1e6 * P, str(ROOT), "1e-3")
@sound(P, "1", "1e-12")
@sound(P, "1", "1e-5")
@sound(P, "1.2247", "1e-13")
@sound(P.astype(np.float32), "1", "1e-5")
def relaxation(p, start, tolerance):
    u = float(start)
    while abs(p[0] - p[1] * u**2) > float(tolerance):  # here
        u = u + 0.3 * (p[0] / p[1] - u**2)
    return p[0] * u


@fragile(P, str(ROOT), "1e-12")
@sound(P, "1", "1e-12")
@sound(P, "1", "4e-16")
@sound(P, "1.22475", "1e-8")
@sound(P, "1.2247449", "1e-12")
@sound(P.astype(np.float32), "1", "1e-6")
def newton(p, start, tolerance):
    u = float(start)
    for _ in range(30):
        residual = p[1] * u * u - p[0]
        if abs(residual) < float(tolerance):  # here
            break
        u -= residual / (2 * p[1] * u)
    return u * p[0]


@fragile([1.0], "0.7390851332151607")
@sound([1.0], "0.5")
def fixed_point(p, start):
    u = float(start)
    while True:
        new = p[0] * math.cos(u)
        if math.isclose(new, u, rel_tol=1e-12):  # here
            return new
        u = new


@fragile(MATRIX @ np.ones(2), "1", "norm")
@fragile(MATRIX @ np.ones(2), "1", "squares")
@fragile(MATRIX @ np.ones(2), "1", "largest")
@fragile(MATRIX @ np.ones(2), "1", "any")
@fragile(MATRIX @ np.ones(2), "1", "allclose")
@sound(MATRIX @ np.ones(2), "0", "norm")
@sound(MATRIX @ np.ones(2), "0", "squares")
@sound(MATRIX @ np.ones(2), "0", "largest")
@sound(MATRIX @ np.ones(2), "0", "any")
@sound(MATRIX @ np.ones(2), "0", "allclose")
def jacobi(b, start, test):
    u = np.full(2, float(start))
    tests = {
        "norm": lambda r: bool(np.linalg.norm(r) > 1e-10),  # here
        "squares": lambda r: bool(r @ r > 1e-20),  # here
        "largest": lambda r: bool(np.abs(r).max() > 1e-10),  # here
        "any": lambda r: bool(np.any(np.abs(r) > 1e-10)),  # here
        "allclose": lambda r: not np.allclose(r, 0),  # here
    }
    while tests[test](b - MATRIX @ u):
        u = u + (b - MATRIX @ u) / np.diag(MATRIX)
    return u @ b


@fragile(P)
def tolerance_on_each_side(p):
    u = ROOT
    while not -1e-10 < p[0] - p[1] * u**2 < 1e-10:  # here
        u = u + 0.1 * (p[0] - p[1] * u**2)
    return u + p[0]


@sound([2.0])
@sound([3.0])
@sound([4.0])
@sound([1.0 + 1e-3])
def until_nothing_changes(a):
    old, new = 0.0, a[0]
    while new != old:
        old, new = new, (new + a[0] / new) / 2
    return new


@sound([0.8])
def fixed_point_to_the_last_bit(p):
    old, new = 0.0, 1.0
    while new != old:
        old, new = new, p[0] + 0.3 * np.sin(new)
    return new


@sound([0.0])
@sound([0.7])
def newton_with_a_bracket(a):
    low, high, u = -2.0, 3.0, 1.0
    for _ in range(14):
        residual = u + u**3 - a[0]
        low, high = (low, u) if residual > 0 else (u, high)
        u = u - residual / (1 + 3 * u**2)
        u = u if low - 1e-3 <= u <= high + 1e-3 else (low + high) / 2
    return u


@sound(np.linspace(0.5, 9, 6))
def newton_on_the_unfinished(a):
    u = np.ones(6)
    for _ in range(12):
        unfinished = np.abs(u * u - a) > 1e-15
        u[unfinished] = (u[unfinished] + a[unfinished] / u[unfinished]) / 2
    return np.sum(u)


@sound(P)
def implicit_steps_to_rest(p):
    u = 1.0
    for _ in range(25):
        old = u
        while abs(residual := u - old - (p[0] - p[1] * u**2)) > 1e-13:
            u = u - residual / (1 + 2 * p[1] * u)
    return u


# Searches.
@fragile([2.0], "1e-13")
@fragile([2.0], "1e-6")
@fragile([4.0], "1e-6")
@fragile(np.float32([2.0]), "1e-6")
@sound([2.0], "0.1")
def bisection(a, tolerance):
    low, high = 0.0, 4.0
    while high - low > float(tolerance):
        middle = (low + high) / 2
        low, high = (low, middle) if middle**2 > a[0] else (middle, high)  # here
    return a[0] + low


@fragile(P, "product")
@fragile(P, "sign")
def bisection_on_signs(p, test):
    low, high = 0.0, 1 + p[0]
    for _ in range(45):
        middle = (low + high) / 2
        a, b = p[1] * low**2 - p[0], p[1] * middle**2 - p[0]
        if a * b <= 0 if test == "product" else np.sign(a) != np.sign(b):  # here
            high = middle
        else:
            low = middle
    return middle


@fragile([2.0, 3.0, 5.0])
def bisection_of_an_array(a):
    low, high = np.zeros(3), np.full(3, 4.0)
    for _ in range(40):
        middle = (low + high) / 2
        above = middle**2 > a  # here
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.sum(a * low)


@fragile(P, "1e-9")
@fragile(P, "1e-6")
def golden_section(p, tolerance):
    low, high, ratio = 0.0, 3.0, (math.sqrt(5) - 1) / 2
    while high - low > float(tolerance):
        c, d = high - ratio * (high - low), low + ratio * (high - low)
        if np.exp(c) * p[1] - p[0] * c < np.exp(d) * p[1] - p[0] * d:  # here
            high = d
        else:
            low = c
    return low * p[0]


@fragile(P)
def digit_by_digit(p):
    u = 0.0
    for place in range(14):
        while p[1] * (u + 10.0**-place) ** 2 - p[0] < 0:  # here
            u += 10.0**-place
    return u * p[0]


@sound(P)
def bisection_on_values_then_newton(p):
    low, high, q = 0.0, 4.0, ad.value(p)
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if q[1] * middle**2 > q[0] else (middle, high)
    return low - (p[1] * low**2 - p[0]) / (2 * p[1] * low)


@sound(P)
def root_finder(p):
    return optimize.brentq(lambda u: p[1] * u**2 - p[0], 0, 4)


@sound([2020.5], "sorted")
@sound([2020.5], "shuffled")
def threshold_in_dense_data(p, how):
    years = np.random.default_rng(0).uniform(2020, 2021, 300)
    return sum(
        t - p[0] if t > p[0] else 0.0 for t in (np.sort(years) if how == "sorted" else years)
    )


# Shortcuts.
@fragile(ZERO)
@fragile(ZERO.astype(np.float32))
@sound([1e-3])
def zero_shortcut(a):
    if a[0] == 0:  # here
        return 0.0
    return a[0] * np.exp(a[0])


@fragile([2.0, 0.0])
def truth_of_a_float(p):
    total = p[0]
    if p[1]:  # here
        total = total + p[1] * p[0]
    return total


@fragile([2.0, 0.0])
def truth_of_a_python_float(p):
    return p[0] + (float(p[1]) or 0.0)  # here


@fragile(ZEROS)
@sound([0.0, 1.0, 0.0])
def any_nonzero(x):
    return np.sum(np.sin(x)) if x.any() else 0.0  # here


@fragile(P, "array_equal")
@fragile(P, "allclose")
@fragile(P, "all")
@fragile(P, "tuple")
@sound([3.0, 2.5], "array_equal")
@sound([3.0, 2.5], "allclose")
@sound([3.0, 2.5], "all")
def cached(p, test):
    tests = {
        "array_equal": lambda: np.array_equal(p, P),  # here
        "allclose": lambda: np.allclose(p, P),  # here
        "all": lambda: bool((p == P).all()),  # here
        "tuple": lambda: tuple(p) == (3.0, 2.0),  # here
    }
    return 6.0 if tests[test]() else p[0] * p[1]


@fragile([1.0])
@fragile([1.0 + 1e-7])
def utility(risk):
    if np.isclose(risk[0], 1):  # here
        return np.log(3.0)
    return (3.0 ** (1 - risk[0]) - 1) / (1 - risk[0])


@fragile(ZERO)
def three_ways(x):
    if x[0] > 0:  # here
        return np.expm1(x[0])
    if x[0] < 0:  # here
        return x[0]
    return 0.0


@fragile(ZEROS)
def no_rotation(w):
    angle = np.linalg.norm(w)
    if angle < 1e-8:  # here
        return 0.0
    return np.sin(angle) * w[2] / angle


@fragile([1.0, 0.0, 2.0])
def nonzero_entries(x):
    return np.sum(np.sin(x[x != 0]))  # here


@fragile(ZEROS)
def nothing_to_count(x):
    if np.count_nonzero(x) == 0:  # here
        return 0.0
    return np.sum(np.sin(x))


@fragile([2.0])
def whole_order(n):
    if float(n[0]).is_integer():  # here
        return float(math.factorial(int(n[0])))
    return math.gamma(n[0] + 1)


@fragile([0.0, 1.0, 2.0])
def leading_zero(c):
    return np.polyval(np.trim_zeros(c, "f"), 2.0)  # here


@sound(ZERO)
def series(x):
    if abs(x[0]) < 1e-6:
        return 1 + x[0] / 2
    return np.expm1(x[0]) / x[0]


@sound([0.25, 0.75])
def checked(p):
    assert np.isclose(np.sum(p), 1)
    if abs(np.sum(p) - 1) > 1e-12:
        raise ValueError("these are no probabilities")
    if p[0] + p[1] != 1:
        print("nor are these")
    return np.sum(p * np.log(p))


@sound([0.3, 0.9, 0.4])
def normalised(p):
    weights = p / np.sum(p)
    return weights[0] if abs(np.sum(weights) - 1) < 1e-15 else p[0] / np.sum(p)


@sound([1.0, 0.0, 2.0])
def counted(x):
    count = np.count_nonzero(x)
    print(count, np.any(x == 0))
    return np.sum(x**2)


# Selections.
@fragile([0.0, 1.0])
@fragile(np.float32([0.0, 1.0]))
def exprel(x):
    return np.sum(np.where(x == 0, 1, np.expm1(x) / x))  # here


@fragile([0.0, 1.0])
def nan_replaced(x):
    y = np.expm1(x) / x
    return np.sum(np.nan_to_num(y, nan=1.0))  # here


@fragile(ZERO)
def growth(rate):
    is_zero = rate[0] == 0  # here
    safe = np.where(is_zero, 1, rate[0])
    return np.sum(np.where(is_zero, TIMES, (np.exp(safe * TIMES) - 1) / safe))


@fragile(ZERO, order=2)
@fragile([0.0, 0.5], order=2)
@sound(ZERO)
@sound([0.0, 0.5])
def sinc(x):
    return np.sum(np.where(x == 0, 1, np.sin(x) / x))  # here


@fragile([0.0, 1.0])
def close_to_zero(x):
    return np.sum(np.where(np.isclose(x, 0) | (x > 5), 0, (1 - np.cos(x)) / x))  # here


@fragile([0.0, 1.0])
def sign_and_size(x):
    return np.sum(np.sign(x) * np.log1p(np.abs(x)))  # here


@fragile([0.0, 1.0])
def both_parts(x):
    return np.sum(np.where(x > 0, x, 0) + np.where(x < 0, np.expm1(x), 0))  # here


@sound([0.0, 1.0], order=2)
@sound(np.float32([0.0, 1.0]))
def selected_series(x):
    small = np.abs(x) < 1e-9
    return np.sum(np.where(small, x / 2, (1 - np.cos(x)) / np.where(small, 1, x)))


@sound([0.0, 1.0])
def scalar_selection(x):
    return np.where(x[0] == 0, x[1], x[1] * np.sin(x[0]) / x[0])


# Kinks.
@sound(ZEROS, order=2)
def kinks(x):
    total = np.sum(np.abs(x) + np.maximum(x, 0) + np.where(x > 0, x, 0) - np.where(x >= 0, 0, x))
    return total + max(x[0], 0) + min(x[0], x[1]) + np.max(x) + np.sum(np.sign(x) * x)


@sound(ZEROS)
@sound([1e-17, -2e-17, 1e-9])
def branching_kinks(x):
    total = sum(v if v > 0 else -2 * v for v in x * [1, -1, 1])
    return total + (np.sum(x) if x.max() > 0 else 0.0) + (x[0] if np.any(x > 0) else 0.0)


@sound(ZERO)
def hinges(w):
    return sum(w[0] * t if w[0] * t > 0 else 0.0 for t in (1.0, -2.0, 0.5, -0.1))


@sound([1.0, 1.0, 1.0])
def soft_threshold(x):
    return np.sum(np.sign(x - 1) * np.maximum(np.abs(x - 1) - 0.1, 0))


# Infinite slopes.
@fragile(ZERO)
@fragile(np.float32([0.0, 2.0]))
def cube_of_root(x):
    return np.sum(np.cbrt(x) ** 3)  # here


@fragile(ZERO)
def root_of_cube(x):
    return np.sum(np.cbrt(x**3))  # here


@fragile(ZERO)
def cosine_of_root(x):
    return np.cos(x[0] ** 0.5)  # here


@fragile([0.0, 2.0])
def parallel_resistors(r):
    return 1 / np.sum(1 / r)  # here


@fragile(ZERO)
def exp_of_log(x):
    return np.exp(np.log(x[0]))  # here


@fragile([1.0])
def squared_angle(c):
    return np.arccos(c[0]) ** 2  # here


@fragile(ZEROS, order=2)
@sound(ZEROS)
def cosine_of_norm(x):
    return np.cos(np.linalg.norm(x))  # here


@fragile(np.zeros(2), order=2)
def straight_molecule(centre):
    a, b = np.array([-1.0, 0.0]) - centre, np.array([1.0, 0.0]) - centre
    cosine = a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
    return (np.arccos(np.clip(cosine, -1, 1)) - np.pi) ** 2  # here


@fragile(np.zeros(2))
def beside_a_sound_pole(x):
    total = np.sqrt(np.abs(x[0])) ** 5
    return total + np.cbrt(x[1]) ** 3  # here


@sound([0.0, -1.0, 4.0], order=2)
def masked_root(x):
    return np.sum(np.where(x > 0, np.sqrt(x), 0) + np.sqrt(np.maximum(x - 1, 0)))


@sound([0.0, 0.5, 0.5], order=2)
def masked_entropy(p):
    return np.sum(np.where(p == 0, 0, p * np.log(p)) + np.where(p > 0, p * np.log(p), 0))


@sound([0.0, 0.5, 0.5])
def entropy_without_nans(p):
    return np.sum(np.nan_to_num(p * np.log(p))) + np.nansum(p * np.log(p))


@sound([0.0, 0.5, 0.5])
def roots_of_the_positive(x):
    squares = x**2
    return np.sum(np.sqrt(squares[squares > 0]))


@sound(ZEROS, order=2)
def norms(x):
    squares = np.sum(x**2)
    safe = np.where(squares == 0, 0, np.sqrt(np.where(squares == 0, 1, squares)))
    guarded = np.sqrt(squares) if squares > 0 else 0.0
    return np.linalg.norm(x) ** 2 + np.linalg.norm(x) ** 3 + np.hypot(x[0], x[1]) + safe + guarded


@sound([0.0, 1.0, 2.5], order=2)
def distances(x):
    r = np.sqrt((x[:, None] - x) ** 2)
    return np.sum(np.where(r > 0, 1 / r, 0) + np.exp(-r))


@sound([1.0, 1.0, 0.0], order=2)
def beside_the_poles(x):
    return np.sum(np.log1p(x) + np.arccos(x / 2) + x ** np.array([0.5, -1.0, 1.0]) + x**0 + x**1)


@sound([0.0, 1.0])
def flat_at_zero(x):
    return np.sum(x * np.sqrt(x) + np.exp(-1 / x**2))


@sound(ZEROS, order=2)
def our_own_formulas(x):
    turned = Rotation.from_rotvec(x).apply([1.0, 2.0, 3.0])
    return turned[0] + np.sum(np.sinc(x) + special.exprel(x) + special.boxcox(2.0, x))
