"""The native back end: LLVM IR through llvmlite, with NumPy for whatever has no IR."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.backends.buffers import Buffer, Planner, View
from dispatchad.backends.lowering import Lowered, Step, buffers_of, lower
from dispatchad.backends.native import host, jit
from dispatchad.backends.native.blas import kernel_for_product
from dispatchad.backends.native.driver import Driver
from dispatchad.backends.native.entry import Header, builtin, entry_functions
from dispatchad.backends.native.fusion import Loop, schedule, uses
from dispatchad.backends.native.ir import TYPES
from dispatchad.backends.native.loops import Kernel, kernel_for
from dispatchad.backends.native.recomputation import with_recomputation
from dispatchad.backends.native.shortcuts import with_shortcuts
from dispatchad.backends.native.statements import Guard, Product, Statement, temporary, translate
from dispatchad.transforms.program import Program

# Longer drivers are compiled without optimisation, which takes a tenth of the time.
_LONGEST_OPTIMISED = 2500
# With more distinct kernels than this, their lengths become parameters so that they coincide.
_MOST_SPECIALISED = 60
# Elements of work from which other threads may run meanwhile.
_WORTH_FREEING_GIL = 20_000


def _kernels(items: list[Any], kept: set[Buffer], declarations: set[str]) -> dict[int, Kernel]:
    """The kernel for each loop and product, by its position."""
    loops = {time: item for time, item in enumerate(items) if type(item) is Loop}
    users = (
        Counter(b for item in items for part in [{*uses(item)[0], *uses(item)[1]}] for b in part)
        if loops
        else {}
    )
    private = {b for loop in loops.values() for b in loop.transient if users[b] == 1} - kept
    for general in (False, True):
        kernels = {
            time: kernel_for(loop, private, general, declarations) for time, loop in loops.items()
        }
        if len({kernel.text for kernel in kernels.values()}) <= _MOST_SPECIALISED:
            break
    return kernels | {
        time: kernel_for_product(item) for time, item in enumerate(items) if type(item) is Product
    }


def _work(item: Any) -> int:
    if type(item) is Loop:
        return sum(statement.size for statement in item.statements)
    return item.size if type(item) is Statement else _WORTH_FREEING_GIL * (type(item) is Product)


def _can_fill_directly(items: list[Any], blocks: list[View]) -> bool:
    """Whether the blocks are written only once nothing can fail any more."""
    buffers = {view.buffer for view in blocks}
    if not blocks or any(view.buffer.size <= 1 or view.dtype not in TYPES for view in blocks):
        return False
    risky = [time for time, item in enumerate(items) if type(item) in (Guard, Step)]
    return not any(
        buffers.intersection(uses(item)[1]) for item in items[: max(risky, default=-1) + 1]
    )


class _Machine:
    """A program as machine code."""

    def __init__(self, program: Program, careful: bool) -> None:
        self.lowered: Lowered = lower(program, for_vectors=True)
        inputs, steps, outputs = self.lowered
        items = [item for step in steps for item in translate(step)]
        doubt = temporary((), np.dtype(np.int64))
        items = items if careful else with_shortcuts(items, outputs, doubt)
        items = schedule(with_recomputation(items, {view.buffer for view in outputs}))
        self.results = outputs[1:] if _can_fill_directly(items, outputs[1:]) else []
        self.header = Header(
            len(inputs) + len(self.results), sum(type(item) is Step for item in items)
        )
        self.planner = Planner(self.header.size)
        # NumPy's calls are bound to the workspace, so the inputs that they read are copied there.
        read_by_numpy = {b for item in items if type(item) is Step for b in buffers_of(item)}
        self.copied = [view for view in inputs if view.buffer in read_by_numpy]
        kept = {view.buffer for view in (doubt, *outputs, *self.copied)}
        for view in (doubt, *self.copied, *self.results):
            self.planner.place(view.buffer)
        for position, view in enumerate(self.results, len(inputs)):
            view.buffer.input = position
        self.updated = {
            b for b, count in Counter(step.out.buffer for step in steps).items() if count > 1
        }
        self._compile(items, kept, None if careful else doubt)

    def _compile(self, items: list[Any], kept: set[Buffer], doubt: View | None) -> None:
        declarations: set[str] = set()
        kernels = _kernels(items, kept, declarations)
        self.kernels = jit.compile_kernels(
            (kernel.text for kernel in kernels.values()), declarations
        )
        driver = Driver(self.header, self.planner, kept)
        driver.write(
            items, {time: (self.kernels[k.text].address, k) for time, k in kernels.items()}
        )
        self.on_host = driver.on_host
        self.constants = [
            x.buffer.constant
            for step in self.lowered.steps
            for x in step.operands
            if type(x) is View
        ]
        frees_gil = sum(map(_work, items)) >= _WORTH_FREEING_GIL
        entry = entry_functions(
            self.header,
            self.lowered.inputs,
            self.results,
            len(driver.parts),
            frees_gil,
            doubt and doubt.buffer.start,
        )
        text = "\n".join([*sorted(driver.declarations), *driver.parts, *entry])
        self.code = jit.Code(text, effort=2 if driver.length <= _LONGEST_OPTIMISED else 0)
        self.lowered = self.lowered._replace(steps=[])


class NativeRunner:
    def __init__(self, machine: _Machine, careful: Callable[[], _Machine] | None) -> None:
        workspace, header = machine.planner.allocate(), machine.header
        calls = host.bind_all(machine.on_host, workspace, machine.updated)
        workspace[header.host_slot(0) : header.size].view(np.uintp)[:] = list(map(id, calls))
        self.outputs = [view.array(workspace) for view in machine.lowered.outputs]
        self._copies = [(view.buffer.input, view.array(workspace)) for view in machine.copied]
        self._dtypes = [np.dtype(view.dtype.char) for view in machine.lowered.inputs]
        self._enter = builtin(machine.code.address("entry"), workspace, (machine, calls))
        self._careful = careful
        self._careful_runner: NativeRunner | None = None
        # Runs only on arguments of exactly the recorded types, and gives True only on success.
        self.direct = None if self._copies else self._enter
        self.fills_results = bool(machine.results)

    def run(self, *inputs: Any) -> bool:
        for position, storage in self._copies:
            storage[...] = inputs[position]
        status = self._enter(*inputs)
        if status is NotImplemented:
            inputs = tuple(
                np.require(x, t, ("C", "A", "E")).view(t)
                for x, t in zip(inputs, self._dtypes, strict=True)
            )
            status = self._enter(*inputs)
        if status is None:
            return self._run_carefully(inputs)
        assert status is not NotImplemented, "the inputs do not have the recorded shapes"
        return bool(status)

    def _run_carefully(self, inputs: tuple[Any, ...]) -> bool:
        assert self._careful is not None
        runner = self._careful_runner = self._careful_runner or NativeRunner(self._careful(), None)
        if not runner.run(*inputs):
            return False
        for own, careful in zip(self.outputs, runner.outputs, strict=True):
            if own.flags.writeable:
                own[...] = careful
        return True


def build(program: Program, once: bool) -> Callable[[], NativeRunner]:
    machine = _Machine(program, careful=False)
    careful = functools.cache(functools.partial(_Machine, program, careful=True))
    return functools.partial(NativeRunner, machine, careful)
