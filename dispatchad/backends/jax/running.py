"""Running a graph's pieces where its inputs are."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from dispatchad.backends.choice import JaxBackend
from dispatchad.backends.jax.pieces import Piece, chained, cut
from dispatchad.backends.jax.sites import Site, check_not_forked, site_of
from dispatchad.backends.protocol import Runner
from dispatchad.forks import new_lock
from dispatchad.ir import Graph, Instruction
from dispatchad.primitives import layout

Result = TypeVar("Result")


def _seed_axes(graph: Graph) -> dict[int, int]:
    """For each matrix among the blocks, by its place in the outputs: the axis of its seeds."""
    return {
        place: int(y.primitive is layout.transpose)  # a forward sweep gives the transpose
        for place, y in enumerate(graph.outputs)
        if place and type(y) is Instruction and y.ndim == 2
    }


class Loaded:
    """A program at one site, for inputs that are sharded in one way."""

    def __init__(self, program: "Program", site: Site, has_sharded_data: bool) -> None:
        self._program, self._site = program, site
        # The mesh shares out the data if there is any, and otherwise the seeds.
        self._seed_axes = {} if has_sharded_data else _seed_axes(program.graph)
        self.executables: dict[Piece, Any] = {}

    def __call__(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
        return chained(self._program.graph, self._program.pieces, self._call, inputs)

    def _call(self, piece: Piece, reads: list[Any]) -> Any:
        given = [*reads, *self._program.uploaded(piece, self._site)]
        if self._program.once:
            return piece(*given)
        if piece not in self.executables:
            with self._program.lock:
                if piece not in self.executables:
                    self.executables[piece] = self._jitted(piece).lower(*given).compile()
        return self.executables[piece](*given)

    def _jitted(self, piece: Piece) -> Any:
        site, is_last = self._site, piece is self._program.pieces[-1]

        def derivative(*given: Any) -> Any:
            made = piece(*given)
            return made if site.mesh is None else self._shared_out(made, is_last)

        options = (
            {"out_shardings": site.split_along(None)} if is_last and site.mesh is not None else {}
        )
        # Unused inputs are kept, so that they are checked, and say where the piece runs.
        return jax.jit(derivative, keep_unused=True, **options)

    def _shared_out(self, made: Sequence[Any], is_last: bool) -> tuple[Any, ...]:
        """Split the seeds of what a piece makes. XLA carries the split back through the sweep."""
        axes = self._seed_axes
        if not is_last:  # in the midst of a sweep, the seeds are the leading axis
            counts = {
                self._program.graph.outputs[place].shape[axis] for place, axis in axes.items()
            }
            axes = {i: 0 for i, y in enumerate(made) if y.ndim > 1 and len(y) in counts}
        return tuple(
            jax.lax.with_sharding_constraint(y, self._site.split_along(axes[i])) if i in axes else y
            for i, y in enumerate(made)
        )


class Program:
    """What all the runners of one graph share. With `once`, nothing is compiled."""

    def __init__(self, graph: Graph, once: bool, choice: JaxBackend) -> None:
        self.graph, self.once, self.choice = graph, once, choice
        self.pieces = cut(graph, whole=once)
        self.lock = new_lock()
        self._loaded: dict[Any, Loaded] = {}
        self._uploads: dict[tuple[Site, int], Any] = {}

    def uploaded(self, piece: Piece, site: Site) -> list[Any]:
        for x in piece.constants:
            if (site, id(x)) not in self._uploads:
                self._uploads[site, id(x)] = site.put(x)
        return [self._uploads[site, id(x)] for x in piece.constants]

    def loaded(self, site: Site, inputs: Sequence[Any]) -> Loaded:
        key = (site, *[x.sharding for x in inputs])
        if key not in self._loaded:
            is_sharded = not all(x.is_fully_replicated for x in inputs)
            self._loaded.setdefault(key, Loaded(self, site, is_sharded))
        return self._loaded[key]


def _uploads_by_itself(site: Site, inputs: Sequence[Any]) -> bool:
    """Whether an executable can be given these NumPy arrays as they are, which is quicker."""
    return site.device is site.mesh is None and all(type(x) is np.ndarray for x in inputs)


def _in_x64(call: Callable[..., Result], *inputs: Any) -> Result:
    with jax.enable_x64(True), jax.transfer_guard_host_to_device("allow"):
        return call(*inputs)


class JaxRunner(Runner):
    """Takes arrays of either kind. Its outputs are `jax.Array`s, which may still be computing."""

    def __init__(self, program: Program, fits: Callable[..., bool]) -> None:
        self._program, self._fits, self._count = program, fits, len(program.graph.outputs)
        self.outputs: Sequence[jax.Array] = ()
        self.loaded: Loaded | None = None
        # A quicker way to run on inputs like the last, with each one's type and sharding or dtype.
        self._repeat: Callable[..., Sequence[jax.Array]] | None = None
        self._models: list[tuple[int, object, list[object]]] = []

    def run(self, *inputs: Any) -> bool:
        check_not_forked()
        repeat = self._repeat
        for place, kind, accepted in self._models:
            x: Any = inputs[place]
            # An executable would read a NumPy array's bytes in its own order, whatever theirs is.
            if (
                type(x) is not kind
                or (x.dtype if kind is np.ndarray else x.sharding) not in accepted
            ):
                repeat = None
        try:
            made = None if repeat is None else repeat(*inputs)
        except TypeError:  # an executable checks its inputs' shapes and dtypes
            made = None
        if made is None:
            if not self._fits(inputs, self._program.graph.inputs):
                return False
            made = self._run_anywhere(inputs)
        if len(made) == self._count:
            self.outputs = made
            return True
        self.outputs = made[: self._count]
        return all(jax.device_get(made[self._count :]))

    def _run_anywhere(self, inputs: Sequence[Any]) -> Sequence[jax.Array]:
        """The outputs, then the flags."""
        program = self._program
        site = site_of(inputs, program.choice)
        with site.working():
            pairs = zip(inputs, program.graph.inputs, strict=True)
            placed = [site.put(x, is_data=not entry.active) for x, entry in pairs]
            self.loaded = program.loaded(site, placed)
            outputs, flags = self.loaded(placed)
        were_there = all(a is b for a, b in zip(inputs, placed, strict=True))
        self._repeat, self._models = None, []
        is_one_executable = len(program.pieces) == 1 and not program.once
        if is_one_executable and (were_there or _uploads_by_itself(site, inputs)):
            call = self.loaded.executables[program.pieces[0]]
            if constants := program.uploaded(program.pieces[0], site):
                call = functools.partial(_with_constants, call, constants)
            marks = [x.sharding if were_there else x.dtype for x in inputs]
            self._models = [(i, type(x), [marks[i]]) for i, x in enumerate(inputs)]
            self._repeat = call if were_there else functools.partial(_in_x64, call)
        return (*outputs, *flags)


def _with_constants(
    call: Callable[..., Result], constants: list[jax.Array], *inputs: Any
) -> Result:
    return call(*inputs, *constants)
