"""Running a program's pieces where its inputs are."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dispatchad.backends.jax.pieces import Piece, chained, cut
from dispatchad.backends.jax.sites import Site, check_not_forked, site_of
from dispatchad.forks import new_lock
from dispatchad.ir import Instruction
from dispatchad.primitives import layout
from dispatchad.transforms.program import Program


def _seed_axes(program: Program) -> dict[int, int]:
    """For each matrix among the blocks, by its place in the outputs: the axis of its seeds."""
    return {
        place: int(y.primitive is layout.transpose)  # a forward sweep gives the transpose
        for place, y in enumerate(program.outputs)
        if place and type(y) is Instruction and y.ndim == 2
    }


class Loaded:
    """A program at one site, for inputs that are sharded in one way."""

    def __init__(self, plan: "Plan", site: Site, has_sharded_data: bool) -> None:
        self._plan, self._site = plan, site
        # The mesh shares out the data if there is any, and otherwise the seeds.
        self._seed_axes = {} if has_sharded_data else _seed_axes(plan.program)
        self.executables: dict[Piece, Any] = {}

    def __call__(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
        return chained(self._plan.program, self._plan.pieces, self._call, inputs)

    def _call(self, piece: Piece, reads: list[Any]) -> Any:
        given = [*reads, *self._plan.uploaded(piece, self._site)]
        if self._plan.once:
            return piece(*given)
        if piece not in self.executables:
            with self._plan.lock:
                if piece not in self.executables:
                    self.executables[piece] = self._jitted(piece).lower(*given).compile()
        return self.executables[piece](*given)

    def _jitted(self, piece: Piece) -> Any:
        site, is_last = self._site, piece is self._plan.pieces[-1]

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
            counts = {self._plan.program.outputs[place].shape[axis] for place, axis in axes.items()}
            axes = {i: 0 for i, y in enumerate(made) if y.ndim > 1 and len(y) in counts}
        return tuple(
            jax.lax.with_sharding_constraint(y, self._site.split_along(axes[i])) if i in axes else y
            for i, y in enumerate(made)
        )


class Plan:
    """What all the runners of one program share. With `once`, nothing is compiled."""

    def __init__(self, program: Program, once: bool, backend: Any) -> None:
        self.program, self.once, self.backend = program, once, backend
        self.pieces = cut(program, whole=once)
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


def _in_x64(call: Callable[..., Any], *inputs: Any) -> Any:
    with jax.enable_x64(True), jax.transfer_guard_host_to_device("allow"):
        return call(*inputs)


class JaxRunner:
    """Takes arrays of either kind. Its outputs are `jax.Array`s, which may still be computing."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.outputs: Sequence[Any] = ()
        self.loaded: Any = None
        # Of the last run: its site, which inputs were there already, and whether it could fail.
        self._last: tuple[Any, list[bool], bool] = (None, [], False)

    def run(self, *inputs: Any) -> bool:
        site = site_of(inputs, self._plan.backend)
        with site.working():
            placed = self._placed(site, inputs)
            self.loaded = self._plan.loaded(site, placed)
            self.outputs, flags = self.loaded(placed)
        self._last = (site, [a is b for a, b in zip(inputs, placed, strict=True)], bool(flags))
        return all(jax.device_get(flags))

    def _placed(self, site: Site, inputs: Sequence[Any]) -> list[Any]:
        pairs = zip(inputs, self._plan.program.inputs, strict=True)
        return [site.put(x, is_data=not entry.active) for x, entry in pairs]

    def repeater(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        """After a run on `inputs`: a quick function of others that are just like them.

        It gives the outputs, or None if an input is unlike its model or a guard fails.
        """
        site, were_in_place, has_guards = self._last
        loaded, pieces, count = self.loaded, self._plan.pieces, len(self.outputs)
        call, constants = functools.partial(self._place_and_run, site, loaded), ()
        if len(pieces) == 1 and (all(were_in_place) or _uploads_by_itself(site, inputs)):
            call, constants = (
                loaded.executables[pieces[0]],
                (*self._plan.uploaded(pieces[0], site),),
            )
            call = call if all(were_in_place) else functools.partial(_in_x64, call)
        models = [(i, type(x), getattr(x, "sharding", None)) for i, x in enumerate(inputs)]

        def repeat(given: tuple[Any, ...]) -> Any:
            check_not_forked()
            for place, kind, sharding in models:
                x = given[place]
                if type(x) is not kind:
                    return None
                if sharding is not None and x.sharding is not sharding and x.sharding != sharding:
                    return None
            try:
                made = call(*(given + constants))
            except TypeError:  # an executable checks its inputs' shapes and dtypes
                return None
            return None if has_guards and not all(jax.device_get(made[count:])) else made

        return repeat

    def _place_and_run(self, site: Site, loaded: Loaded, *inputs: Any) -> tuple[Any, ...]:
        for x, entry in zip(inputs, self._plan.program.inputs, strict=True):
            if np.shape(x) != entry.shape or getattr(x, "dtype", entry.dtype) != entry.dtype:
                raise TypeError("an input is not as recorded")  # it may be one that no piece reads
        with site.working():
            outputs, flags = loaded(self._placed(site, inputs))
        return (*outputs, *flags)
