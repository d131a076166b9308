"""The ways in which a loop may hold its state. `syntax` explains the templates."""

from typing import NamedTuple


class State(NamedTuple):
    """Where a field offers several templates, ` ; ` parts them."""

    start: str
    steps: str = ""
    result: str = "$v"  # a number that is made of it after the loop
    reads: str = ""  # numbers that any statement may read
    places: str = ""  # those that any statement may assign, too
    after: str = ""  # statements, of which one may follow the loop
    raises: tuple = ()  # what it may raise in plain Python


_WEIGHED = "np.sum(np.cos(np.arange(np.size($v))) * np.ravel($v))"
_LISTED = "sum(y / (k + 2) for k, y in enumerate($v))"
_WRITES = "$v[0] = x[1] ; $v *= 0.5 ; $w[1] = x[2] ; $w += 1"
_BOTH = "$v[0] + $v @ $w"

LOCAL = State("$v = $z", places="$v", after="$v = $v + 0.25 * isinstance($v, int) ; pass ; pass")
NUMBERS = [
    LOCAL,
    State("$v, $w = $z, $z", "$v, $w = $w, $e ; $v, $w = $w, $v", "$v - 2 * $w", places="$v ; $w"),
    State("$v = 0", "$v += 1 ; $v += $c ; $v = $i ; $v = ($v * 3 + $i) % 7", "$v * x[0]", "$v / 9"),
    State("$v = 0", "$v = $i ; $v = ($v + 2) % $n ; $v = order[$v]", "x[$v]", "x[$v] ; table[$v]"),
    State("$v = False", "$v = $c ; $v = not $v ; $v = $v or $c ; $v = True", "$v * x[0]", "$v"),
    State("$v = -math.inf", "$v = max($v, $e) ; if $t > $v:|    $v = $t", "np.tanh($v)"),
    State(
        "$v = None",
        "$v = $e if $v is None else 0.5 * $v + $t ; if $v is None or $t > $v + $o:|    $v = $t"
        " ; $v = $e ; $v = $t if $c else None",
        "(0.5 if $v is None else $v)",
    ),
    State("", "$v = $e", raises=(NameError,)),
    State(
        "$v = $z|def $u(y):|    nonlocal $v|    $v = 0.5 * $v + y|    return $v",
        "$u($e) ; $p = $u($t) - $v ; $c and $u($t)",
        places="$v",
    ),
    State("$v = np.complex128(0)", "$v = 0.5j * $v + $e", "$v.real - $v.imag", "$v.imag"),
]
CONTAINERS = [
    State(
        "$v = Box($z)",
        "$v.push($e) ; $v.half = $t / 2 ; $v = Box($e, $v.q + 1)",
        "$v.p + $v.q",
        "$v.half",
        "$v.p",
    ),
    State(
        "$v = Record($z)", "$v = Record($v.q, $e) ; $v.q += $t", "$v.p - $v.q", "", "$v.p ; $v.q"
    ),
    State(
        "$v = Frozen($z)",
        "$v = Frozen($e, $v.p) ; $v = dataclasses.replace($v, p=$e)",
        "$v.p - $v.q",
        "$v.p ; $v.q",
    ),
    State("$v = Pair($z, $z)", "$v = Pair($v.q, $e) ; $v = $v._replace(p=$e)", "$v.p", "$v[1]"),
    State("$v = ($z, $z)", "$v = ($v[1], $e) ; $v = $v[1:] + ($e,)", _LISTED, "$v[0] ; $v[$i % 2]"),
    State(
        "$v = {'p': $z, 'q': $z}",
        "$v = {'p': $v['q'], 'q': $e} ; $v.update(p=$e) ; $v = {**$v, 'q': $e}"
        " ; for $u in $v:|    $v[$u] *= 0.5",
        "$v['p'] - $v['q']",
        "$v.get('p', 0)",
        "$v['p'] ; $v['q']",
    ),
    State("$v = {'in': [Box($z), $z]}", "", "$v['in'][0].p", "", "$v['in'][0].p ; $v['in'][1]"),
    State("$v = [$z, $z]", "$v = [$v[1], $e] ; $v.reverse()", _LISTED, "", "$v[0] ; $v[-1]"),
    State("$v = [$z] * $n", "$v[$i] = $e", _LISTED, "$v[$i - 1]", "$v[$i] ; $v[2]"),
]
ARRAYS = [
    State("$v = np.zeros($n)", "$v[$i] = $e", _WEIGHED, "$v[$i - 1] ; $v.mean()", "$v[$i] ; $v[0]"),
    State("$v = x * d", "$v[order[$i]] += $t", _WEIGHED, "$v[-1]", "$v[$i] ; $v[$i // 2]"),
    State(
        "$v = np.zeros(($n + 1, 3))",
        "$v[$i + 1] = 0.5 * $v[$i] + $a ; $v[$i, 1:] += $t ; $v[:, $i % 3] *= np.cos($t)"
        " ; $u = $v[$i]|$u[0] = $e",
        _WEIGHED,
        "$v[$i].sum() / 3",
        "$v[$i, 0] ; $v[$i][2]",
    ),
    State(
        "$v = np.ones($n + 3) * x[0]",
        "$v[$i : $i + 3] = $a ; $v[$i + 1 : $i + 4] += 0.3 * $v[$i : $i + 3] ; $v[1:] = $v[:-1]",
        _WEIGHED,
        "$v[$i : $i + 2].mean()",
    ),
    *[
        State(
            f"$v = {start}",
            "$v = 0.5 * $v + $a ; $v += $a / 3 ; $v = np.roll($v, 1) ; $v = $a ; $v[$i % 3] = $e"
            " ; $v = $v / np.sqrt(1 + $v @ $v) ; $v = np.where($v > $o, $v, $t)",
            _WEIGHED,
            "$v[1] ; $v.mean()",
            after="$v[0] = x[1] ; $v *= 0.5",
        )
        for start in ("np.zeros(3)", "x[:3] * 1")
    ],
    State("$v = np.zeros($n, int)", "$v[$i] = $i ; $v[order[$i]] += 1 ; $v[$i] = $c", "$v @ x"),
    State(
        "$v = np.eye(3) * (2 + x[0])",
        "$u = $a|$v = 0.5 * $v + np.outer($u, $u) / 9 + np.eye(3)"
        " ; $v = np.linalg.inv($v) + $v / 2",
        _WEIGHED,
        "np.linalg.solve($v, x[:3])[0] ; 1 / np.linalg.det($v)",
    ),
]
LABELS = [
    State(
        "$v = 'p'",
        "$v = 'q' if $c else 'p' ; if $v == 'p' and $c:|    $v = '' ; $v = 'pqr'[$i % 3]"
        " ; $v = ['p', 'q', 'r'][$i % 3] ; $v = {'p': 'q', 'q': 'r'}.get($v, 'p')"
        " ; match $v:|    case 'p' if $c:|        $v = 'q'|    case 'q':|        $b",
        "len($v) * x[0] + ($v == 'q')",
        "($v in ('p', 'r')) ; bool($v) ; {'p': x[0], 'q': 1}.get($v, 0.5) ; ($v < 'q')",
    ),
    State(
        "$v = Mode.UP",
        "$v = Mode.DOWN if $c else $v ; $v = list(Mode)[$i % 3]"
        " ; match $v:|    case Mode.UP:|        $v = Mode.OFF|    case _:|        $b",
        "$v.value * x[0]",
        "($v is Mode.UP) ; $v.value / 3 ; ($v in (Mode.UP, Mode.OFF))",
    ),
    State(
        "$v = {0: $z, 2: $z, 3.0: $z, 'p': 1}",
        "$v[$i % 2 * 2] = $e ; if $i in $v:|    $v[$i] += $t ; $v[2 + int($c)] = $e",
        "sum($v.values())",
        "$v.get($i, 0) ; ($i not in $v) ; $v.get(order[$i] / 2, $t) ; ($i in {1, 4})",
    ),
    State(
        "$v, $w = {'p': $z, 'q': $z}, ['p', 'q', 'q'] * 6",
        "$v[$w[$i]] = $e ; $v['p' if $c else 'q'] += $t ; for $u in $w:|    $v[$u] *= 0.9",
        "$v['p'] - $v['q']",
        "$v[$w[$i]]",
    ),
    State(
        "$v = [Box(0.5, [1]), Box(x[0], [])]",
        "$v[$i % 2].p = $e ; $v[int($c)].push($t) ; $v[$i % 2].q.append($t)",
        "$v[0].p - $v[1].p + len($v[1].q)",
        "$v[$i % 2].half ; len($v[$i % 2].q)",
        raises=(TypeError,),
    ),
    State(
        "$v = [table[: 1 + k % 3] for k in range(18)]",
        "for $w in $v[$i]:|    $p += $w * $t ; $v[$i][0] = 0.5",
        "$v[1][0]",
        "len($v[$i]) ; $v[$i][-1] ; sum($v[$i])",
    ),
]
LISTS = [
    State(
        "",
        "$v = [$t]|for $w in x:|    if $w > $r + $o:|        $v.append($w)"
        "|$p = np.mean($v) + $v[-1]"
        " ; $v = [y for y in x if y > $t + $o]|$p = sum(y * z for y, z in zip($v, d)) + len($v)"
        " ; $v = [0]|while $v[-1] < 1.37 + $t:|    $v.append($v[-1] + 0.4)|$p = np.sum($v) / 9",
        "0",
    ),
    State("$v = []", "$v.append($e) ; $v += [$e] ; $v.extend([$t, $e])", _LISTED, "len($v) / 9"),
    State("$v = []", "$v.append($e) ; $v.append(0.5 * $v[-1] + $t if $v else 0)", _WEIGHED),
    State(
        "$v = [$z]",
        "$v.append($e) ; $v.append(0.5 * $v[-1] + $t) ; $v.append($t)|$v[-1] *= 0.5",
        _LISTED,
        "$v[-1] ; $v[0] ; $v[len($v) // 2] ; $v[$i % len($v)]",
    ),
    State("$v = [x[0]]", "$v.append($v[$i] * 0.5 + $t)", _WEIGHED, raises=(IndexError,)),
    State(
        "$v = [0.05 * k for k in range(17)]",
        "$v.append(0.5 * $v[-17] + $e) ; $v.append($t)",
        _WEIGHED,
        "$v[-17] ; $v[-2] ; sum($v[-3:]) / 3",
    ),
    State(
        "$v = [$z, $z, $z]",
        "$v = $v[1:] + [$e] ; $v.append($e)|$v.pop(0) ; $v.insert(0, $e)|del $v[-1]",
        _LISTED,
        "$v[0] ; sum($v) / 3",
    ),
    State(
        "$v = collections.deque([$z, $z], maxlen=2)",
        "$v.append($e) ; $v.appendleft($e) ; $v.rotate()",
        _LISTED,
        "$v[0] ; $v[-1]",
    ),
    State(
        "$v = [x[:3] * 1]",
        "$v.append($a) ; $v.append(0.5 * $v[-1] + $t)",
        _WEIGHED,
        "$v[-1][0]",
        after="$v[-1][0] = x[1] ; $v[0] *= 2",
    ),
    State("$v = []", "$v.append(($i, $e)) ; $v.append([$r, $t])", _WEIGHED),
    State("$v = []", "$v.append(Box($e, $i))", "sum(y.p * y.q for y in $v)"),
]
# Two names that may be for one object.
ALIASES = [
    *[
        State(
            start,
            "$v, $w = $w, $v ; $w[:] = 0.5 * $v + $t|$v, $w = $w, $v ; $w = $v|$v = $a"
            " ; $v = $a|if $c:|    $w = $v ; $v += $a / 3|if $c:|    $w = $v"
            " ; $v[0] = $e|if $c:|    $w = $v.copy() ; $v = $a|$w = $v[::-1] ; $v = $v * 0.5 + $t"
            " ; if $c:|    $v = $a|$v *= 0.9 ; $u = $a|$v = $u if $c else $v|$v[0] = $e|$p = $u[0]"
            " ; $u = $v if $c else $w|$u[1] = $e ; $w = $v|$v[$i % 3] = $e",
            _BOTH,
            "$v[0] ; $w[1]",
            after=_WRITES,
        )
        for start in (
            *["$v, $w = x[:3] * 1, x[3:6] * 1", "$v, $w = np.zeros(3), np.ones(3)"] * 2,
            *["$v = $w = x[:3] * 1", "$v = x[:3] * 1|$w = $v[::-1]", "$v = $w = np.ones(3)"],
        )
    ],
    *[
        State(
            "$v, $w = [], x[:3] * 1",
            "$v.append($w) ; $w += $t|$v.append($w) ; $w = 0.5 * $w + $t|$v.append($w)"
            " ; $v.append($w)|$w = $a ; $w *= 0.9|$v.append($w.copy())"
            " ; $v.append($w[:])|$w[0] = $t"
            " ; $u = $a|$v.append($u)|$v.append($u) ; $u = $a|$v.append($u)|$u[0] = $t",
            f"{_WEIGHED} + $w[0]",
            "$w[0]",
            after="$w[0] = x[4] ; if $v:|    $v[-1][0] = x[4] ; if $v:|    $v[0] *= 2",
        )
    ]
    * 3,
    State(
        "$v = x * 1|$w = np.zeros(3)",
        "$w = $v[$i % 4 : $i % 4 + 3] ; $v[$i] = $e ; $w[0] = $e",
        f"{_WEIGHED} + $w[0]",
        "$w[1]",
        after=_WRITES,
    ),
    State(
        "$v, $w = Box($z), Box($z)",
        "$v, $w = $w, $v ; $w = $v ; $w = $v|$v = Box($e) ; ($v if $c else $w).p = $e",
        "$v.p - 2 * $w.p + ($v is $w)",
        places="$v.p ; $w.p",
        after="$v.p = x[3]",
    ),
    State(
        "$v = $w = [$z]",
        "$v.append($e) ; $v = $v + [$e] ; $w += [$t] ; $v = [$e]",
        f"{_LISTED} + len($w)",
        "$w[-1] ; $v[0]",
        after="$w[0] = x[3]",
    ),
]
STATES = [LOCAL] * 6 + NUMBERS * 2 + CONTAINERS + ARRAYS * 2 + LABELS + LISTS + ALIASES
