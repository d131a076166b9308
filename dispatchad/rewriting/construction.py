"""Making instances, with the calls in `__new__`, `__init__` and `__post_init__` rewritten."""

import types
from typing import Any

from dispatchad.packages import NUMERICAL, package_of
from dispatchad.rewriting.promotion import note_fresh
from dispatchad.rewriting.rewritten_code import rewritten
from dispatchad.rewriting.source import HOOKS
from dispatchad.watching import current_watcher
from dispatchad.watching.attributes import read_class_attribute
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed


def _seen(function: Any) -> Any:
    # A numerical class is constructed here only once a derivative is known to reach it.
    if type(function) is not types.FunctionType:
        return function
    return rewritten(function) if package_of(function) in NUMERICAL else HOOKS.see(function)


def _is_compiled(method: object) -> bool:
    return type(method) is not types.FunctionType and method not in (
        object.__new__,
        object.__init__,
    )


@reads_exactly
def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `type.__call__` does."""
    if (watcher := current_watcher()) is not None:
        for name in ("__new__", "__init__"):
            read_class_attribute(watcher, cls, name)
            consumed((args, kwargs) if _is_compiled(getattr(cls, name)) else None)
    if type(cls.__init__) is not types.FunctionType and type(cls.__new__) is not types.FunctionType:
        return type.__call__(cls, *args, **kwargs)
    instance = _seen(cls.__new__)(cls, *args, **kwargs)
    if isinstance(instance, cls) and instance.__class__.__init__ is not object.__init__:
        _seen(instance.__class__.__init__)(instance, *args, **kwargs)
    return instance


def is_dataclass_initialiser(function: types.FunctionType) -> bool:
    code = function.__code__
    return code.co_filename == "<string>" and code.co_qualname == "__create_fn__.<locals>.__init__"


class _Fields:
    """Takes the place of an instance, to learn what a dataclass's `__init__` would do to it."""

    __slots__ = ("__dict__", "__extras")

    def __init__(self, extras: list[Any]) -> None:
        self.__extras = extras

    def __post_init__(self, *extras: Any) -> None:
        self.__extras.append(extras)


@reads_exactly
def initialise_dataclass(initialiser: Any, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    """Do as the generated `__init__` would, which has no source to rewrite."""
    post_init_calls: list[Any] = []
    stand_in = _Fields(post_init_calls)
    consumed(initialiser)(stand_in, *args, **kwargs)
    fields = vars(stand_in)
    is_frozen = getattr(getattr(instance, "__dataclass_params__", None), "frozen", False)
    assign = HOOKS.see(object.__setattr__) if is_frozen else HOOKS.set_attribute
    for name in list(fields):
        assign(instance, name, note_fresh([fields.pop(name)]))  # a default factory made it
    for extras in post_init_calls:
        HOOKS.see(instance.__post_init__)(*extras)
