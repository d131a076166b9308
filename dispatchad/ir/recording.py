"""A tape that computes as it records."""

import contextlib
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from dispatchad.cpython import UNKNOWN_LINE, Line
from dispatchad.errors import (
    DispatchADError,
    InputError,
    TapeTooLongError,
    user_line,
)
from dispatchad.ir.compound import Compound
from dispatchad.ir.constants import Constants
from dispatchad.ir.forgetting import Forgetter, small_bytes
from dispatchad.ir.instruction import Array, Instruction, Operand, Params, Value, concrete
from dispatchad.ir.lines import Lines
from dispatchad.ir.nesting import (
    as_current,
    current_recording,
    leave_all_recordings,
    refuse,
    stale_value_error,
)
from dispatchad.ir.primitive import Primitive
from dispatchad.ir.tape import Tape
from dispatchad.processors import THREAD_LIMIT

_DEFAULT_LIMIT = 4_000_000
_BYTES_PER_INSTRUCTION = 500
_NO_PARAMS: Params = {}
_limit = ContextVar("dispatchad_max_instructions", default=0)


class Staging(Protocol):
    """An attempt to record a loop's body once. No code may have an effect behind its back."""

    def see(self, function: Any) -> Any:
        """What to call in place of `function`."""

    def before_write(self, storage: Any) -> None:
        """A tracked array's storage is about to change."""


class Recording(Tape):
    """One run of a function. `kept` says that it may be replayed, and so needs guards."""

    computes = True
    may_stage = False  # whether its reader can take loops and branches
    has_compounds = False
    flipping: Collection[Line] = ()  # the branches to stage although they are in no loop
    site: object = None  # where its arrays are, if that is not on the host
    # For a few primitives, what looks at each new instruction. It is replaced, never changed.
    on_record: dict[Primitive, Callable[[Instruction], None]] = {}  # noqa: RUF012

    def __init__(self, *, kept: bool = False) -> None:
        self.parent, self.thread = current_recording(), threading.get_ident()
        super().__init__(0 if self.parent is None else self.parent.level + 1)
        self.kept: bool = kept or (self.parent is not None and self.parent.kept)
        # What notes the function's reads of outside objects, if a replay will rely on them.
        self.watcher: Any = None if self.parent is None else self.parent.watcher
        self.staging: Staging | None = None if self.parent is None else self.parent.staging
        self.speculates = self.staging is not None
        self.limit, self._has_default_limit = sys.maxsize, False
        self.reusable = True
        self.refusal: DispatchADError | None = None
        self.constants = Constants()
        self.forgetter: Forgetter | None = None
        self.observer: Lines | None = None
        self.unrepeatable_at = UNKNOWN_LINE
        # What gives the user's objects plain numbers again, once the function has returned.
        self.endings: list[Callable[[], None]] = []

    def allow_forgetting(self) -> None:
        """For a caller that can take the derivative without the values of old instructions."""
        if self.parent is None:
            self.forgetter = Forgetter(self.instructions)

    def allow_staging(self) -> None:
        """For a caller that can take loops, as those around it must too. A device cannot."""
        self.may_stage = self.site is None and (self.parent is None or self.parent.may_stage)

    @property
    def has_forgotten(self) -> bool:
        return self.forgetter is not None and self.forgetter.has_forgotten

    def _count_array(self, entry: Instruction) -> None:
        # An inner recording's derivative, or a solver's, may yet read this one's values.
        forgetter = self.forgetter
        is_due = forgetter is not None and forgetter.is_due(entry)
        if forgetter is None or current_recording() is not self:
            self.count_held(small_bytes(entry))
        elif is_due:
            before = forgetter.small_bytes_held
            forgetter.forget()
            self.count_held(forgetter.small_bytes_held - before)

    def record(self, primitive: Primitive, operands: tuple[Operand, ...], params: Params) -> Value:
        active = False
        values = []
        for operand in operands:
            if type(operand) is Instruction:
                values.append(operand.value)
                active = active or operand.active
            else:
                values.append(operand)
        try:
            value = primitive.evaluate(*values, **params)
        except Exception:
            self.use_once()
            raise
        return self.append_known(primitive, operands, params, value, active)

    def append_known(
        self,
        primitive: Primitive,
        operands: tuple[Operand, ...],
        params: Params,
        value: Array,
        active: bool,
    ) -> Instruction:
        """Record what has been computed. `active` says whether any operand is."""
        dtype = value.dtype
        active = active and primitive.differentiable and dtype.kind in "fc"
        entry = Instruction(self, primitive, operands, params, value, value.shape, dtype, active)
        self.instructions.append(entry)
        if len(self.instructions) > self.limit:
            raise refuse(too_long(len(self.instructions) - 1))
        if self.observer is not None:
            self.observer.observe(entry)
        if primitive in self.on_record:
            self.on_record[primitive](entry)
        if entry.shape:
            self._count_array(entry)
        return entry

    def record_pair(self, primitive: Primitive, a: Operand, b: Operand) -> Value:
        """`record`, spelled out for arithmetic on floats, where eager calls spend their time."""
        active, x, y = False, a, b
        if type(a) is Instruction:
            active, x = a.active, a.value
        if type(b) is Instruction:
            active, y = active or b.active, b.value
        if not (active and primitive.differentiable) or len(self.instructions) >= self.limit:
            return self.record(primitive, (a, b), _NO_PARAMS)
        try:
            z = primitive.evaluate(x, y)
        except Exception:
            self.use_once()
            raise
        entry = Instruction(self, primitive, (a, b), _NO_PARAMS, z, z.shape, z.dtype, True)
        self.instructions.append(entry)
        if self.observer is not None:
            self.observer.observe(entry)
        if primitive in self.on_record:
            self.on_record[primitive](entry)
        if entry.shape:
            self._count_array(entry)
        return entry

    def append_compound(self, primitive: Compound, operands: Sequence[Value]) -> list[Instruction]:
        for x in operands:
            if type(x) is Instruction:
                self.admit(x)
        values = self.results_of(primitive, list(map(concrete, operands)))
        results = super().append_compound(primitive, operands)
        # Unlike a graph, a recording also follows the derivatives of those around it.
        active = primitive.active_results([getattr(x, "active", False) for x in operands])
        entry = results[0].source
        entry.value, entry.active, self.has_compounds = values, any(active), True
        for one, value, is_active in zip(results, values, active, strict=True):
            one.value, one.active = value, is_active
        for one in (entry, *results) if self.observer is not None else ():
            self.observer.observe(one)  # type: ignore[union-attr]
        return results

    def extend(self, entries: Sequence[Instruction]) -> None:
        """Take over instructions that already have their numbers."""
        for entry in entries:
            entry.tape = self
        self.instructions += entries
        if len(self.instructions) > self.limit:
            raise refuse(too_long(len(self.instructions) - 1))
        if self.observer is not None and entries:
            self.observer.observe(entries[0])
            self.observer.found += self.observer.found[-1:] * (len(entries) - 1)

    def results_of(self, primitive: Compound, operands: Sequence[Array]) -> Sequence[Array]:
        return primitive.run(*operands)

    def placed(self, x: Value) -> Any:
        """The numbers of `x`, where this recording keeps its arrays."""
        return concrete(x)

    def count_held(self, size: int) -> None:
        """Bring the default limit nearer, for `size` bytes of small arrays that it must hold."""
        if self._has_default_limit:
            self.limit -= round(size / _BYTES_PER_INSTRUCTION)

    def use_once(self) -> None:
        """Note that no guard can tell when this run's path applies again."""
        if self.reusable and self.kept:
            self.unrepeatable_at = user_line()
        self.reusable = False
        if self.parent is not None:
            self.parent.use_once()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The context in which the user's function runs."""
        self.limit, self._has_default_limit = most_instructions(), not _limit.get()
        try:
            yield from as_current(self)
        except Exception as error:
            # NumPy turns some refusals into errors of its own, which name no way out.
            if self.refusal is None or self.refusal is error:
                raise
        finally:
            self.limit = sys.maxsize
            self._end()
        if self.refusal is not None:
            # The function caught it, and so took a path that it would not take on plain values.
            raise refuse(self.refusal)

    def _end(self) -> None:
        while self.endings:
            self.endings.pop()()

    def release(self) -> None:
        self._end()
        super().release()
        self.constants = Constants()
        self.refusal = self.forgetter = self.observer = self.inspector = self.watcher = None
        if self.parent is None and self._is_running():
            leave_all_recordings()  # Ctrl-C struck before `running` could clean up

    def _is_running(self) -> bool:
        current = current_recording()
        return current is not None and self in current.chain()

    def chain(self) -> list["Recording"]:
        """This recording, then those that it runs within."""
        return [self] if self.parent is None else [self, *self.parent.chain()]

    def admit(self, operand: Instruction) -> None:
        if operand.tape is not self and operand.tape not in self.chain():
            raise stale_value_error()
        super().admit(operand)
        if self.site is None:
            operand.value = concrete(operand)


def most_instructions() -> int:
    return _limit.get() or _DEFAULT_LIMIT


def too_long(limit: int, loop: Line | None = None) -> TapeTooLongError:
    """`loop` is the line of a staged one, for which the limit counts iterations."""
    what = "the recording" if loop is None else "the loop at {}:{}".format(*loop)
    return TapeTooLongError(
        f"{what} passed {limit:,} {'instructions' if loop is None else 'iterations'}. If the loop "
        "is meant to run this long, raise the limit with `with ad.limits(max_instructions=n):`"
    )


def _positive(most: int, name: str) -> int:
    if not isinstance(most, int | np.integer) or most < 1:
        raise InputError(f"{name} must be a positive integer, not {most!r}")
    return int(most)


@contextlib.contextmanager
def limits(
    *, max_instructions: int | None = None, max_threads: int | None = None
) -> Iterator[None]:
    """Within the block, stop any recording that passes `max_instructions`, and let native code use
    no more than `max_threads` threads.
    """
    with contextlib.ExitStack() as undoing:
        if max_instructions is not None:
            undoing.callback(
                _limit.reset, _limit.set(_positive(max_instructions, "max_instructions"))
            )
        if max_threads is not None:
            undoing.callback(
                THREAD_LIMIT.reset, THREAD_LIMIT.set(_positive(max_threads, "max_threads"))
            )
        yield
