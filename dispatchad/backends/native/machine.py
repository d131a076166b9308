"""From a graph to machine code."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dispatchad.backends.lowering import lower
from dispatchad.backends.lowering.buffers import Buffer, Planner, View, temporary
from dispatchad.backends.lowering.steps import Repeat, Step, buffers_of, flattened, repeats_in
from dispatchad.backends.native import jit
from dispatchad.backends.native.blas import kernel_for_product
from dispatchad.backends.native.driver import Driver
from dispatchad.backends.native.entry import Header, entry_functions, host_function, poll_function
from dispatchad.backends.native.fusion import FusedLoop, Item, Tiled, schedule, uses
from dispatchad.backends.native.ir import TYPES
from dispatchad.backends.native.kernel import Kernel
from dispatchad.backends.native.loops import kernel_for
from dispatchad.backends.native.parts import compiled
from dispatchad.backends.native.products import kernel_for_blocks
from dispatchad.backends.native.recomputation import with_recomputation
from dispatchad.backends.native.routines import KernelCall
from dispatchad.backends.native.shortcuts import with_shortcuts
from dispatchad.backends.native.statements import PRODUCT, BlasCall, Guard, translated
from dispatchad.backends.native.tiles import in_tiles
from dispatchad.backends.native.work import BETWEEN_POLLS, WORTH_FREEING_GIL, work_of
from dispatchad.ir import Graph
from dispatchad.transforms.optimise.stencils import with_fused_stencils

# With more distinct kernels than this, their lengths become parameters so that they coincide.
_MOST_SPECIALISED = 60
# Each such array is checked against every other for overlap, which comes to outweigh a copy.
_MOST_FILLED_DIRECTLY = 2000
_WORTH_NOT_COPYING = 4096  # elements


def _loops_in(item: Item) -> list[FusedLoop]:
    return item.loops if type(item) is Tiled else [item] if type(item) is FusedLoop else []


def _is_product(loop: FusedLoop) -> bool:
    return loop.statements[0].operation == PRODUCT


def _outliving(items: Sequence[Item]) -> set[Buffer]:
    """The buffers that some loop carries from one iteration to the next, or tests."""
    loops = list(repeats_in(items))
    flags = {loop.flag.buffer for loop in loops if loop.flag is not None}
    return flags.union(*[loop.changing for loop in loops])


def _kernels(items: Sequence[Item], kept: set[Buffer], declarations: set[str]) -> dict[int, Kernel]:
    """The kernel for each loop, product and routine, by its id."""
    products = {id(item): kernel_for_product(item) for item in items if type(item) is BlasCall}
    for item in items:
        if type(item) is KernelCall:
            products[id(item)] = item.kernel
            declarations.update(item.declarations)
    loops = [loop for item in items for loop in _loops_in(item)]
    if not loops:
        return products
    users_of = [*loops, *[item for item in items if not _loops_in(item)]]
    products |= {id(x): kernel_for_blocks(x, declarations) for x in loops if _is_product(x)}
    loops = [loop for loop in loops if not _is_product(loop)]
    users = Counter(buffer for reads, writes in map(uses, users_of) for buffer in {*reads, *writes})
    private = {buffer for loop in loops for buffer in loop.transient if users[buffer] == 1} - kept
    for general in (False, True):
        kernels = {id(loop): kernel_for(loop, private, general, declarations) for loop in loops}
        if len({kernel.text for kernel in kernels.values()}) <= _MOST_SPECIALISED:
            break
    return kernels | products


def _arranged(items: Sequence[Item], kept: set[Buffer]) -> list[Item]:
    """The items fused, ordered and spread over the cores, and likewise the body of each loop."""
    items = [
        x._replace(body=_arranged(x.body, set(x.changing))) if type(x) is Repeat else x
        for x in items
    ]
    return schedule(in_tiles(with_recomputation(items, kept), kept))


def _polls(items: Sequence[Item]) -> bool:
    """Whether its loops may run for so long that they must look for Ctrl-C."""
    return sum(work_of(item) for item in items if type(item) is Repeat) > BETWEEN_POLLS


def _can_be_outside(items: Sequence[Item], blocks: list[View]) -> bool:
    """Whether the blocks can lie outside the workspace, to which NumPy's calls are bound."""
    if not 0 < len(blocks) <= _MOST_FILLED_DIRECTLY:
        return False
    # A block of one element may be part of a larger buffer.
    if any(math.prod(view.shape) <= 1 or view.dtype not in TYPES for view in blocks):
        return False
    on_host = {x for step in flattened(items) if type(step) is Step for x in buffers_of(step)}
    return on_host.isdisjoint(view.buffer for view in blocks)


def _writes_last(items: Sequence[Item], blocks: list[View]) -> bool:
    """Whether the blocks are written only once nothing can fail any more."""
    buffers = {view.buffer for view in blocks}
    # A signal can strike within any long loop, and a ufunc's error is seen only at the end.
    if _polls(items) or any(type(x) is KernelCall and x.may_raise for x in flattened(items)):
        return False
    risky = [i for i, x in enumerate(items) if {Guard, Step} & set(map(type, flattened([x])))]
    return not any(buffers.intersection(uses(x)[1]) for x in items[: max(risky, default=-1) + 1])


class Machine:
    """A compiled graph, and the plan of its workspace."""

    def __init__(self, graph: Graph, takes_shortcuts: bool) -> None:
        self.inputs, steps, self.outputs = lower(with_fused_stencils(graph), for_vectors=True)
        # The code holds the constants' addresses.
        buffers = (x for step in flattened(steps) for x in buffers_of(step))
        self._constants = {x for x in buffers if x.constant is not None}
        writes = Counter(step.out.buffer for step in flattened(steps))
        self.updated = {buffer for buffer, count in writes.items() if count > 1}
        # Nothing can rely on a factorisation that was made in a body that may not have run.
        self.updated.update(*[x.constant for x in repeats_in(steps) if x.flag is not None])
        needs_fallback = temporary((), np.dtype(np.int64))
        items: Sequence[Item] = translated(steps)
        items = with_shortcuts(items, self.outputs, needs_fallback) if takes_shortcuts else items
        items = _arranged(items, {view.buffer for view in self.outputs})
        self._compile(
            items, self._plan(items, needs_fallback), needs_fallback if takes_shortcuts else None
        )

    def _plan(self, items: Sequence[Item], needs_fallback: View) -> set[Buffer]:
        """Place the buffers that last for the whole run, and return them."""
        blocks = self.outputs[1:]
        self.writes_last = _writes_last(items, blocks)
        is_large = sum(math.prod(view.shape) for view in blocks) >= _WORTH_NOT_COPYING
        is_direct = (self.writes_last or is_large) and _can_be_outside(items, blocks)
        self.results = blocks if is_direct else []
        on_host = [item for item in flattened(items) if type(item) is Step]
        self.header = Header(len(self.inputs) + len(self.results), len(on_host))
        self.planner = Planner(self.header.size)
        # NumPy's calls are bound to the workspace, so the inputs that they read are copied there.
        read_by_numpy = {buffer for step in on_host for buffer in buffers_of(step)}
        self.copied = [view for view in self.inputs if view.buffer in read_by_numpy]
        for view in (needs_fallback, *self.copied, *self.results):
            self.planner.place(view.buffer)
        for position, view in enumerate(self.results, len(self.inputs)):
            view.buffer.input = position
        return {view.buffer for view in (needs_fallback, *self.outputs, *self.copied)}

    def _compile(
        self, items: Sequence[Item], kept: set[Buffer], needs_fallback: View | None
    ) -> None:
        declarations: set[str] = set()
        kernels = _kernels(list(flattened(items)), kept | _outliving(items), declarations)
        self._constants.update(
            x for k in kernels.values() for x, _ in k.pointers if x.constant is not None
        )
        self.kernels = jit.compile_kernels([k.text for k in kernels.values()], declarations)
        calls = {key: (self.kernels[k.text].address, k) for key, k in kernels.items()}
        polls = _polls(items)
        driver = Driver(self.header, self.planner, calls, polls)
        driver.write(items, kept)
        self.on_host, self.has_threads = driver.on_host, driver.has_threads
        frees_gil = sum(map(work_of, items)) >= WORTH_FREEING_GIL
        flag = None if needs_fallback is None else needs_fallback.buffer.start
        entry = entry_functions(self.header, self.inputs, self.results, frees_gil, flag)
        shared = [*sorted(driver.declarations), *driver.tasks]
        shared += [host_function(frees_gil)] if self.on_host else []
        shared += [poll_function()] if polls else []
        self.code, *self._called = compiled(driver.parts, shared, entry)
