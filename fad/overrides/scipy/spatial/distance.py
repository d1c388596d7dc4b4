"""`scipy.spatial.distance`. A metric reduces the last axis of two arrays of points that broadcast against each other.

Where two points coincide, the derivative of their distance is 0.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.spatial
from scipy.spatial import distance as originals

from fad.array.indexing import taken
from fad.array.operands import converted, inexact, operand, unsupported
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Type
from fad.core.overrides import implements
from fad.core.primitive import Primitive
from fad.core.tracing import Tracer
from fad.overrides.numpy.linalg.norms import root_of_sum
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.signatures import implements_by_name
from fad.primitives.elementwise import stop_gradient

Metric = Callable[..., Array]


def _total(terms: Array, w: ArrayLike | None) -> Array:
    if w is None:
        return terms.sum(-1)
    w = operand(w)
    if w.shape != terms.shape[-1:] or (type(w) is not Tracer and (w < 0).any()):
        raise ValueError(f"the weights must be {terms.shape[-1]} numbers, one for each coordinate, and none negative")
    return (terms * w).sum(-1)


def sqeuclidean(u: Array, v: Array, w: ArrayLike | None = None) -> Array:
    return _total(np.square(u - v), w)


def euclidean(u: Array, v: Array, w: ArrayLike | None = None) -> Array:
    return root_of_sum(sqeuclidean(u, v, w))


def seuclidean(u: Array, v: Array, V: ArrayLike) -> Array:
    return euclidean(u, v, 1 / operand(V))


def mahalanobis(u: Array, v: Array, VI: ArrayLike) -> Array:
    gap = u - v
    return root_of_sum((gap @ operand(VI) * gap).sum(-1))


def cityblock(u: Array, v: Array, w: ArrayLike | None = None) -> Array:
    return _total(np.abs(u - v), w)


def chebyshev(u: Array, v: Array, w: ArrayLike | None = None) -> Array:
    return np.abs(u - v if w is None else np.where(operand(w) > 0, u - v, 0)).max(-1)


def minkowski(u: Array, v: Array, p: ArrayLike = 2, w: ArrayLike | None = None) -> Array:
    if type(p) is not Tracer:
        if not p > 0:
            raise ValueError("p must be greater than 0")
        if p in (2, math.inf):
            return (euclidean if p == 2 else chebyshev)(u, v, w)
    return root_of_sum(_total(np.abs(u - v) ** p, w), p)


def cosine(u: Array, v: Array, w: ArrayLike | None = None) -> Array:
    u, v = (x / np.sqrt(_total(x * x, w))[..., None] for x in (u, v))
    return sqeuclidean(u, v, w) / 2  # 1 - u·v, but never negative, and free of cancellation at small angles


def correlation(u: Array, v: Array, w: ArrayLike | None = None, centered: bool = True) -> Array:
    if not centered:
        return cosine(u, v, w)
    count = u.shape[-1] if w is None else operand(w).sum()
    return cosine(u - (_total(u, w) / count)[..., None], v - (_total(v, w) / count)[..., None], w)


def canberra(u: Array, v: Array, w: ArrayLike | None = None) -> Array:
    size = np.abs(u) + np.abs(v)
    return _total(np.abs(u - v) / np.where(size == 0, np.inf, size), w)


def braycurtis(u: Array, v: Array, w: ArrayLike | None = None) -> Array:
    return cityblock(u, v, w) / cityblock(u, -v, w)


_LENGTHS: list[Metric] = [euclidean, sqeuclidean, seuclidean, mahalanobis, cityblock, chebyshev, minkowski]
_METRICS = {metric.__name__: metric for metric in [*_LENGTHS, cosine, correlation, canberra, braycurtis]}


def _real(x: ArrayLike, ndim: int) -> Array:
    x = inexact(x)
    if x.ndim != ndim or x.dtype.kind == "c":
        raise ValueError(f"expected a real {ndim}-dimensional array, but got {x.dtype} of shape {x.shape}")
    return x


def _between_vectors(metric: Metric) -> Metric:
    @functools.wraps(metric)
    def between(u: ArrayLike, v: ArrayLike, *args: Any, **options: Any) -> Array:
        return metric(_real(u, 1), _real(v, 1), *args, **options)[()]

    return between


for _name, _metric in _METRICS.items():
    implements(getattr(originals, _name))(_between_vectors(_metric))


def _distances(u: Array, v: Array, metric: str | Metric, sets: list[Array], options: dict[str, Any]) -> Array:
    """Apply a metric. If it needs `V` or `VI` and none is given, that is estimated from all the points in `sets`."""
    name = metric.lower() if isinstance(metric, str) else getattr(metric, "__name__", "")
    if name not in _METRICS or not (isinstance(metric, str) or metric.__module__.endswith(originals.__name__)):
        raise unsupported(f"the metric {metric!r}", f"Use one of {', '.join(_METRICS)}, or fad.vmap your own function")
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(np.concatenate(sets), axis=0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        points = np.concatenate(sets)
        if len(points) <= points.shape[1]:
            raise ValueError("there are too few points to estimate their covariance. Pass its inverse as VI")
        options["VI"] = np.linalg.inv(np.cov(points.T).reshape(points.shape[1], -1))
    return _METRICS[name](u, v, **options)


@implements(originals.cdist)
def cdist(
    XA: ArrayLike, XB: ArrayLike, metric: str | Metric = "euclidean", *, out: None = None, **options: Any
) -> Array:
    a, b = (converted(_real(x, 2), np.float64) for x in (XA, XB))
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns (i.e. feature dimension)")
    return _distances(a[:, None], b, metric, [a, b], options)


@implements(originals.pdist)
def pdist(X: ArrayLike, metric: str | Metric = "euclidean", *, out: None = None, **options: Any) -> Array:
    points = converted(_real(X, 2), np.float64)
    first, second = np.triu_indices(len(points), 1)
    return _distances(points[first], points[second], metric, [points], options)


@implements(originals.squareform)
def squareform(X: ArrayLike, force: str = "no", checks: bool = True) -> Array:
    x = operand(X)
    if x.ndim not in {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2)):
        raise ValueError(f"squareform with force={force!r} cannot convert an array of {x.ndim} dimensions")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1]:
            raise ValueError("The matrix argument must be square")
        if checks and not np.all((x == x.T) & ((x == 0) | ~np.eye(len(x), dtype=bool))):
            raise ValueError("a distance matrix must be symmetric, with a zero diagonal")
        return x[np.triu_indices(len(x), 1)]
    n = math.isqrt(2 * x.size) + 1
    if n * (n - 1) != 2 * x.size:
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2 for some n >= 2")
    return np.pad(x, (1, 0))[originals.squareform(np.arange(1, x.size + 1))]


@implements(getattr(scipy.spatial, "minkowski_distance", None))  # due to be removed in SciPy 1.20, as is the next
def minkowski_distance(x: ArrayLike, y: ArrayLike, p: ArrayLike = 2) -> Array:
    return minkowski(real_doubles(x), real_doubles(y), p)


@implements(getattr(scipy.spatial, "distance_matrix", None))
def distance_matrix(x: ArrayLike, y: ArrayLike, p: ArrayLike = 2, threshold: int = 1_000_000) -> Array:
    x, y = operand(x), operand(y)
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[1]:
        raise ValueError(f"x and y must hold points of one dimension in their rows, but are {x.shape} and {y.shape}")
    return minkowski_distance(x[:, None], y, p)


def _neighbours_type(x: Type, data: Type, k: int, p: float) -> Type:
    return Type((*x.shape[:-1], k), np.dtype(np.intp))


_neighbours: Primitive = Primitive(
    "neighbours",
    lambda x, data, k, p: scipy.spatial.KDTree(data).query(x, range(1, k + 1), p=p)[1],
    _neighbours_type,
    lambda size, mapped, x, data, **params: _neighbours(x, data, **params),
)


@implements_by_name(
    scipy.spatial.KDTree.query, scipy.spatial.cKDTree.query, ignored="workers", refused="eps distance_upper_bound"
)
def _query(self: scipy.spatial.cKDTree, x: ArrayLike, k: int = 1, p: float = 2) -> tuple[Array, Array]:
    if self.boxsize is not None or not 1 <= operator.index(k) <= self.n:
        raise unsupported("a periodic tree, or more neighbours than points,", "Use scipy.spatial.distance.cdist")
    x = real_doubles(x)
    found = _neighbours(stop_gradient(x), self.data, k=k, p=p)
    distances = np.linalg.norm(x[..., None, :] - taken(self.data, found, 0), p, -1)
    return (distances[..., 0][()], found[..., 0][()]) if k == 1 else (distances, found)
