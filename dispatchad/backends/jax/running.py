"""Running a graph's pieces where its inputs are."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from dispatchad.backends.choice import JaxBackend
from dispatchad.backends.jax.forms import runs_on_host
from dispatchad.backends.jax.pieces import Piece, chained, cut
from dispatchad.backends.jax.sites import Site, check_not_forked, site_of
from dispatchad.backends.protocol import Runner
from dispatchad.forks import new_lock
from dispatchad.ir import Array, Graph, Instruction, Params
from dispatchad.ir.walks import at_every_depth
from dispatchad.primitives import layout

_Executable: TypeAlias = Callable[..., Sequence[jax.Array]]


def _seed_axes(graph: Graph) -> dict[int, int]:
    """For each matrix among the blocks, by its place in the outputs: the axis of its seeds."""
    return {
        place: int(y.primitive is layout.transpose)  # a forward sweep gives the transpose
        for place, y in enumerate(graph.outputs)
        if place and type(y) is Instruction and y.ndim == 2
    }


class Loaded:
    """A graph at one site, for inputs that are sharded in one way."""

    def __init__(self, prepared: "PreparedGraph", site: Site, has_sharded_data: bool) -> None:
        self._prepared, self._site = prepared, site
        # The mesh shares out the data if there is any, and otherwise the seeds.
        self._seed_axes = {} if has_sharded_data else _seed_axes(prepared.graph)
        self.executables: dict[Piece, _Executable] = {}

    def __call__(self, inputs: Sequence[jax.Array]) -> tuple[Sequence[jax.Array], list[jax.Array]]:
        return chained(self._prepared.graph, self._prepared.pieces, self._call, inputs)

    def _call(self, piece: Piece, reads: list[jax.Array]) -> Sequence[jax.Array]:
        given = [*reads, *self._prepared.uploaded(piece, self._site)]
        if self._prepared.once:
            return piece(*given)
        if piece not in self.executables:
            with self._prepared.lock:
                if piece not in self.executables:
                    self.executables[piece] = self._jitted(piece).lower(*given).compile()
        return self.executables[piece](*given)

    def _jitted(self, piece: Piece) -> jax.stages.Wrapped:
        site, is_last = self._site, piece is self._prepared.pieces[-1]

        def derivative(*given: jax.Array) -> Sequence[jax.Array]:
            made = piece(*given)
            return made if site.mesh is None else self._shared_out(made, is_last)

        options: Params = (
            {"out_shardings": site.split_along(None)} if is_last and site.mesh is not None else {}
        )
        # Unused inputs are kept, so that they are checked, and say where the piece runs.
        return jax.jit(derivative, keep_unused=True, **options)

    def _shared_out(self, made: Sequence[jax.Array], is_last: bool) -> tuple[jax.Array, ...]:
        """Split the seeds of what a piece makes. XLA carries the split back through the sweep."""
        axes = self._seed_axes
        if not is_last:  # in the midst of a sweep, the seeds are the leading axis
            counts = {
                self._prepared.graph.outputs[place].shape[axis] for place, axis in axes.items()
            }
            axes = {i: 0 for i, y in enumerate(made) if y.ndim > 1 and len(y) in counts}
        return tuple(
            jax.lax.with_sharding_constraint(y, self._site.split_along(axes[i])) if i in axes else y
            for i, y in enumerate(made)
        )


class PreparedGraph:
    """What all the runners of one graph share. With `once`, nothing is compiled."""

    def __init__(self, graph: Graph, once: bool, choice: JaxBackend) -> None:
        self.graph, self.once, self.choice = graph, once, choice
        self.pieces = cut(graph, whole=once)
        self.lock = new_lock()
        self._loaded: dict[tuple[object, ...], Loaded] = {}
        self._uploads: dict[tuple[Site, int], jax.Array] = {}

    def uploaded(self, piece: Piece, site: Site) -> list[jax.Array]:
        for x in piece.constants:
            if (site, id(x)) not in self._uploads:
                self._uploads[site, id(x)] = site.put(x)
        return [self._uploads[site, id(x)] for x in piece.constants]

    def loaded(self, site: Site, inputs: Sequence[jax.Array]) -> Loaded:
        key = (site, *[x.sharding for x in inputs])
        if key not in self._loaded:
            is_sharded = not all(x.is_fully_replicated for x in inputs)
            self._loaded.setdefault(key, Loaded(self, site, is_sharded))
        return self._loaded[key]


def _uploads_by_itself(site: Site, inputs: Sequence[object]) -> bool:
    """Whether an executable can be given these NumPy arrays as they are, which is quicker."""
    return site.device is site.mesh is None and all(type(x) is np.ndarray for x in inputs)


def _in_x64(call: _Executable, *inputs: Array) -> Sequence[jax.Array]:
    with jax.enable_x64(True), jax.transfer_guard_host_to_device("allow"):
        return call(*inputs)


class JaxRunner(Runner):
    """Takes arrays of either kind. Its outputs are `jax.Array`s, which may still be computing."""

    def __init__(self, prepared: PreparedGraph, fits: Callable[..., bool]) -> None:
        self._prepared, self._fits, self._count = prepared, fits, len(prepared.graph.outputs)
        self.outputs: Sequence[jax.Array] = ()
        self.loaded: Loaded | None = None
        # A quicker way to run on inputs like the last, with each one's type and sharding or dtype.
        self._repeat: _Executable | None = None
        self._models: list[tuple[int, object, list[object]]] = []

    def host_calls(self) -> list[str]:
        entries = at_every_depth(self._prepared.graph.instructions)
        return [entry.primitive.name for entry in entries if runs_on_host(entry)]

    def run(self, *inputs: jax.Array | Array) -> bool:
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
            if not self._fits(inputs, self._prepared.graph.inputs):
                return False
            made = self._run_anywhere(inputs)
        if len(made) == self._count:
            self.outputs = made
            return True
        self.outputs = made[: self._count]
        return all(jax.device_get(made[self._count :]))

    def _run_anywhere(self, inputs: Sequence[Any]) -> Sequence[jax.Array]:
        """The outputs, then the flags."""
        prepared = self._prepared
        site = site_of(inputs, prepared.choice)
        with site.working():
            pairs = zip(inputs, prepared.graph.inputs, strict=True)
            placed = [site.put(x, is_data=not entry.active) for x, entry in pairs]
            self.loaded = prepared.loaded(site, placed)
            outputs, flags = self.loaded(placed)
        were_there = all(a is b for a, b in zip(inputs, placed, strict=True))
        self._repeat, self._models = None, []
        is_one_executable = len(prepared.pieces) == 1 and not prepared.once
        if is_one_executable and (were_there or _uploads_by_itself(site, inputs)):
            call = self.loaded.executables[prepared.pieces[0]]
            if constants := prepared.uploaded(prepared.pieces[0], site):
                call = functools.partial(_with_constants, call, constants)
            marks = [x.sharding if were_there else x.dtype for x in inputs]
            self._models = [(i, type(x), [marks[i]]) for i, x in enumerate(inputs)]
            self._repeat = call if were_there else functools.partial(_in_x64, call)
        return (*outputs, *flags)


def _with_constants(
    call: _Executable, constants: list[jax.Array], *inputs: jax.Array | Array
) -> Sequence[jax.Array]:
    return call(*inputs, *constants)
