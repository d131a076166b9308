"""What staging must either follow exactly or leave to Python. `syntax` explains the templates."""

from .states import State


def _step(steps, *raises):
    return State("", steps, "0", raises=raises)


EFFECTS = [
    _step("print('step', $i) ; if $c:|    print('arm') ; if $r > 0.913:|    print($i)"),
    _step("log.append($i) ; if $c:|    log.append('arm') ; log.append(0.5) ; log.extend([$i, 1])"),
    _step("log.append($i)|$p += 0.1 * len(log) ; $c and log.append(1)"),
    _step(
        "outside.q += 1 ; outside.p = 0.1 * $i ; $p = $t * outside.push(0.25) ; outside.new = $i"
    ),
    _step("store['q'] += 1|$p += $t * store['q'] / 9 ; store['p'] = 0.1 * $i ; store[$i] = 1"),
    _step("scratch[$i] += 1 ; table[$i] = 0.5 ; table[0] *= 0.5 ; np.add(scratch, 1, out=scratch)"),
    State("global calls", "calls += 1 ; calls = $i", "calls * x[0]", "calls / 9"),
    State("", "outside.q += 1 ; outside.q = $i", "outside.q * x[0]", "outside.q / 9"),
    _step("$p += generator.normal() * $t ; if generator.random() < 0.5:|    $b"),
    State("$u = np.random.default_rng(5)", "$p += $u.normal() * $t", "$u.random()"),
]
ERRORS = [
    _step(
        "if $r > 0.913:|    raise ValueError('large') ; if $r > 99:|    raise ValueError",
        ValueError,
    ),
    _step("assert $r < 0.913 ; assert $i < 99, 'far'", AssertionError),
    _step("if $c:|    $p = x[$i + 2] ; if $i + 1 < $n:|    $p = x[$i + 1]", IndexError),
    _step("if $r > 0.913:|    $p = table[99] ; $p = (1, 0.5, 0)[$i] if $c else 0", IndexError),
    _step(
        "if $c:|    $p = x[$i - $n - 2] ; $p = x[$i : $i + 3].sum() ; $p = x[:$i].sum()", IndexError
    ),
    _step("$p = x[$i - 2 : $i].sum() ; $p = x[$i : $i + 2][1]", IndexError),
    _step(
        "if $c:|    $p = 1 / ($i - $k) ; $p = $t / $i if $i else 0 ; $p = 7 % ($i - $k) / 9"
        " ; if $r > 0.913:|    $p = 1 // 0 ; $p = 0.5 / float($i - $k) if $c else 0",
        ZeroDivisionError,
    ),
    _step(
        "$v = $r|$p = math.sqrt($v) if $v > 0.1 else 0 ; $p = math.log($t + 0.913)"
        " ; $v = $t|$p = np.log($v) / 3 if $v > 0.1 else $v",
        ValueError,
    ),
    _step("if $r > 0.913:|    $p = endless($t) ; if $r > 99:|    endless(1)", RecursionError),
    _step("if $r > 0.913:|    $p = store['none']", KeyError),
    _step("if $r > 0.913:|    $p = None + 1 ; if $i == $k and $c:|    $p = len(1)", TypeError),
    _step("if $r > 0.913:|    $p = np.sum(x[:2] + x[:3])", ValueError),
    State("$v = 1.5", "if $i == $k and $c:|    del $v", reads="$v", raises=(NameError,)),
    _step(
        "try:|    $p = 1 / ($i - $k)|except ZeroDivisionError:|    $b"
        " ; try:|    $b|finally:|    $p += 0.25"
        " ; try:|    $p = x[$i + 2]|except IndexError:|    log.append($i)|else:|    $b"
        " ; try:|    if $c:|        raise KeyError|    $b|except KeyError:|    $p = $e"
        " ; with np.errstate(all='ignore'):|    $b",
        *(ZeroDivisionError, IndexError, KeyError),
    ),
]
INTEGERS = [
    State(
        f"$v = {start}",
        "$v *= 100003 ; $v = $v * 4099 + $i ; $v <<= 11 ; $v += $v ; $v = -$v * 2 ; $v += 2**61"
        " ; $v = $v**2 % 10**30 ; $v = abs($v) - 2**62 ; $v = $v * 999 if $c else $v // 3"
        " ; $v = 7 ** (5 * $i) ; $v = 2 ** -int($i)",
        "$v % 1009 * x[0] / 1009",
        "$v % 7 / 7",
    )
    for start in ("3", "2**53 + 1", "2**59")
]
CHANGES = [
    State(
        "$v = x[0]",
        "$v = $i if $c else $t ; $v = 2 ; $v = $i",
        after="if isinstance($v, int):|    $v = x[$v] + ($v << 1) + len(str($v))",
    ),
    State("$v = 1", "if $i == $k:|    $v = 0.5 ; $v = $v / 2 if $c else $v + 1", reads="$v / 9"),
    State("$v = 2**53 + 1", "$v = 0.5 if $i == $k and $c else $v + 2", "$v % 4 * x[0]"),
    State(
        "$v = x[0]",
        "$v = $v * 0.5 + $t|if $i == $k:|    $v = $v * np.ones(2)"
        " ; if $i == $k and $c:|    $v = np.array($v) ; $v = $v + (1j if $i == $k else $t)",
        "np.sum(np.real($v))",
    ),
    State("$v = 0.5", "$v = np.float32(0.25) if $i == $k else $v * 0.5", "$v * x[0]"),
    State("$v = 0", "$v = 'late' if $i == $k else $i ; $v = [1] if $c else 0", "x[0] * bool($v)"),
    State("$v = x[:1]", "$v = np.append($v, $e) ; $v = np.concatenate([$v, $a])", "$v.mean()"),
    State("$v = 'p'", "$v = 'q' if $c else 'p' ; $v += 'q'", "len($v) * x[0]", "($v == 'p')"),
    State("$v = {}", "$v[$i] = $e ; $v[$i % 2] = $v.get($i % 2, 0) + $t", "sum($v.values())"),
    State("$v = set()", "$v.add($i % 4)", "len($v) * x[0]"),
    State("$v = np.sin", "$v = np.cos if $c else np.tanh", "$v(x[0])", "$v($t)"),
    State(
        "$v = 0", "$v += $t if isinstance($v, int) else 0.5 ; $v = $i if type($v) is float else 0.5"
    ),
    State("$v = np.int8(100)", "$v = $v + np.int8(9) ; $v = $v // 2 + $i", "$v * x[0]"),
    State("$v = 0", "$v += int(3 * $t + $o) ; $v = round(3 * $t + $o) ; $v -= math.floor($t + $o)"),
]
SHARING = [
    State(
        "$u = []",
        "$u.append(lambda: $t) ; $u.append(lambda y=$t: y)",
        "sum(y() for y in $u)",
        raises=(IndexError,),
    ),
    State("$u = lambda: 0.5", "$u = lambda: $t + $i", "$u()", raises=(IndexError,)),
    State("$u = iter(table * 99)", "$p += next($u) * $t", "next($u)"),
    State("$u = (y * y for y in x)", "$p += next($u, 0.5)", "next($u, 0)"),
    _step(
        "$v = list(x)|for $w in $v:|    $p += $w / 9|    if len($v) < 11 and $c:"
        "|        $v.append($w / 2)"
    ),
    _step("$v = list(x)|for $w in $v:|    $p += $w / 9|    if $c:|        $v.pop()"),
    _step("$u = zip(x, d)|$p = sum(y for y, _ in $u) / 9|if $c:|    $p += len(list($u))"),
    _step("$u = iter(x)|for $w in $u:|    $p += $w / 9|    if $c:|        next($u, 0)"),
    _step(
        "$v = x * 1|for $u, $w in enumerate($v):|    $v[($u + 1) % $n] += $w / 2|$p = $v[-1]"
        " ; $v = list(x)|for $u, $w in enumerate($v):|    $v[-1 - $u] = $w / 2|$p = $v[-1]"
        " ; $v = np.outer(x, d)|for $w in $v:|    $w *= $t|$p = $v.mean()"
        " ; $v = [Box(y) for y in x]|for $w in $v:|    $w.p *= $t|$p = $v[-2].p"
        " ; $v = [y * d for y in x]|for $w in $v:|    $w += $t|$p = $v[-2][0]"
        " ; $v = x|for $w in $v:|    $v = $v * 0.9|    $p += $w * $v[0] / 9"
    ),
]
_COUNTING = (
    "def $u():|    for j in range($n):|        log.append(j)|        yield x[j]|    log.append(-1)"
)
_IN_PLACE = "def $u():|    y = x[:2] * 1|    for j in range(6):|        y *= 0.9|        yield y"
_CLOSING = "def $u():|    try:|        yield from x|    finally:|        log.append(0.5)"
_LEAVING = "for $w in $u():|    $p += $w / 9|    if $w > $o:|        break"
GENERATORS = [
    State(
        _COUNTING,
        f"{_LEAVING} ; $p = sum(y * z for y, z in zip(d[:4], $u())) / 9 ; $p = max($u())"
        " ; $p = sum(y * z for y, z in zip($u(), d[:4])) / 9 ; $p = any(y > $o for y in $u())"
        " ; $p = sum(itertools.islice($u(), 3)) / 9 ; $v = $u()|$p = sum($v) / 9 + sum($v)"
        " ; $v = $u()|if $c:|    $p = sum($v) / 9",
        "sum($u()) / 9",
    ),
    State(_IN_PLACE, "$p = list($u())[1][0] ; $p = sum($u())[0] / 9", "list($u())[0][1]"),
    State(_CLOSING, _LEAVING, "min($u())"),
    _step(
        "*$v, $p = halvings($t) ; $p, *$v, $w = smoothed(x, 0.913)"
        " ; $w, *$v = halvings($t)|$p = $v[1] ; $p, $w = smoothed(x[:2])"
        " ; $p = len(list(smoothed(x, $o)))",
        ValueError,
    ),
]
HAZARDS = EFFECTS + ERRORS + INTEGERS + CHANGES + SHARING + GENERATORS
