"""Rotations, held as unit quaternions with the scalar part last."""

import functools
import types
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from dispatchad.overloads.numpy.creation import array, asarray
from dispatchad.overloads.numpy.support import demand, horner, unit_of
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.tracking import overload, replaces
from dispatchad.tracking.calls import REPLACEMENTS
from dispatchad.tracking.exits import CONSTANT, no_rule, plain, status

# Below this squared angle, series stand in for formulas that divide by the angle.
_SMALL = 1e-3


def _parts(x: Any) -> list[Any]:
    return [x[..., i] for i in range(x.shape[-1])]


def _joined(parts: list[Any]) -> Any:
    return np.moveaxis(array(parts), 0, -1)


def _squared_length(x: Any) -> Any:
    return (x * x).sum(-1, keepdims=True)


def _vectors(x: Any, *shape: int) -> Any:
    x = asarray(x, float)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"Expected input of shape (..., {str(shape)[1:]}, got {x.shape}.")
    return x


def _product(p: Any, q: Any) -> Any:
    (a, b, c, d), (x, y, z, w) = _parts(p), _parts(q)
    return _joined(
        [
            d * x + a * w + b * z - c * y,
            d * y + b * w + c * x - a * z,
            d * z + c * w + a * y - b * x,
            d * w - a * x - b * y - c * z,
        ]
    )


def _series(x: Any, *coefficients: float) -> Any:
    return horner(coefficients[::-1], x)


class TrackedRotation:
    """Stands for a `Rotation` that depends on tracked values."""

    def __init__(self, quaternion: Any) -> None:
        self.quaternion = quaternion

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return Rotation

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Rotation, name):
            raise AttributeError(name)
        if name.startswith("from_") or name in ("identity", "random", "concatenate"):
            return getattr(Rotation, name)
        raise no_rule(f"Rotation.{name}")

    @property
    def single(self) -> bool:
        return not self.shape

    @property
    def shape(self) -> Any:
        return self.quaternion.shape[:-1]

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self.quaternion)

    def __getitem__(self, key: Any) -> "TrackedRotation":
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return TrackedRotation(self.quaternion[key])

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation):
            return NotImplemented
        return from_quat(_product(self.quaternion, other.as_quat()))

    def __rmul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation):
            return NotImplemented
        return TrackedRotation(other.as_quat()) * self

    def __pow__(self, n: Any) -> Any:
        power = from_rotvec(n * self.as_rotvec())
        if np.ndim(n) or abs(n) != 1:
            return power
        # For these two, SciPy keeps the sign of the quaternion.
        return TrackedRotation(np.where(self.quaternion[..., 3:] < 0, -1, 1) * power.quaternion)

    def inv(self) -> "TrackedRotation":
        return TrackedRotation(self.quaternion * np.array([-1.0, -1, -1, 1]))

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        q = self.quaternion
        if canonical:
            x, y, z, w = _parts(q)
            leading = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
            q = np.where(leading[..., None] < 0, -q, q)
        return q[..., [3, 0, 1, 2]] if scalar_first else q.copy()

    def as_matrix(self) -> Any:
        x, y, z, w = _parts(self.quaternion)
        xx, yy, zz, ww = x * x, y * y, z * z, w * w
        entries = [
            *(xx - yy - zz + ww, 2 * (x * y - z * w), 2 * (x * z + y * w)),
            *(2 * (x * y + z * w), yy - xx - zz + ww, 2 * (y * z - x * w)),
            *(2 * (x * z - y * w), 2 * (y * z + x * w), zz - xx - yy + ww),
        ]
        return _joined(entries).reshape(*self.shape, 3, 3)

    def as_rotvec(self, degrees: bool = False) -> Any:
        # With `normalize=False` the quaternion may have any length, which SciPy leaves in.
        return self._unit_rotvec() * self._length() * (180 / np.pi if degrees else 1)

    def _length(self) -> Any:
        return np.sqrt(_squared_length(self.quaternion))

    def _unit_rotvec(self) -> Any:
        q = self.as_quat(canonical=True) / self._length()
        squared = _squared_length(q[..., :3])
        is_small = squared < _SMALL
        sine = np.sqrt(np.where(is_small, 1, squared))
        near_zero = _series(squared, 1, 1 / 6, 3 / 40, 5 / 112, 35 / 1152, 63 / 2816)
        ratio = np.where(is_small, near_zero, np.arctan2(sine, q[..., 3:]) / sine)
        return q[..., :3] * ratio * 2

    def as_mrp(self) -> Any:
        q = np.where(self.quaternion[..., 3:] < 0, -self.quaternion, self.quaternion)
        return q[..., :3] / (1 + q[..., 3:])

    def as_euler(self, seq: str, degrees: bool = False, **_: Any) -> Any:
        Rotation.from_euler(seq, [0, 0, 0])  # raises if the sequence is malformed
        # As the intrinsic angles of a product of rotations about the axes i, j and then i or k.
        i, j, last = ("xyz".index(c) for c in (seq.lower() if seq.isupper() else seq[::-1]))
        k, sign, m = 3 - i - j, 1 if (j - i) % 3 == 1 else -1, self.as_matrix()
        if last == i:
            first = np.arctan2(m[..., j, i], -sign * m[..., k, i])
            clearance = np.hypot(m[..., i, j], m[..., i, k])
            second = np.arctan2(clearance, m[..., i, i])
            third = np.arctan2(m[..., i, j], sign * m[..., i, k])
        else:
            first = np.arctan2(-sign * m[..., j, k], m[..., k, k])
            clearance = np.hypot(m[..., i, i], m[..., i, j])
            second = np.arctan2(sign * m[..., i, k], clearance)
            third = np.arctan2(-sign * m[..., i, j], m[..., i, i])
        if np.any(clearance < 1e-7):
            raise no_rule("Rotation.as_euler at gimbal lock")
        angles = _joined([first, second, third] if seq.isupper() else [third, second, first])
        return angles * (180 / np.pi) if degrees else angles

    def magnitude(self) -> Any:
        return np.sqrt(_squared_length(self._unit_rotvec()).sum(-1))

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        matrix = (self.inv() if inverse else self).as_matrix()
        vectors = _vectors(vectors, 3)
        return vectors @ matrix.T if self.single else (matrix @ vectors[..., None])[..., 0]


@overload(Rotation.from_quat)
def from_quat(quat: Any, *, scalar_first: bool = False) -> TrackedRotation:
    q = _vectors(quat, 4)
    q = q[..., [1, 2, 3, 0]] if scalar_first else q
    squared = _squared_length(q)
    demand(squared > 0, ValueError("Found zero norm quaternions in `quat`."))
    return TrackedRotation(q / np.sqrt(squared))


@overload(Rotation)
def construct(
    quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> TrackedRotation:
    if normalize or scalar_first:
        return from_quat(quat, scalar_first=scalar_first)
    return TrackedRotation(array(_vectors(quat, 4)))


@overload(Rotation.from_rotvec)
def from_rotvec(rotvec: Any, degrees: bool = False) -> TrackedRotation:
    half = _vectors(rotvec, 3) * (np.pi / 360 if degrees else 0.5)
    squared = _squared_length(half)
    is_small = squared < _SMALL
    angle = np.sqrt(np.where(is_small, 1, squared))
    sinc = _series(squared, 1, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880)
    cosine = _series(squared, 1, -1 / 2, 1 / 24, -1 / 720, 1 / 40320)
    vector = half * np.where(is_small, sinc, np.sin(angle) / angle)
    return TrackedRotation(np.concatenate([vector, np.where(is_small, cosine, np.cos(angle))], -1))


@overload(Rotation.from_mrp)
def from_mrp(mrp: Any) -> TrackedRotation:
    p = _vectors(mrp, 3)
    squared = _squared_length(p)
    return TrackedRotation(np.concatenate([2 * p, 1 - squared], -1) / (1 + squared))


@overload(Rotation.from_euler)
def from_euler(seq: str, angles: Any, degrees: bool = False) -> TrackedRotation:
    half = asarray(angles, float) * (np.pi / 360 if degrees else 0.5)
    shape = Rotation.from_euler(seq, np.zeros(half.shape)).as_quat().shape[:-1]
    half, units = half.reshape(*shape, len(seq), 1), np.eye(4)
    turns = np.sin(half) * units[["xyz".index(c) for c in seq.lower()]] + np.cos(half) * units[3]
    factors = [turns[..., i, :] for i in range(len(seq))]
    return TrackedRotation(functools.reduce(_product, factors if seq.isupper() else factors[::-1]))


def _nearest_orthogonal(m: Any) -> Any:
    """Newton's iteration for the polar factor, which stays smooth where singular values tie."""
    for _ in range(100):
        previous, m = m, (m + np.swapaxes(np.linalg.solve(m, np.eye(3)), -1, -2)) / 2
        if abs(m - previous).max() < 1e-8:
            break
    return (m + np.swapaxes(np.linalg.solve(m, np.eye(3)), -1, -2)) / 2


@overload(Rotation.from_matrix)
def from_matrix(matrix: Any, *, assume_valid: bool = False) -> TrackedRotation:
    m = _vectors(matrix, 3, 3)
    if not assume_valid:
        m = m / unit_of(m, (-2, -1))
        demand(np.linalg.det(m) > 0, ValueError("Non-positive determinant in `matrix`."))
        m = _nearest_orthogonal(m)
    a, b, c, d, e, f, g, h, i = _parts(m.reshape(*m.shape[:-2], 9))
    # Each row is the quaternion times one of its parts. The largest part is the safest.
    rows = [
        (a, [1 + a - e - i, b + d, c + g, h - f]),
        (e, [b + d, 1 - a + e - i, f + h, c - g]),
        (i, [c + g, f + h, 1 - a - e + i, d - b]),
        (a + e + i, [h - f, c - g, d - b, 1 + a + e + i]),
    ]
    best, q = rows[0][0], _joined(rows[0][1])
    for size, row in rows[1:]:
        q, best = np.where((size > best)[..., None], _joined(row), q), np.maximum(size, best)
    return from_quat(q)


def _is_tracked(x: Any) -> bool:
    return type(x) is TrackedRotation or status(x) > CONSTANT


def _method(name: str, original: Any, /, rotation: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_tracked, (rotation, *args, *kwargs.values()))):
        return original(rotation, *plain(args), **plain(kwargs))
    return getattr(TrackedRotation(rotation.as_quat()), name)(*args, **kwargs)


for _name in ("apply", "__mul__", "__pow__", "inv", "as_matrix", "as_rotvec"):
    _original = getattr(Rotation, _name)
    replaces(_original)(functools.partial(_method, _name, _original))


@replaces(Rotation.concatenate)
def concatenate(rotations: Any) -> Any:
    if type(rotations) is TrackedRotation:
        return rotations
    if isinstance(rotations, Rotation) or not any(map(_is_tracked, rotations)):
        return Rotation.concatenate(rotations)
    return TrackedRotation(np.concatenate([r.as_quat().reshape(-1, 4) for r in rotations]))


def _without_class(own: Any, _: type, /, *args: Any, **kwargs: Any) -> Any:
    return own(*args, **kwargs)


def _compiled_method(bound: Any) -> Any:
    original = getattr(Rotation, bound.__name__, None)
    is_replaced = id(original) in REPLACEMENTS
    return functools.partial(see(original), bound.__self__) if is_replaced else None


# Before SciPy 1.17 the class is compiled, and its constructors are class methods.
if isinstance(Rotation.from_quat, types.MethodType):
    BOUND_METHODS[Rotation] = _compiled_method
    for _own in (from_quat, from_rotvec, from_mrp, from_euler, from_matrix, concatenate):
        _register = replaces if _own is concatenate else overload
        _function = getattr(Rotation, _own.__name__).__func__
        _register(_function)(functools.partial(_without_class, _own))
