"""`scipy.spatial.transform.Rotation` at traced angles, as unit quaternions with the scalar last."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from typing import Any, NoReturn

import numpy as np
from scipy.spatial import transform

from fad.array.operands import unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.overrides import F, implements
from fad.overrides.scipy.arguments import real_doubles

_SMALL = 1e-4  # below this squared angle, Taylor series replace formulas whose derivatives suffer cancellation


def _vectors(x: ArrayLike, n: int) -> Array:
    if (x := real_doubles(x)).shape[-1:] != (n,):
        raise ValueError(f"expected an array whose last axis has length {n}, but got shape {x.shape}")
    return x


def _squared(x: Array) -> Array:
    return np.sum(x * x, -1, keepdims=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Rotation:
    vector: Array
    scalar: Array  # with a last axis of length 1

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        if canonical:
            raise unsupported("as_quat with canonical=True", "Multiply the quaternion by the sign of its scalar part")
        return np.concatenate([self.scalar, self.vector] if scalar_first else [self.vector, self.scalar], -1)

    def as_matrix(self) -> Array:
        rotated_axes: ArrayLike = Rotation(self.vector[..., None, :], self.scalar[..., None, :]).apply(np.eye(3))
        return rotated_axes.mT

    def as_rotvec(self, degrees: bool = False) -> Array:
        sign, square = np.where(self.scalar < 0, -1, 1), _squared(self.vector)
        sine = np.sqrt(np.maximum(square, _SMALL))
        series = np.polyval([35 / 1152, 5 / 112, 3 / 40, 1 / 6, 1], square)
        ratio = np.where(square <= _SMALL, series, np.arctan2(sine, sign * self.scalar) / sine)
        return (360 / np.pi if degrees else 2) * sign * ratio * self.vector

    def magnitude(self) -> Array:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def inv(self) -> Rotation:
        return Rotation(-self.vector, self.scalar)

    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        x, (v, w) = _vectors(vectors, 3), _parts(self.inv() if inverse else self)
        crossed = np.cross(v, x)
        return x + 2 * (w * crossed + np.cross(v, crossed))

    def __mul__(self, other: Rotation | transform.Rotation) -> Rotation:
        (u, a), (v, b) = _parts(self), _parts(other)
        return Rotation(a * v + b * u + np.cross(u, v), a * b - np.sum(u * v, -1, keepdims=True))

    def __rmul__(self, other: Rotation | transform.Rotation) -> Rotation:
        return Rotation(*_parts(other)) * self

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported("this use of a Rotation", "Go on from .as_matrix(), .as_quat() or .as_rotvec()")

    __getitem__ = __pow__ = as_euler = mean = _refuse


def _parts(r: Rotation | transform.Rotation) -> tuple[Array, ...]:
    return (r.vector, r.scalar) if type(r) is Rotation else tuple(np.split(r.as_quat(), [3], -1))


def _constructor(f: F) -> F:
    original = getattr(transform.Rotation, f.__name__)
    if inspect.ismethod(original):  # before SciPy 1.17
        implements(original.__func__)(lambda cls, *args, **kwargs: f(*args, **kwargs))
    return implements(original)(f)


@_constructor
def from_quat(quat: ArrayLike, *, scalar_first: bool = False) -> Rotation:
    q = np.roll(_vectors(quat, 4), -scalar_first, -1)
    return Rotation(*np.split(q / np.sqrt(_squared(q)), [3], -1))


@_constructor
def from_rotvec(rotvec: ArrayLike, degrees: bool = False) -> Rotation:
    half = _vectors(rotvec, 3) * (np.pi / 360 if degrees else 0.5)
    square = _squared(half)
    small, angle = square <= _SMALL, np.sqrt(np.maximum(square, _SMALL))
    sinc = np.where(small, np.polyval([-1 / 5040, 1 / 120, -1 / 6, 1], square), np.sin(angle) / angle)
    return Rotation(sinc * half, np.where(small, np.polyval([-1 / 720, 1 / 24, -1 / 2, 1], square), np.cos(angle)))


@_constructor
def from_euler(seq: str, angles: ArrayLike, degrees: bool = False) -> Rotation:
    angles = real_doubles(angles)
    # SciPy checks the arguments, and says how many rotations they stand for, which depends on its release.
    stack = transform.Rotation.from_euler(seq, np.zeros(angles.shape)).as_quat().shape[:-1]
    angles = angles.reshape(*stack, len(seq))
    axes = np.eye(3)[["xyz".index(axis) for axis in seq.lower()]]
    rotations = [from_rotvec(angles[..., i, None] * axis, degrees) for i, axis in enumerate(axes)]
    return functools.reduce(operator.mul, rotations if seq.isupper() else rotations[::-1])


implements(transform.Rotation.apply)(lambda self, *args, **kwargs: Rotation(*_parts(self)).apply(*args, **kwargs))
