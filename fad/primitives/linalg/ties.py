"""Finding tied eigenvalues and singular values, pulling them apart, and extrapolating a derivative back to the tie.

`fad.transforms.autodiff.ties` puts these together, and explains the method.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.errors import Location, warn_special_point
from fad.core.ir import Type
from fad.core.primitive import Flags, Primitive
from fad.primitives.elementwise import Elementwise, batch_broadcasting, stop_gradient
from fad.primitives.linalg import spectra
from fad.primitives.linalg.resolvent import nearly_defective, resolution, rounding
from fad.primitives.linalg.stacks import adjoint, chain_matmul, stacked
from fad.primitives.rules import Unmapped

_FLAG = Type((), np.dtype(bool))

NODES = (1.0, -0.5, 0.5, -1.5)
"""The multiples of a step at which a derivative is sampled. They are lopsided, so that a pole at 0 cannot cancel."""
_WEIGHTS = [math.prod(other / (other - node) for other in NODES if other != node) for node in NODES]


def _nearness(w: np.ndarray) -> float:
    """The relative gap below which dividing by it costs too many digits. A large matrix has small gaps by chance."""
    return (3e-6 if w.real.itemsize == 8 else 3e-4) / max(w.shape[-1], 1)


def _has_tie(w: np.ndarray, *, null: bool) -> np.bool_:
    if not w.size:
        return np.False_
    if w.dtype.kind == "c":
        return np.bool_(np.count_nonzero(_clusters(w)[0]) > w.size)
    if w.ndim == 1 and w.size <= 32:  # on so few, Python's floats are several times quicker than NumPy
        values, nearness = w.tolist(), _nearness(w)
        least = rounding(w) * max(abs(values[0]), abs(values[-1]))
        for a, b in itertools.pairwise(values):
            if abs(b - a) <= least + nearness * abs(b):
                return np.True_
        return np.bool_(null and values[-1] <= least)
    size = np.abs(w)
    least = rounding(w) * np.maximum(size[..., :1], size[..., -1:])  # real values come sorted
    is_close = np.abs(w[..., 1:] - w[..., :-1]) <= least + _nearness(w) * size[..., 1:]
    return is_close.any() or np.bool_(null and (size[..., -1:] <= least).any())


def _for_whole_batch(name: str, impl: Any) -> Primitive:
    """A test whose one answer covers all the members of a batch, so that Python can branch on it under `vmap`."""

    def batch(size: int, mapped: Flags, x: Array, **params: Any) -> Unmapped:
        return Unmapped(primitive(x, **params))

    primitive = Primitive(name, impl, lambda x, **params: _FLAG, batch)
    return primitive


has_tie = _for_whole_batch("has_tie", _has_tie)
"""Whether any values are equal or nearly so. With `null`, a value of 0 ties with a rectangle's null space."""
any_member = _for_whole_batch("any_member", lambda x: x.any())


def _clusters(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs of values are joined by a chain of small gaps, and all the distances between values."""
    distances, size = np.abs(w[..., None] - w[..., None, :]), np.abs(w)
    together = distances <= resolution(w)[..., None] + _nearness(w) * np.maximum(size[..., None], size[..., None, :])
    while np.count_nonzero(together) > w.size:
        links = together.astype(np.float32)
        if np.array_equal(wider := links @ links > 0, together):
            break
        together = wider
    return together, distances


@np.errstate(all="ignore")
def _survey(w: np.ndarray, left: np.ndarray, *, null: bool) -> list[np.ndarray]:
    (together, distances), size, least = _clusters(w), np.abs(w), resolution(w)
    shared, is_zero = together.sum(-1) > 1, size <= least
    exact = (np.sum(distances <= least[..., None], -1) > 1) | (is_zero & null)
    spread = np.where(is_zero | ~shared, 0, np.max(distances * together, -1, initial=0) / size)
    defective = shared & nearly_defective(left)[..., None]
    return [shared, shared | (is_zero & null), defective, exact.any(-1), spread.max(-1, initial=0)]


def _survey_types(w: Type, left: Type, null: bool) -> list[Type]:
    marks = Type(w.shape, _FLAG.dtype)
    return [marks, marks, marks, Type(w.shape[:-1], _FLAG.dtype), Type(w.shape[:-1], np.finfo(w.dtype).dtype)]


survey = stacked("survey_ties", _survey, _survey_types, multiple=True)
"""From values and their left vectors: which values are tied with others; those and the ties with a null space; those
that may be defective; and for each matrix, whether a tie is exact, and the largest relative width of a cluster."""


@np.errstate(all="ignore")
def _separation(w: np.ndarray, *, null: bool, turned: bool) -> list[np.ndarray]:
    (together, distances), size, n = _clusters(w), np.abs(w), w.shape[-1]
    members, is_zero = together.sum(-1), np.any(together & (size <= resolution(w))[..., None, :], -1)
    room = np.where(together, np.inf, distances).min(-1, initial=np.inf)
    room = np.where(is_zero, room, np.minimum(room, size))
    room = np.where(together, room[..., None, :], np.inf).min(-1, initial=np.inf)
    room = np.where(np.isfinite(room), room, 1)  # a matrix of zeros has no scale
    places = np.sum(together & np.tri(n, dtype=bool), -1) / members
    steps = np.finfo(w.dtype).eps ** 0.2 * (0.7 if turned else 1) * room * places
    steps = np.where((members > 1) | (is_zero & null), steps, 0)
    # Any fixed matrix with no pattern will do. Kept within the clusters, it mixes only vectors that are ambiguous.
    mixing = np.where(together, np.sin(np.arange(1.0, n * n + 1) ** 2).reshape(n, n), 0) / np.sqrt(members)[..., None]
    identity, skew = np.eye(n), 0.3 * (mixing - mixing.mT)
    rotation = np.linalg.solve(identity - skew, identity + skew) if turned else identity + 0 * skew
    scramble = identity + 0.3 * mixing * (steps != 0)[..., None]
    return [x.astype(w.dtype) for x in (steps, rotation, scramble)]


def _separation_types(w: Type, null: bool, turned: bool) -> list[Type]:
    square = Type((*w.shape, w.shape[-1]), w.dtype)
    return [w, square, square]


separation = stacked("separation", _separation, _separation_types, multiple=True)
"""A small step for each value that pulls ties apart; a rotation of each cluster's basis, which is the identity unless
`turned`; and a change of those bases that is no rotation, and so alters whatever reads them."""


def _given(name: str, operands: str, jvp: Any) -> Primitive:
    """A primitive `(a, *results)` that returns the results, with the derivative rule `jvp`."""
    return stacked(
        name, lambda a, *out, **_: [x.copy() for x in out], lambda a, *out, **_: list(out), jvp, operands, multiple=True
    )


_given_eigh = _given("given_eigh", "a w v", spectra.eigh_jvp)
_given_eig = _given("given_eig", "a w v left", spectra.eig_jvp)
_given_svd = _given("given_svd", "a u s vh", spectra.svd_jvp)


class Decomposition:
    """How the results of a spectral primitive are laid out. This class is that of `eigh`: values, then vectors."""

    values = 0

    def has_null_space(self, a: Array | Type) -> bool:
        return False

    def with_derivative(self, a: Array, out: Sequence[Array], params: Any) -> list[Array]:
        """The constants `out`, differentiated as if they were the decomposition of `a`."""
        return _given_eigh(a, *out, uplo=params["uplo"])

    def in_basis(self, out: Sequence[Array], change: Array) -> list[Array]:
        """The results, with each matrix of vectors multiplied by `change`."""
        return [out[0], *[chain_matmul(v, change) for v in out[1:]]]

    def suspects(self, a: Array | Type, out: Sequence[Array]) -> tuple[list[Array], Array, Array, Array]:
        """For each result, a mask of the entries that the chain rule cannot be trusted with; then a mask of the tied
        values; whether any tie is exact; and the largest relative width of a cluster."""
        shared, _, defective, exact, spread = survey(out[0], out[-1], null=False)
        return [defective, *[shared[..., None, :]] * (len(out) - 1)], shared, exact, spread


class _General(Decomposition):
    def with_derivative(self, a: Array, out: Sequence[Array], params: Any) -> list[Array]:
        return _given_eig(a, *out)


class _Singular(Decomposition):
    values = 1

    def has_null_space(self, a: Array | Type) -> bool:
        return a.shape[-2] != a.shape[-1]

    def with_derivative(self, a: Array, out: Sequence[Array], params: Any) -> list[Array]:
        return _given_svd(a, *out)

    def in_basis(self, out: Sequence[Array], change: Array) -> list[Array]:
        u, s, vh = out
        return [chain_matmul(u, change), s, chain_matmul(adjoint(change), vh)]

    def suspects(self, a: Array | Type, out: Sequence[Array]) -> tuple[list[Array], Array, Array, Array]:
        (m, n), (u, s, _) = a.shape[-2:], out
        shared, tied, defective, exact, spread = survey(s, u, null=m != n)
        of_u, of_v = tied if m > n else shared, tied if m < n else shared
        return [of_u[..., None, :], defective, of_v[..., None]], tied, exact, spread


DECOMPOSITIONS: dict[Primitive, Decomposition] = {
    spectra.eigh: Decomposition(),
    spectra.eig: _General(),
    spectra.svd: _Singular(),
}


def extrapolated(samples: Sequence[Array]) -> Array:
    """The value at 0 of the polynomial through the samples at `NODES`. Equal samples give just that value."""
    first = samples[0]
    return first + sum(weight * (x - first) for weight, x in zip(_WEIGHTS[1:], samples[1:], strict=True))


def verified(direct: Array, samples: Sequence[Array], scrambled: Array, spread: Array) -> tuple[Array, Array, Array]:
    """The limit of samples at `NODES` in LAPACK's basis, and where those that follow, in a turned basis, confirm it.

    Where they do not, the derivative does not exist or depends on the basis. The third result marks those entries,
    unless they do not read the ambiguous vectors, so that the chain rule's own `direct` stands. How far the `scrambled`
    sample moves shows that, and also the size of the terms that cancel, and so of the rounding errors.
    """
    limit, eps = extrapolated(samples[: len(NODES)]), float(np.finfo(direct.dtype).eps)
    fixed = [stop_gradient(x) for x in samples]
    one, other = stop_gradient(limit), extrapolated(fixed[len(NODES) :])
    size = np.maximum(np.abs(fixed[0]), np.abs(fixed[len(NODES)]))
    moved, largest = np.abs(stop_gradient(scrambled) - fixed[0]), np.max(np.where(size < np.inf, size, 0), initial=0)
    agree = np.abs(one - other) <= (eps**0.4 + 30 * spread) * size + eps**0.65 * (moved + largest)
    return limit, agree, ~agree & (moved != 0) & ~np.isinf(stop_gradient(direct))


resolved = Elementwise("resolved", lambda x, y: np.array(np.broadcast_arrays(x, y)[0])[()], 1, None)
"""`resolved(x, direct)` is `x`. An outer derivative that pulls the same tie apart takes `direct` instead."""


def _warn(condition: Array, *, message: str, location: Location) -> list[Array]:
    if np.any(condition):
        warn_special_point(message, location)
    return []


warn_of_tie: Primitive = Primitive(
    "warn_of_tie",
    _warn,
    lambda condition, **params: [],
    lambda size, mapped, *args, **params: batch_broadcasting(warn_of_tie, mapped, args, params),
    multiple=True,
)
warn_of_tie.effect = True
