"""From a recording to a graph of nodes. Whatever depends on `x` gets a rule or is refused."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.bounding import algebra, curves
from dispatchad.bounding.algebra import add, combine, complement, multiply, negative, subtract
from dispatchad.bounding.curves import Heaviside, Univariate
from dispatchad.bounding.linear import Linear
from dispatchad.bounding.nodes import FLOAT, ONE, ZERO, Node, Quantity
from dispatchad.errors import NoRuleError
from dispatchad.ir import DType, Instruction, Operand, Params, Primitive, dtype_of, require
from dispatchad.ir.walks import WithOuterValues, backward_slice, evaluate, looked_up
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, with_slope_of
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.operation import OPERATIONS, Transpose
from dispatchad.runtime.run import Run
from dispatchad.transforms.replay import replayed

_UNIT = (-1, 1)


class BranchCondition(NamedTuple):
    flag: Node
    expected: bool
    line: str


def _smooth(
    kind: type[curves.Smooth], name: str, domain: tuple[float, float] | None = None
) -> Callable[[Node], Node]:
    # Looked up late, as SciPy's special functions are only declared once the user imports them.
    return lambda x: kind(x, Univariate.of(OPERATIONS[name]), name=name, domain=domain)


def _scaled(factor: float) -> Callable[[Node], Node]:
    return lambda x: combine((ONE * factor, x))


def _stairs(primitive: Elementwise) -> Callable[[Node], Node]:
    return lambda x: curves.Staircase(x, primitive)


def _same(x: Quantity) -> Quantity:
    return x


def _either(a: Quantity, b: Quantity) -> Quantity:
    return complement(multiply(complement(a), complement(b)))


def _truth(x: Quantity, is_whole: bool) -> Quantity:
    """`x != 0`."""
    if not isinstance(x, Node):
        return cast(ufuncs.not_equal(x, 0), FLOAT)
    return add(Heaviside(x, is_whole), Heaviside(negative(x), is_whole))


def _heaviside(x: Quantity, at_zero: Quantity) -> Any:
    x = algebra.as_node(x)
    return algebra.choose(Heaviside(x), ONE, algebra.choose(Heaviside(negative(x)), ZERO, at_zero))


def _product(x: Node) -> Quantity:
    if x.shape[-1]:
        return algebra.fold(multiply, x, (-1,))
    return algebra.as_node(np.ones(x.shape[:-1])[()])


# By the primitive's name. These hold for floats, integers and masks alike.
_EXACT_RULES: dict[str, Callable[..., Quantity]] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "scale": multiply,
    "negative": negative,
    "positive": _same,
    "stop_gradient": _same,
    "where": algebra.choose,
    "maximum": algebra.maximum,
    "minimum": algebra.minimum,
    "absolute": algebra.absolute,
    "square": algebra.square,
    "max": lambda x, axes: algebra.fold(algebra.maximum, x, axes),
    "min": lambda x, axes: negative(algebra.fold(algebra.maximum, negative(x), axes)),
    "prod": _product,
    "sign": _stairs(ufuncs.sign),
    "floor": _stairs(ufuncs.floor),
    "ceil": _stairs(ufuncs.ceil),
    "trunc": _stairs(ufuncs.trunc),
    "rint": _stairs(ufuncs.rint),
}
_FLOAT_RULES: dict[str, Callable[..., Quantity]] = {
    **_EXACT_RULES,
    "divide": algebra.divide,
    "reciprocal": algebra.reciprocal,
    "power": algebra.power,
    "sqrt": algebra.sqrt,
    "hypot": lambda a, b: algebra.sqrt(add(algebra.square(a), algebra.square(b))),
    "fmax": algebra.maximum,
    "fmin": algebra.minimum,
    "heaviside": _heaviside,
    "erfc": lambda x: complement(_smooth(curves.Sigmoid, "erf")(x)),
    "fabs": algebra.absolute,
    "deg2rad": _scaled(math.pi / 180),
    "rad2deg": _scaled(180 / math.pi),
    "exp": algebra.exp,
    "exp2": _smooth(curves.Convex, "exp2"),
    "expm1": _smooth(curves.Convex, "expm1"),
    "log": algebra.log,
    "log2": lambda x: _scaled(1 / ufuncs.LN2)(algebra.log(x)),
    "log10": lambda x: _scaled(1 / ufuncs.LN10)(algebra.log(x)),
    "log1p": lambda x: algebra.log(add(ONE, x)),
    "logaddexp": algebra.logaddexp,
    "expit": algebra.logistic,
    "log_expit": lambda x: negative(algebra.softplus(negative(x))),
    "sin": lambda x: curves.Wave(x, Univariate.of(ufuncs.sin), math.pi / 2),
    "cos": lambda x: curves.Wave(x, Univariate.of(ufuncs.cos), 0),
    "cosh": _smooth(curves.Valley, "cosh"),
    "sinh": _smooth(curves.Cubic, "sinh"),
    "arcsin": _smooth(curves.Cubic, "arcsin", _UNIT),
    "arctanh": _smooth(curves.Cubic, "arctanh", _UNIT),
    **{
        name: _smooth(curves.Sigmoid, name) for name in ("tanh", "arctan", "arcsinh", "erf", "ndtr")
    },
}
# These take masks.
_LOGIC: dict[str, Callable[..., Quantity]] = {
    **dict.fromkeys(["logical_not", "invert"], complement),
    **dict.fromkeys(["logical_and", "bitwise_and", "multiply", "minimum"], multiply),
    **dict.fromkeys(["logical_or", "bitwise_or", "add", "maximum"], _either),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], lambda a, b: _truth(subtract(a, b), True)),
}
# These take the difference of the operands, and whether it is a whole number.
_COMPARISONS: dict[str, Callable[..., Quantity]] = {
    "greater": Heaviside,
    "less": lambda gap, is_whole: Heaviside(negative(gap), is_whole),
    "greater_equal": lambda gap, is_whole: complement(Heaviside(negative(gap), is_whole)),
    "less_equal": lambda gap, is_whole: complement(Heaviside(gap, is_whole)),
    "not_equal": _truth,
    "equal": lambda gap, is_whole: complement(_truth(gap, is_whole)),
}
# Linear primitives under which a mask stays a mask only because NumPy adds with "or".
_ADDING = frozenset({"sum", "cumsum", "accumulate", "scatter_add", "matmul", "sliding_dot"})


def _no_rule(what: str) -> NoRuleError:
    return NoRuleError(
        f"bounds has no rule for {what}. Write that step with the operations that docs/bounds.md "
        "lists"
    )


def _as_float(x: Node | Operand) -> Quantity:
    if isinstance(x, Node):
        return x
    if dtype_of(x).kind == "c":
        raise _no_rule("complex numbers")
    return ZERO if type(x) in (int, float) and x == 0 else cast(x, FLOAT)


def _as_mask(x: Quantity, dtype: DType) -> Quantity:
    return x if dtype.kind == "b" else _truth(x, dtype.kind != "f")


def _converted(x: Node, old: DType, new: DType) -> Quantity:
    if new.kind == "b":
        return _as_mask(x, old)
    return curves.Staircase(x, ufuncs.trunc) if (old.kind, new.kind) == ("f", "i") else x


class _Translator:
    """Applies instructions to nodes."""

    def __init__(self) -> None:
        self.guards: list[BranchCondition] = []
        # Repeats such as `x[0]` and `x[0]` must be one node, for their product to be a square.
        self._seen: dict[tuple[object, ...], Quantity] = {}

    def __call__(self, entry: Instruction, operands: list[Any]) -> object:
        if entry.primitive is require:
            self.guards.append(BranchCondition(algebra.as_node(operands[0]), **entry.params))
            return None
        if entry.primitive is with_slope_of:
            return operands[0]
        if not any(isinstance(x, Node) for x in operands):
            return replayed(entry, operands)
        params = {key: value for key, value in entry.params.items() if key != "in_place"}
        names = [(type(x), x) if type(x) in (int, float) else id(x) for x in operands]
        key = (entry.primitive, entry.dtype, *names, *params.items())
        if key not in self._seen:
            self._seen[key] = _translated(entry, operands, params)
        return self._seen[key]


def _value_operands(entry: Instruction) -> Sequence[Operand]:
    """The operands that the value depends on."""
    return entry.operands[:1] if entry.primitive is with_slope_of else entry.operands


def _translated(entry: Instruction, operands: list[Any], params: Params) -> Quantity:
    name, kind = entry.primitive.name, entry.dtype.kind
    dtypes = [dtype_of(x) for x in entry.operands]
    if kind == "c":
        raise _no_rule("complex numbers")
    if kind == "u" or (kind == "i" and entry.dtype.itemsize < 8):
        raise _no_rule(f"{entry.dtype} values that depend on x, as they may wrap round")
    if name == "convert":
        return _converted(operands[0], dtypes[0], entry.dtype)
    if name in _COMPARISONS:
        is_whole = all(dtype.kind != "f" for dtype in dtypes)
        return _COMPARISONS[name](subtract(*map(_as_float, operands)), is_whole)
    if name in ("isfinite", "isinf", "isnan"):
        finite = curves.Finite(operands[0])
        return finite if name == "isfinite" else complement(finite)
    if kind == "b" and name in _LOGIC:
        return _LOGIC[name](*map(_as_mask, map(_as_float, operands), dtypes))
    rules = _FLOAT_RULES if kind == "f" else _EXACT_RULES
    if name in rules:
        return rules[name](*map(_as_float, operands), **params)
    node = _linear(entry.primitive, operands, params)
    return Heaviside(node, is_whole=True) if kind == "b" and name in _ADDING else node


def _linear(primitive: Primitive, operands: list[Any], params: Params) -> Node:
    rules = [primitive.rule(i) if primitive.differentiable else None for i in range(len(operands))]
    varying = [rule for rule, x in zip(rules, operands, strict=True) if isinstance(x, Node)]
    if primitive.name == "matmul" and len(varying) == 2:
        return algebra.matmul(*operands)
    if not all(type(rule) is Transpose for rule in varying):
        is_index = primitive.differentiable and primitive.linear and None in varying
        raise _no_rule("an index that depends on x" if is_index else f"`{primitive.name}` of x")
    if len(varying) > 1 and not primitive.linear:
        raise _no_rule(f"`{primitive.name}` of two operands that depend on x")
    floats = [x if rule is None else _as_float(x) for rule, x in zip(rules, operands, strict=True)]
    return Linear(primitive, floats, params)


def translate(run: Run, inputs: Sequence[Node]) -> tuple[Node, list[BranchCondition]]:
    """The output as a node, and the conditions under which the recording is the function."""
    if not run.tape.reusable:
        raise _no_rule(
            "a function whose path cannot be told from its recording, as when it catches an "
            "exception, draws random numbers or reads the clock"
        )
    guards = [entry for entry in run.tape.instructions if entry.primitive is require]
    relevant = backward_slice(
        run.tape.instructions, [run.output], guards, _value_operands
    ).instructions
    translator, values = _Translator(), WithOuterValues(zip(run.variables, inputs, strict=True))
    evaluate(relevant, values, translator)
    return algebra.as_node(looked_up(values, [run.output])[0]), translator.guards
