"""Where a graph runs: on JAX's default device, on a chosen one, or across a mesh."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dispatchad.backends.choice import JaxBackend
from dispatchad.errors import BackendError, InputError
from dispatchad.forks import after_fork
from dispatchad.ir import Array
from dispatchad.ir.devices import is_device_array, on_host

# The name and length of each axis, the platform, and the devices' ids.
_MeshDescription: TypeAlias = tuple[tuple[tuple[str, int], ...], str, tuple[int, ...]]
# A smaller array in `args` is not worth spreading over a mesh.
_SMALLEST_SPREAD = 1024
_GPUS = ("gpu", "cuda")
_forks: list[None] = []  # those between the back end's first use and this process
after_fork(lambda: _forks.append(None))


def check_not_forked() -> None:
    if _forks:
        raise BackendError(
            "this process was forked from one that had used the jax back end, and JAX would hang "
            "here. Start processes with multiprocessing.get_context('spawn'), or use "
            "backend='native' on NumPy arrays"
        )


class Site:
    """There is one for each device and mesh, so sites compare by identity."""

    def __init__(self, device: jax.Device | None = None, mesh: Mesh | None = None) -> None:
        self.device, self.mesh = device, mesh

    def split_along(self, axis: int | None) -> NamedSharding:
        """The sharding that divides one axis among all the mesh's devices, or none."""
        assert self.mesh is not None
        axes = () if axis is None else (*[None] * axis, self.mesh.axis_names)
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """The settings for our own operations. The user's code never runs under them."""
        check_not_forked()
        is_clear = jax.sharding.get_abstract_mesh().empty
        with (
            jax.enable_x64(True),
            contextlib.nullcontext() if is_clear else jax.set_mesh(None),
            contextlib.nullcontext() if self.device is None else jax.default_device(self.device),
            jax.transfer_guard_host_to_device("allow"),  # the forms' own indices and zeros
        ):
            yield

    def put(self, x: Any, is_data: bool = False) -> jax.Array:
        """`x` as an array here, under `working`. On a mesh, only data is not replicated."""
        if not is_device_array(x):
            x = np.array(x)  # on a CPU, JAX would share the memory, which may yet be written to
        if self.mesh is None:
            is_here = is_device_array(x) and (self.device is None or x.devices() == {self.device})
            placed: jax.Array = x if is_here else jax.device_put(x, self.device)
            return placed
        sharding = self._sharding_for(x, is_data)
        if is_device_array(x) and x.sharding == sharding:
            placed = x
        elif is_device_array(x) and (sharding.is_fully_addressable or not x.is_fully_addressable):
            placed = jax.device_put(x, sharding)
        else:
            placed = jax.make_array_from_callback(x.shape, sharding, on_host(x).__getitem__)
        return placed

    def _sharding_for(self, x: jax.Array | Array, is_data: bool) -> NamedSharding:
        assert self.mesh is not None
        if not is_data:
            return self.split_along(None)
        own = getattr(x, "sharding", None)
        if isinstance(own, NamedSharding) and on_mesh(own.mesh) is self:
            return NamedSharding(self.mesh, own.spec)
        is_large = x.size >= _SMALLEST_SPREAD or (own is not None and not own.is_fully_replicated)
        return self.split_along(0 if is_large and x.shape[0] % self.mesh.size == 0 else None)

    def description(self) -> tuple[str | None, _MeshDescription | None]:
        """Plain values from which `described` finds this site again."""
        if self.mesh is None:
            assert self.device is not None
            place = jax.local_devices(backend=self.device.platform).index(self.device)
            return f"{self.device.platform}:{place}", None
        devices = list(self.mesh.devices.flat)
        ids = tuple(device.id for device in devices)
        return None, (tuple(self.mesh.shape.items()), devices[0].platform, ids)


_site = functools.cache(Site)


def _local_devices(platform: str) -> list[jax.Device]:
    try:
        return list(jax.local_devices(backend=platform))
    except RuntimeError as error:
        advice = "Choose 'cpu', or install JAX's plugin for it"
        if platform in _GPUS:
            advice = "For an NVIDIA GPU, run pip install '.[cuda]' in your clone of dispatchad"
        raise BackendError(f"JAX finds no {platform!r} device here. {advice}") from error


def on_device(device: object) -> Site:
    if isinstance(device, jax.Device):
        if device.process_index != jax.process_index():
            raise BackendError(f"{device} belongs to another process; use a mesh to reach it")
        return _site(device, None)
    platform, colon, number = device.lower().partition(":") if type(device) is str else [""] * 3
    if not platform or (colon and not number.isdecimal()):
        raise InputError(f"device must be a jax.Device or a name like 'cuda:0', not {device!r}")
    devices = _local_devices(platform)
    if int(number or 0) >= len(devices):
        raise BackendError(f"there is no device {device!r}; JAX finds only {devices}")
    return _site(devices[int(number or 0)], None)


def on_mesh(mesh: object) -> Site:
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise InputError(f"mesh must be a jax.sharding.Mesh with devices, not {mesh!r}")
    # Its axes become Auto: with Explicit ones, each operation would have to name its sharding.
    return _site(None, Mesh(mesh.devices, mesh.axis_names))


def described(device: str | None, mesh: _MeshDescription | None) -> Site:
    if mesh is None:
        return on_device(device)
    axes, platform, ids = mesh
    _local_devices(platform)
    known = {one.id: one for one in jax.devices(platform)}
    if not known.keys() >= set(ids):
        raise BackendError(
            f"this mesh has the {platform} devices {list(ids)}, but JAX finds {list(known)}. "
            "Compile the tape again, for a mesh of these"
        )
    names, shape = zip(*axes, strict=True)
    return on_mesh(Mesh(np.reshape([known[i] for i in ids], shape), names))


def site_of(values: Iterable[Any], choice: JaxBackend | None = None) -> Site:
    """The site that `choice` names, else that of the most firmly placed array."""
    if choice is not None and choice.site is not None:
        return choice.site
    arrays = [x for x in values if is_device_array(x)]
    if not arrays:
        return _site(None, None)
    leader = max(arrays, key=lambda x: (x.sharding.num_devices, x.committed))
    if leader.sharding.num_devices > 1:
        return on_mesh(leader.sharding.mesh)
    (device,) = leader.devices()
    is_placed = leader.committed or device != jax.local_devices()[0]
    return _site(device if is_placed else None, None)
