"""lmfit's `Parameters` as a structure, whose floats are the values of those that vary."""

import ast
import dataclasses
import graphlib
from typing import Any

import lmfit

from dispatchad.ir.nesting import suspended
from dispatchad.private_names import constraint_interpreter, set_parameter_value
from dispatchad.rewriting import see
from dispatchad.structures.parts import CHARTS
from dispatchad.structures.tangents import move, zero_tangent
from dispatchad.tracking.elementwise import as_number
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed


@dataclasses.dataclass(frozen=True)
class _Setting:
    name: str
    value: float | None  # None if it varies or is computed
    min: float
    max: float
    expr: str | None
    user_data: object


@dataclasses.dataclass(frozen=True)
class _Template:
    """All of some parameters but the values that a fit changes, so one tape serves the fit."""

    settings: tuple[_Setting, ...]
    symbols: dict[str, object]  # the user's own, which expressions may mention


def _varying(parameters: Any) -> dict[str, Any]:
    return {name: p.value for name, p in parameters.items() if p.vary and not p.expr}


def _chart(parameters: Any) -> tuple[_Template, dict[str, Any]]:
    varying, interpreter = _varying(parameters), constraint_interpreter(parameters)
    settings = [
        _Setting(
            name,
            None if name in varying or p.expr else p.value,
            p.min,
            p.max,
            p.expr or None,
            p.user_data,
        )
        for name, p in parameters.items()
    ]
    has_expressions = any(one.expr for one in settings)
    own = sorted(interpreter.user_defined_symbols() - parameters.keys()) if has_expressions else []
    template = _Template(tuple(settings), {name: interpreter.symtable[name] for name in own})
    return template, {name: value + 0.0 for name, value in varying.items()}


@reads_exactly
def _filled(x: _Template, by: Any) -> Any:
    """Each constraint is evaluated here, once. lmfit's own way reads the clock at each use."""
    with suspended():
        parameters = lmfit.Parameters(usersyms=dict(x.symbols))
        for one in x.settings:
            parameters.add(one.name, vary=one.name in by, user_data=one.user_data)
    for one in x.settings:
        parameters[one.name].min, parameters[one.name].max = one.min, one.max
        if not one.expr:
            set_parameter_value(parameters, one.name, as_number(by.get(one.name, one.value)))
    _constrain(parameters, {one.name: one.expr for one in consumed(x).settings if one.expr})
    return parameters


def _constrain(parameters: Any, pending: dict[str, str]) -> None:
    interpreter = constraint_interpreter(parameters)
    trees = {name: interpreter.parse(text) for name, text in pending.items()}
    needs = {
        name: {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} & trees.keys()
        for name, tree in trees.items()
    }
    for name in graphlib.TopologicalSorter(needs).static_order():
        value, limits = see(interpreter.run)(trees[name], expr=pending[name]), parameters[name]
        set_parameter_value(parameters, name, see(min)(see(max)(value, limits.min), limits.max))


def _zero(x: lmfit.Parameters) -> Any:
    return dict.fromkeys(_varying(x), 0.0)


def _moved(x: lmfit.Parameters, by: Any) -> Any:
    moved = x.copy()
    for name, value in _varying(x).items():
        moved[name].value = value + by[name]
    return moved


CHARTS[lmfit.Parameters] = _chart
zero_tangent.dispatch(_zero)
move.dispatch(_filled)
move.dispatch(_moved)
