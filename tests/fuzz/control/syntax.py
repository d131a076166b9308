"""Templates for expressions, tests and loops. In a template, a `|` ends a line.

    $e  a number            $c  a test             $i  an index below the length of `x`
    $t  the current item    $r  a number to hand   $p  a place that takes a number
    $a  a vector of three   $b  some statements    $z  a first value, perhaps an int
    $n  the length of `x`   $k  a late step        $o  a constant that makes ties unlikely
    $u, $v, $w  names of the template's own

Each update contracts, or grows slowly: a chaotic loop would leave no digits to compare.
"""

STARTS = ["0", "1", "0.0", "0.3", "x[0]", "x[1] * 0.5", "x[2]", "d[0]", "np.float64(0.2)", "True"]
NUMBERS = [
    *["$r", "$t", "$t * $r", "0.5 * $r + $t", "$r - 0.3 * $t", "0.4 * $r + 0.3 * $e"] * 3,
    *["np.sin($e)", "math.cos($e)", "np.tanh($r * $t)", "abs($r - $o)", "-$t", "$r / 2"],
    *["$t / (1.5 + $r * $r)", "0.1 * $i", "$t ** 2", "math.sqrt(1 + $t * $t)", "float($r)"],
    *["($e if $c else $e)", "($r if $c else 0)", "max($e, $o)", "min($r, $t + $o)"],
    *["max(0, $r + $o)", "min($o, $r, $t - $o)", "$t * ($c)", "($c and $r)", "($c or $t)"],
    "sorted([$r, $t + $o, $o])[1]",
    *["np.maximum($r, $o)", "table[$i] * $r", "x[order[$i]]", "x[-1 - $i]", "x[$i - 1]"],
    *["(0.5, -1, $r)[$i % 3]", "1", "0.25", "$i % 3", "$i // 2 * 0.1", "np.sum($a) / 3"],
]
TESTS = [
    *["$r > $o", "$t < $o", "$t > $r + $o"] * 4,
    *["-0.41 < $r < 0.53", "$o < $t <= $r + 0.617", "not $c", "($c and $c)", "($c or $c)"],
    *["$i % 2 == 0", "$i == $k", "$i > 2", "$i in (1, 4)", "bool($i % 3)", "d[$i] > 0"],
    *["np.isnan(gaps[$i])", "math.isnan(gaps[$i])", "gaps[$i] > 0", "abs($r) < 0.437"],
    *["np.any($a > $o)", "($a < 0.713).all()", "table[$i] < 0", "np.allclose($a, 0, atol=0.437)"],
]
VECTORS = [
    *["x[:3] * $r", "np.sin(x[1:4] + $t)", "np.array([$r, $t, 0.5])", "d[:3] * $t"],
    *["x[$i % 4 : $i % 4 + 3] * 1", "np.full(3, $t * 1.0)", "x[:6].reshape(2, 3)[$i % 2] / 2"],
]
# What to loop over: the target, the sequence, and what is then the index and the item.
SEQUENCES = [
    *[("$v", "range($n)", "$v", "x[$v]")] * 4,
    *[("$w", "x", "", "$w"), ("$v, $w", "enumerate(x)", "$v", "$w")] * 2,
    ("$v", "range(1, len(x))", "$v", "x[$v]"),
    ("$v", "range($n - 1, -1, -1)", "$v", "x[$v]"),
    ("$v", "range(0, 2 * $n, 2)", "($v // 2)", "x[$v // 2]"),
    ("$v", "range(-$n, 0)", "($v + $n)", "x[$v]"),
    ("$v", "range(12)", "($v % $n)", "x[$v % $n]"),
    ("$v", "reversed(range($n))", "$v", "x[$v]"),
    ("$v", "np.arange($n)", "$v", "x[$v]"),
    ("$v", "order", "$v", "x[$v]"),
    ("$v", "[0, 3, 1, 5, 2, 2]", "$v", "x[$v]"),
    ("$v", "range(5 + int(x[0] > 0))", "$v", "x[$v]"),
    ("$w", "d", "", "($w * x[1])"),
    ("$w", "table", "", "($w * x[2])"),
    ("$w", "(1, 0.5, -1, 0.25, 0, 0.75)", "", "($w * x[0])"),
    ("$w", "list(x)", "", "$w"),
    ("$w", "tuple(x * d)", "", "$w"),
    ("$w", "x[::-1]", "", "$w"),
    ("$w", "reversed(x)", "", "$w"),
    ("$w", "map(np.sin, x)", "", "$w"),
    ("$w", "map(lambda p, q: p * q if p > q else p, x, d)", "", "$w"),
    ("$w", "np.outer(x, d[:2])", "", "$w[1]"),
    ("$u, $w", "np.stack([d, x], 1)", "", "($u * $w)"),
    ("$u, $w", "itertools.pairwise(x)", "", "($u - $w)"),
    ("$v, $w", "itertools.product(range(2), x[:3])", "$v", "$w"),
    ("$u, $w", "itertools.combinations(x[:4], 2)", "", "($u * $w)"),
    ("$u, $w", "zip(x, d)", "", "($u - $w)"),
    ("$u, $w", "zip(x[1:], table)", "", "($u * $w)"),
    ("$v, $w", "zip(range($n), x, strict=True)", "$v", "$w"),
    ("$v, ($u, $w)", "enumerate(zip(x, d), 1)", "($v - 1)", "($u * $w)"),
    ("$v, $w", "list(enumerate(x))", "$v", "$w"),
    ("$v, $w", "dict(enumerate(x)).items()", "$v", "$w"),
    ("$w", "dict(zip('abcdef', x)).values()", "", "$w"),
    ("$v", "dict.fromkeys(range(6))", "$v", "x[$v]"),
    ("$w", "itertools.islice(x, 5)", "", "$w"),
    ("$w", "smoothed(x)", "", "$w"),
    ("$w", "halvings(x[0])", "", "$w"),
    ("$v, $w", "enumerate(smoothed(x))", "$v", "$w"),
    ("$u, $w", "zip(d, halvings(x[1]))", "", "($u * $w)"),
    ("$w, $u", "zip(smoothed(x), table[:5])", "", "($u * $w)"),
    ("$w", "map(np.sin, itertools.islice(halvings(x[2]), 6))", "", "$w"),
]
INNER_SEQUENCES = [
    ("$v", bounds, "$v", "x[$v]")
    for bounds in (
        *["range($i)", "range($i + 1)", "range($i, $n)", "range($i, 0, -1)", "range(2)"],
        *["range(5)", "range(0)", "range($i % 3)", "range(1, $i, 2)", "range(order[$i])"],
    )
]
# `$v` counts the rounds, and the body follows.
WHILES = [
    "$v = -1|while $v < $n - 1:|    $v += 1",
    "$v = 0|while $v < $n - 1 and ($v < 2 or $c):|    $v += 1",
    "$v = $n|while $v:|    $v -= 1",
    "$v = -1|while True:|    $v += 1|    if $v >= $n:|        break",
    "$v = -1|while ($v := $v + 1) < $n:",
    "$v, $w = 0, 2.1 + x[0]|while $w > 0.113:|    $v, $w = $v + 1, $w * 0.5",
    "$v, $w = 0, 0|while $w < 1.93:|    $v += 1|    $w += 0.4 + 0.3 * x[$v] ** 2",
]
# `$g` is the `for` clause, and `$h` the same with a filter, perhaps.
FOLDS = [
    *["sum($e $h) / 6", "sum([$e $h]) / 6", "np.mean([$e $g])", "max($e $g)", "min([$e $g])"],
    *["max(($e $h), default=0)", "min(($e $h), default=$o)", "sum(($e $h), 0.5) / 6"],
    *["x[0] * any($c $h)", "x[1] * all($c $h)", "sum($c $g) * x[2] / 6", "len([$e $h]) * x[0] / 6"],
    *["np.array([$e $g], float)[-2]", "np.fromiter(($e $g), float)[1]", "math.fsum($e $h) / 6"],
    *["np.sum([$a $h]) / 9", "sum($a $g)[1] / 6", "tuple($e $g)[2]", "[($e, $t) $g][3][0]"],
    *["math.prod(np.cos($e) $h)", "next(($e $h), 0.5)", "max(($t $g), key=abs)"],
    *["sum($e $h for _ in range(2)) / 9", "sum({$i: $e $g}.values()) / 6"],
]
MAPPINGS = [
    "np.vectorize(lambda $w: 1.0 * $e)(x).mean()",
    "np.vectorize(lambda $w, _: $e, otypes=[float])(x, d[:, None]).mean()",
    "np.vectorize(lambda $w: $e)(x)[-1]",
    "sum(map(lambda $w: $e, x)) / 6",
    "list(map(lambda $w: $e, x))[-2]",
    "sum(map(lambda $w: $e, smoothed(x, 0.913))) / 6",
]
STATEMENTS = [
    *["$p = $e", "$p += 0.3 * $e", "$p = 0.5 * $r + $t"] * 3,
    *["$p *= np.cos($e)", "$p -= $t / 4", "$p, $p = $e, $r", "$p = $p = $e", "$p /= 2"],
    *["$v = $e|$p = $v * np.cos($v)", "$p = ($v := $e) - 0.5 * $v"],
    "$v = ($a > $o)[:2]|$p = np.sum(x[:2][$v] * $t) + len(d[:2][$v]) / 9",
    "$v = [$r, $t + $o]|$p = x[$v.index(min($v))] + 0.1 * bisect.bisect([-0.51, 0.013], $t)",
    "if not np.isnan(gaps[$i]):|    $p += gaps[$i] * $t",
]
BRANCHES = [
    *["if $c:|    $b", "if $c:|    $b|else:|    $b"] * 2,
    "if $c:|    $b|elif $c:|    $b|else:|    $b",
    "if $c:|    $v = $e|else:|    $v = $z|$p = $v",
]
JUMPS = [
    *["if $c:|    continue", "if $c:|    $b|    continue", "if $i > 2 and $c:|    break"] * 2,
    *["if $c:|    break", "if $c:|    $b|    break", "if $i > 2 and $c:|    return x[0] * $e"],
    "if $c:|    if $c:|        break|    continue",
    "if np.isnan(gaps[$i : $i + 1]).any():|    continue",
]
# Definitions that come before the loop, and how each is called.
HELPERS = [
    ("def $v(y):|    if y > $o:|        return y * 0.5|    return 0", "$v($e)"),
    (
        "def $v(y, z=0.3):|    if y < z + $o:|        return z|    elif y < 0.61:|        y = y * z"
        "|    return np.sin(y)",
        "$v($e, z=$r)",
    ),
    (
        "def $v(y):|    for j in range($n):|        if x[j] > y + $o:|            return x[j] * y"
        "|    return -1",
        "$v($e)",
    ),
    (
        "def $v(y):|    y = 1 + y * y|    s = y|    while abs(s * s - y) > 0.00137:"
        "|        s = (s + y / s) / 2|    return s",
        "$v($t)",
    ),
    ("def $v(y):|    if y > $o:|        return y, 1|    return 0.5, y * y", "$v($e)[$i % 2]"),
    ("def $v(y):|    if y > $o:|        return y", "($v($e) or 0.5)"),
    ("def $v(y, k):|    return y if k == 0 or y > 0.61 else $v(y + 0.3, k - 1)", "$v($e, 2)"),
    ("def $v(y):|    return np.sum(np.sin(y) * x[:3])", "ad.gradient($v, $a)[1]"),
    ("def $v(y):|    return y * x[0] if y > $o else np.sin(y)", "ad.derivative($v, 1.0 * $t)"),
    (
        "def $v(y):|    s = 0|    for j in range(5):|        s = np.sin(s + y[j % 3])|    return s",
        "ad.gradient($v, $a)[0]",
    ),
]
