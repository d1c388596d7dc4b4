"""Finding tied eigenvalues and singular values, pulling them apart, and extrapolating a derivative back to the tie.

`fad.transforms.autodiff.ties` puts these together, and explains the method.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.core.arrays import Array
from fad.core.errors import Location, warn_special_point
from fad.core.ir import Type
from fad.core.primitive import Flags, Primitive, decomposes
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


def _is_noise(largest: Any) -> Any:
    """Whether a matrix of this norm is likely the rounding error in a difference of order 1, such as `R.T @ R - I`."""
    return (largest > 2e-17) & (largest < 1e-14)


def _resolution(w: np.ndarray) -> np.ndarray:
    """The gap below which values count as equal, and the size below which they count as 0."""
    largest = np.abs(w).max(-1, keepdims=True, initial=0)
    return np.where(_is_noise(largest), 2, rounding(w)) * largest


def _has_tie(w: np.ndarray, *, null: bool) -> np.bool_:
    if not w.size:
        return np.False_
    if w.dtype.kind == "c":
        return np.bool_(np.count_nonzero(_clusters(w)[0]) > w.size)
    if w.ndim == 1 and w.size <= 32:  # on so few, Python's floats are several times quicker than NumPy
        values, nearness = w.tolist(), _nearness(w)
        largest = max(abs(values[0]), abs(values[-1]))
        least = (2 if _is_noise(largest) else rounding(w)) * largest
        for a, b in itertools.pairwise(values):
            if abs(b - a) <= least + nearness * abs(b):
                return np.True_
        return np.bool_(null and values[-1] <= least)
    return _has_real_tie(w, null)


def _has_real_tie(w: Any, null: bool) -> Any:
    size = np.abs(w)
    largest = np.maximum(size[..., :1], size[..., -1:])  # real values come sorted
    least = np.where(_is_noise(largest), 2, rounding(w)) * largest
    is_close = np.abs(w[..., 1:] - w[..., :-1]) <= least + _nearness(w) * size[..., 1:]
    return is_close.any() | (size[..., -1:] <= least).any() if null else is_close.any()


def _for_whole_batch(name: str, impl: Any) -> Primitive:
    """A test whose one answer covers all the members of a batch, so that Python can branch on it under `vmap`."""

    def batch(size: int, mapped: Flags, x: Array, **params: Any) -> Unmapped:
        return Unmapped(primitive(x, **params))

    primitive = Primitive(name, impl, lambda x, **params: _FLAG, batch)
    return primitive


has_tie = _for_whole_batch("has_tie", _has_tie)
"""Whether any values are equal or nearly so. With `null`, a value of 0 ties with a rectangle's null space."""
any_member = _for_whole_batch("any_member", lambda x: x.any())
decomposes(has_tie)(lambda w, null: _has_real_tie(w, null) if w.size and w.dtype.kind == "f" else NotImplemented)
decomposes(any_member)(lambda x: x.any())


def _clusters(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs of values are joined by a chain of small gaps, and all the distances between values."""
    distances, size = np.abs(w[..., None] - w[..., None, :]), np.abs(w)
    together = distances <= _resolution(w)[..., None] + _nearness(w) * np.maximum(size[..., None], size[..., None, :])
    while np.count_nonzero(together) > w.size:
        links = together.astype(np.float32)
        if np.array_equal(wider := links @ links > 0, together):
            break
        together = wider
    return together, distances


def _room(w: np.ndarray, together: np.ndarray, distances: np.ndarray, wide: bool) -> tuple[np.ndarray, np.ndarray]:
    """The scale on which a function of each value may be expected to bend, and which values count as 0.

    It is at most the distance to the next cluster. Unless `wide`, it is also at most the distance to 0, as for `log`.
    """
    size = np.abs(w)
    is_zero = np.any(together & (size <= _resolution(w))[..., None, :], -1)
    room = np.where(together, np.inf, distances).min(-1, initial=np.inf)
    room = room if wide else np.where(is_zero, room, np.minimum(room, size))
    room = np.where(together, room[..., None, :], np.inf).min(-1, initial=np.inf)
    return np.where(np.isfinite(room), room, np.maximum(size.max(-1, keepdims=True, initial=0), 1)), is_zero


@np.errstate(all="ignore")
def _survey(w: np.ndarray, left: np.ndarray, *, null: bool) -> list[np.ndarray]:
    (together, distances), size, least = _clusters(w), np.abs(w), resolution(w)
    (room, is_zero), shared = _room(w, together, distances, False), together.sum(-1) > 1
    in_null_space = (size <= least) & null
    exact = (np.sum(distances <= least[..., None], -1) > 1) | in_null_space
    spread = np.where(is_zero | ~shared, 0, np.max(distances * together, -1, initial=0) / size)
    is_small = shared & (room < 0.05 * _room(w, together, distances, True)[0])
    defective = shared & nearly_defective(left)[..., None]
    return [shared, shared | in_null_space, defective, exact.any(-1), is_small.any(-1), spread.max(-1, initial=0)]


def _survey_types(w: Type, left: Type, null: bool) -> list[Type]:
    marks, flags = Type(w.shape, _FLAG.dtype), Type(w.shape[:-1], _FLAG.dtype)
    return [marks, marks, marks, flags, flags, Type(w.shape[:-1], np.finfo(w.dtype).dtype)]


_surveyed = stacked("survey_ties", _survey, _survey_types, multiple=True)


class Survey(NamedTuple):
    """The ties in a stack of matrices. The first three fields mark values, and the others describe each matrix."""

    shared: Array
    """Tied with other values."""
    tied: Array
    """Tied with other values, or with the null space of a rectangle."""
    defective: Array
    exact: Array
    """Whether a tie is exact to rounding, as opposed to near."""
    small: Array
    """Whether a tie is so close to 0 that a `wide` separation differs."""
    spread: Array
    """The largest relative width of a cluster."""


@np.errstate(all="ignore")
def _separation(w: np.ndarray, *, null: bool, turned: bool, wide: bool) -> list[np.ndarray]:
    (together, distances), n = _clusters(w), w.shape[-1]
    members, (room, is_zero) = together.sum(-1), _room(w, together, distances, wide)
    places = np.sum(together & np.tri(n, dtype=bool), -1) / members
    steps = np.finfo(w.dtype).eps ** 0.2 * (0.7 if turned else 1) * room * places
    steps = np.where((members > 1) | (is_zero & null), steps, 0)
    # Any fixed matrix with no pattern will do. Kept within the clusters, it mixes only vectors that are ambiguous.
    mixing = np.where(together, np.sin(np.arange(1.0, n * n + 1) ** 2).reshape(n, n), 0) / np.sqrt(members)[..., None]
    identity, skew = np.eye(n), 0.3 * (mixing - mixing.mT)
    rotation = np.linalg.solve(identity - skew, identity + skew) if turned else identity + 0 * skew
    scramble = identity + 0.3 * mixing * (steps != 0)[..., None]
    return [x.astype(w.dtype) for x in (steps, rotation, scramble)]


def _separation_types(w: Type, **params: bool) -> list[Type]:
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

    def scrambled(self, out: Sequence[Array], change: Array) -> list[Array]:
        """The results with their vectors mixed by `change`, in a way that no function of them should be blind to."""
        return self.in_basis(out, change)

    def suspects(self, a: Array | Type, out: Sequence[Array]) -> tuple[list[Array], Survey]:
        """For each result, a mask of the entries that the chain rule cannot be trusted with; and all the ties."""
        found = Survey(*_surveyed(out[0], out[-1], null=False))
        return [found.defective, *[found.shared[..., None, :]] * (len(out) - 1)], found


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

    def scrambled(self, out: Sequence[Array], change: Array) -> list[Array]:
        u, s, vh = out
        return [chain_matmul(u, change), s, chain_matmul(change, vh)]  # so that U Vᵀ does not stay symmetric

    def suspects(self, a: Array | Type, out: Sequence[Array]) -> tuple[list[Array], Survey]:
        (m, n), (u, s, _) = a.shape[-2:], out
        found = Survey(*_surveyed(s, u, null=m != n))
        of_u, of_v = found.tied if m > n else found.shared, found.tied if m < n else found.shared
        return [of_u[..., None, :], found.defective, of_v[..., None]], found


DECOMPOSITIONS: dict[Primitive, Decomposition] = {
    spectra.eigh: Decomposition(),
    spectra.eig: _General(),
    spectra.svd: _Singular(),
}


def extrapolated(samples: Sequence[Array]) -> Array:
    """The value at 0 of the polynomial through the samples at `NODES`. Equal samples give just that value."""
    first = samples[0]
    return first + sum(weight * (x - first) for weight, x in zip(_WEIGHTS[1:], samples[1:], strict=True))


class Estimate(NamedTuple):
    """A derivative at a tie. It is confirmed where its `error`, the difference from a second estimate, is `allowed`."""

    limit: Array
    error: Array
    allowed: Array
    is_read: Array
    """Which entries read an ambiguous vector."""


def estimate(samples: Sequence[Array], scrambled: Array, spread: Array) -> Estimate:
    """Extrapolate samples at `NODES` in LAPACK's basis, and compare with those that follow, from a turned basis.

    How far the `scrambled` sample moves shows the size of the terms that cancel, and so of the rounding errors.
    """
    limit, eps = extrapolated(samples[: len(NODES)]), float(np.finfo(scrambled.dtype).eps)
    fixed = [stop_gradient(x) for x in samples]
    size = np.maximum(np.abs(fixed[0]), np.abs(fixed[len(NODES)]))
    moved = np.abs(stop_gradient(scrambled) - fixed[0])
    largest = np.max(np.where(size + moved < np.inf, size + 0.1 * moved, 0), initial=0)
    error = np.abs(stop_gradient(limit) - extrapolated(fixed[len(NODES) :]))
    return Estimate(limit, error, (eps**0.4 + 30 * spread) * size + eps**0.65 * (moved + largest), moved != 0)


def better(narrow: Estimate, wide: Estimate) -> Estimate:
    """`wide` where it is confirmed, lies within the uncertainty of `narrow`, and that has lost digits to rounding."""
    distance, eps = np.abs(stop_gradient(wide.limit - narrow.limit)), float(np.finfo(wide.limit.dtype).eps)
    is_noisy = narrow.allowed > 10 * eps**0.4 * np.abs(stop_gradient(wide.limit))
    is_chosen = (wide.error <= wide.allowed) & (wide.allowed < narrow.allowed) & (distance <= narrow.allowed) & is_noisy
    return Estimate(*[np.where(is_chosen, a, b) for a, b in zip(wide, narrow, strict=True)])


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
